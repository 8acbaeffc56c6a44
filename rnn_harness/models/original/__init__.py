"""Holds a file's nodes to the PyTorch layers that they were converted from, for --original."""
