"""Finds the mistake behind a failure."""
