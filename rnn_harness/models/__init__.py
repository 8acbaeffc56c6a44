"""Judges the recurrent nodes of a model file. Only the folder of a format knows that format."""
