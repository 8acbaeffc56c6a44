"""Matrix products of Numbers, and their budgets."""

from functools import cached_property

import numpy as np

from .number import Array, Number
from .precision import SIGMAS, Limits, Precision


class Matrix:
    """An operand, with the arrays that its budget needs; weights reuse them at every step."""

    def __init__(self, number: Number) -> None:
        self.number = number.map(lambda array: array.reshape(-1, array.shape[-1]))
        self.value, self.variance = self.number.value, self.number.variance

    @cached_property
    def T(self) -> "Matrix":
        return Matrix(self.number.map(np.transpose))

    @cached_property
    def square(self) -> Array:
        return np.square(self.value)

    @cached_property
    def size(self) -> Array:
        return np.abs(self.value)

    @cached_property
    def sigma(self) -> Array:
        return np.sqrt(self.number.budget)


def times(x: Number, weights: Matrix) -> Number:
    """x · weights, over the last axis of x."""
    product = _product(Matrix(x), weights)
    return product.map(lambda array: array.reshape(*x.value.shape[:-1], -1))


def row_sum(x: Number) -> Number:
    return times(x, Matrix(Number(np.ones((x.value.shape[-1], 1)), None, x.precision)))


def sum_over_time(x: Number | None, dz: Number, hidden: bool) -> Number:
    """A weight's gradient, Σ xᵀ·dz over steps and rows. A bias has no `x`.

    `hidden` says that dz is the reference's own, not restarted from the kernel's.
    """
    ones = Number(np.ones((*dz.value.shape[:-1], 1)), None, dz.precision)
    gradient = _product(Matrix(x or ones).T, Matrix(dz), over_time=True, repeats_errors=hidden)
    return gradient if x else gradient[0]


def _product(a: Matrix, b: Matrix, over_time: bool = False, repeats_errors: bool = False) -> Number:
    value = a.value @ b.value
    precision = a.number.precision
    if not precision:
        return Number(value, None, None)
    inner = a.value.shape[1]
    accumulations = precision.accumulations if over_time else 0
    # Each addition rounds a partial sum, whose square is about (Σterms² + result²) / 2.
    additions = inner * precision.partials.roundoff**2
    additions += accumulations * precision.accumulators.roundoff**2
    per_term = additions / 2 + 2 * precision.operand_roundoff**2
    per_result = additions / 2 + (precision.operand_roundoff / 2) ** 2
    if over_time:  # each step's share may be stored before it is added
        per_term += precision.data.roundoff**2

    result = np.abs(value)
    size = a.size @ b.size  # Σ|terms|
    if a.variance is None:
        variance = (per_term * a.square) @ b.square
    else:
        variance = (per_term * a.square + a.variance) @ b.square
    if b.variance is not None:
        variance += (a.square + SIGMAS**2 * a.number.budget) @ b.variance
    untouched = None if variance.min() > 0 else (size == 0) & (variance == 0)
    variance += per_result * np.square(result)
    variance += inner * precision.partials.tiny**2 + accumulations * _stored_tiny(precision) ** 2

    # Where the terms share a sign (ρ near 1) their errors may as well, and then add linearly.
    rho = result / np.maximum(size, np.finfo(np.float64).tiny)
    stagnation = inner * precision.partials.roundoff * rho
    stagnation += accumulations * precision.accumulators.roundoff
    floor = stagnation * result / 8
    if a.variance is not None:
        np.maximum(floor, np.square(rho) * (a.sigma @ b.size), out=floor)
    if b.variance is not None:
        share = np.maximum(np.square(rho), 0.25) if repeats_errors else np.square(rho)
        np.maximum(floor, share * (a.size @ b.sigma), out=floor)
    np.maximum(variance, np.square(floor), out=variance)

    product = a.number.stored(value, variance)
    product.additions = inner
    sums: list[Limits] = [precision.partials]
    if over_time:
        sums += [precision.accumulators, precision.data]
    largest = min(limits.largest for limits in sums)
    if not size.max() + SIGMAS * np.sqrt(product.budget.max()) < largest:
        of_one_sign = (size + result) / 2  # the largest partial sum in any order
        product = product.unjudged(of_one_sign + product.threshold > largest)
    # A sum of exact zeros is zero in any format.
    return product if untouched is None else product.where(~untouched)


def _stored_tiny(precision: Precision) -> float:
    return max(precision.accumulators.tiny, precision.data.tiny)
