"""Judges a PyTorch function against the user's own reference. Its modules import PyTorch.

The reference runs once, as written, and its operators are recorded. That tape is replayed in
float64 for the exact results, and a few times with rounding noise for their budget.
"""
