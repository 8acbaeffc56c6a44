"""The larger of two Numbers. Near a tie, a correct kernel may take either."""

import numpy as np

from .number import Array, Number
from .precision import BOUND_AS_SIGMA, SIGMAS


def maximum(a: Number, b: Number) -> Number:
    """Has the winner's variance, or the larger of the two within 4σ of a tie."""
    value = np.maximum(a.value, b.value)
    if not a.precision:
        return Number(value)
    a, b = a.flattened(), b.flattened()
    of_winner = np.where(a.value > b.value, a.budget, b.budget)
    return a.stored(
        value, np.where(_apart(a, b, SIGMAS), of_winner, np.maximum(a.budget, b.budget))
    )


def slope_of_maximum(a: Number, b: Number) -> Number:
    """With respect to `a`. At a tie the two share the gradient, as in PyTorch."""
    slope = (np.sign(a.value - b.value) + 1) / 2
    if not a.precision:
        return Number(slope)
    a, b = a.flattened(), b.flattened()
    # As at relu's corner, the other branch is likely within one σ, and its error comes whole.
    either = np.where(_apart(a, b, 1), ~_apart(a, b, SIGMAS), BOUND_AS_SIGMA**2)
    variance = a.rough(either) + 0 * (a.budget + b.budget)  # 0·∞ keeps it unjudged
    return Number(slope, variance, a.precision).unjudged(np.isnan(slope) | np.isnan(variance))


def _apart(a: Number, b: Number, sigmas: float) -> Array:
    return np.asarray(np.abs(a.value - b.value) > sigmas * np.sqrt(a.budget + b.budget))
