"""Searches for what fits the simulated device."""
