"""Linear attention: values from the plain recurrence, and budgets from the chunked form.

Every array here is (B, H, G, ...): rows, key heads, and the heads that share a key head. G is 1 in
an array that they share. A sequence goes on with (S, width), and a state with (K, V).
"""
