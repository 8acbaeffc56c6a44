"""Reach: the verdict on any PyTorch function, against the reference that its author has."""
