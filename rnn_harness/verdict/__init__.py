"""Runs one case, compares its outputs with the reference, and finds the mistake."""
