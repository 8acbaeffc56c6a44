"""The error budget: numbers that carry the rounding which a correct kernel could have met.

The rules are measured heuristics, not proofs. Each has a test that fails without it.
"""
