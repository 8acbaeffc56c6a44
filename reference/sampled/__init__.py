"""A budget for any function or graph: it runs once exactly, and a few times with rounding noise.

The rules are measured heuristics, not proofs. Each has a test that fails without it.
"""
