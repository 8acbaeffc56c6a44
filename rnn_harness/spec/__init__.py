"""The declarations of cells, options and tensors, from which the other folders derive."""
