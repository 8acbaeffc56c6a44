"""Checks one case: calls its kernel, reaches the verdict, and diagnoses a failure."""
