"""Cells that users write: how they are declared, vetted and kept."""
