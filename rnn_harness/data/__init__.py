"""The data sets and their variants, and the forms in which a kernel takes and returns tensors."""
