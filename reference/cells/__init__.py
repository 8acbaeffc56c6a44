"""The equations of each cell."""
