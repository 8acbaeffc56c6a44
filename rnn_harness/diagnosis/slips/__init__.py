"""Mistakes within one step, which the cell's own tape proposes."""
