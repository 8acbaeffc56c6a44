"""Interval arithmetic. An interval is an array whose first axis has the least and the most."""

import numpy as np

from ..budget.number import Array

Interval = Array

# A rescale's factor comes from float32 scales, and has 31 bits. This also covers one in float32.
_FACTOR_ERROR = 2.0**-22


def exactly(values: Array) -> Interval:
    return np.array([values, values], np.float64)


def widened(values: Interval, margin: Array | float) -> Interval:
    return np.array([values[0] - margin, values[1] + margin])


def either(one: Interval, other: Interval) -> Interval:
    return np.array([np.minimum(one[0], other[0]), np.maximum(one[1], other[1])])


def product(one: Interval, other: Interval) -> Interval:
    corners = one[:, None] * other
    return np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])


def matmul(values: Interval, weights: Array) -> Interval:
    radius = (values[1] - values[0]) / 2
    spread = radius @ np.abs(weights) if radius.any() else 0.0
    return widened(exactly((values[0] + radius) @ weights), spread)


def holds(values: Interval, actual: Array) -> Array:
    return np.asarray((values[0] <= actual) & (actual <= values[1]))


def integers_in(values: Interval) -> Interval:
    return np.array([np.ceil(values[0]), np.floor(values[1])])


def rescaled(values: Interval, factor: Array | float) -> Interval:
    """The integers that values · factor may round to, in one rounding or two, with any ties.

    The factor is a fraction times 2ⁿ. If n < 0, a kernel may round the product with the fraction
    before it shifts, which moves the result by up to 2ⁿ / 2.
    """
    exponent = np.frexp(factor)[1]
    first_rounding = np.where(exponent < 0, np.ldexp(0.5, exponent), 0)
    results = values * factor
    margin = 0.5 + first_rounding + _FACTOR_ERROR * np.abs(results).max(axis=0)
    return integers_in(widened(results, margin))
