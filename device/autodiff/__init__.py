"""Adds a backward pass to a graph."""
