"""Finds and judges the recurrences that a model spells out in plain operators, in any format."""
