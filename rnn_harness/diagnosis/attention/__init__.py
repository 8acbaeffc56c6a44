"""The mistakes of linear attention."""
