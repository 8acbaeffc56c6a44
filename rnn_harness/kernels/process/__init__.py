"""Runs a kernel in another process, where a crash or a hang costs only one call."""
