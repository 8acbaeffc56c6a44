"""Compares a kernel's outputs with a reference's expectations, and reaches the verdict.

compare, lean, assess and decide need only arrays and each output's `Rules`, so they serve any kind
of reference. The other modules apply them to a Layer.
"""
