"""Runs a suite's cases, and finds further ones for those that were skipped."""
