"""The ways to run someone else's kernel."""
