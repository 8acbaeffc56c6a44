"""Puts findings into words, for the terminal, JSON, JUnit and HTML."""
