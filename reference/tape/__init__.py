"""Records one step of a cell, and derives the step back. Nothing here holds a layer's data."""
