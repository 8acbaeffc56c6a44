"""Matrix products of Numbers, and their budgets.

A sum of n terms has each operand's variance through the other's square, and n roundings of its
running total in the partials' type. A sum over time also rounds in the accumulators' type. Where
the errors can line up, they do not add as variances do, so each such case sets a floor.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from .number import Array, Assembly, Number
from .precision import SIGMAS, Precision

# Rows are taken in bands that fit the processor's cache, but are tall enough for BLAS.
_ELEMENTS_AT_ONCE, _LEAST_ROWS = 2**17, 256
_LANES = 16  # of a vector unit. Narrower ones add some of these together


class Matrix:
    """An operand, with the arrays that its budget needs; weights reuse them at every step."""

    def __init__(self, number: Number, runs: int = 1) -> None:
        """Sums over its rows are taken in a few `runs`: one for each gate, or quarter of the time.

        If a run's terms share a sign, the running total swings far beyond the final sum.
        """
        self.number = number.scattered().map(lambda array: array.reshape(-1, array.shape[-1]))
        self.value, self.variance, self.runs = self.number.value, self.number.variance, runs

    @cached_property
    def T(self) -> "Matrix":
        other = Matrix(self.number.map(np.transpose))
        other.rough = self.rough.T
        return other

    @cached_property
    def rough(self) -> Array:
        return self.number.rough(self.value)

    @cached_property
    def square(self) -> Array:
        return np.square(self.rough)

    @cached_property
    def column_sizes(self) -> Array:
        return _column_sums(np.abs(self.rough))

    @cached_property
    def column_sigmas(self) -> Array:
        return _column_sums(np.sqrt(self.number.budget))

    @cached_property
    def lane_sizes(self) -> Array:
        """The size of each column's sum over every 16th row, from each of the first 16."""
        whole = len(self.value) // _LANES * _LANES
        lane = np.arange(whole) % _LANES == np.arange(_LANES)[:, None]
        return np.asarray(np.abs(lane.astype(self.rough.dtype) @ self.rough[:whole]))

    @cached_property
    def largest(self) -> float:
        return float(np.sqrt(self.square.max()))

    def errs_by_at_least(self, share: float) -> bool:
        """Whether every element's variance is at least this share of its square."""
        return self.variance is not None and bool((self.variance >= share * self.square).all())


def _column_sums(matrix: Array) -> Array:
    """A product with ones is faster than numpy's sum, in either memory order."""
    return np.asarray(np.ones(len(matrix), matrix.dtype) @ matrix)


def times(x: Number, weights: Matrix) -> Number:
    """x · weights, over the last axis of x."""
    if not x.precision:
        matrix = weights.value if x.value.dtype == np.float64 else weights.rough
        plain = x.value.reshape(-1, len(matrix)) @ matrix
        return Number(plain.reshape(*x.value.shape[:-1], -1))
    rows = Matrix(x)
    band = max(_LEAST_ROWS, _ELEMENTS_AT_ONCE // max(weights.value.shape))
    if len(rows.value) <= band:
        product = matrix_product(rows, weights)
    else:
        bands = Assembly(len(rows.value))
        for start in range(0, len(rows.value), band):
            span = slice(start, start + band)
            bands[span] = matrix_product(Matrix(rows.number[span]), weights)
        product = bands.whole
        product.additions = len(weights.value)
    return product.map(lambda array: array.reshape(*x.value.shape[:-1], -1))


def row_sum(x: Number) -> Number:
    return times(x, Matrix(Number(np.ones((x.value.shape[-1], 1)), None, x.precision)))


def matrix_product(a: Matrix, b: Matrix, steps: int = 0, floors: Sequence[Array] = ()) -> Number:
    """a · b. With `steps`, the sums run over so many steps' rows. `floors` are least variances."""
    over_time = steps > 0
    precision = a.number.precision
    if not precision:
        return Number(a.value @ b.value)
    inner, accumulations = len(b.value), precision.accumulations if over_time else 0

    # Each addition rounds a running total, whose square is about (Σterms² + swing²) / 2.
    additions = inner * precision.partials.roundoff**2
    additions += accumulations * precision.accumulators.roundoff**2
    per_term = additions / 2 + 2 * precision.operand_roundoff**2
    if over_time:  # each step's share may be stored before it is added
        per_term += precision.data.roundoff**2
    from_a = per_term * a.square
    if a.variance is not None:
        from_a += a.variance
    variance = from_a @ b.square
    if b.variance is not None:
        largest_square = a.square if a.variance is None else a.square + SIGMAS**2 * a.variance
        variance += largest_square @ b.variance
    # A total can climb and fall back within a run. Over fewer than 4√n of the n terms, it cannot
    # climb much further than a random walk does in all of them, so it is looked at that often.
    looks = math.ceil(math.sqrt(inner) / 4 / b.runs)
    # No total's square is above n·Σterms², so the errors of `a` may outweigh those at any peak.
    outweighed = looks > 1 and a.errs_by_at_least(additions / 2 * inner)
    value, swing, peak = _in_runs(a, b, 1 if outweighed else looks)
    untouched = None if variance.min() > 0 else (variance == 0) & (swing == 0)
    variance += (additions / 2 + (precision.operand_roundoff / 2) ** 2) * np.square(swing)
    stored_tiny = max(precision.accumulators.tiny, precision.data.tiny)
    variance += inner * precision.partials.tiny**2 + accumulations * stored_tiny**2

    floor = np.square(_correlated_errors(a, b, swing, precision))
    if looks > 1:
        np.fmax(floor, additions / 2 * np.square(np.fmax(peak, _across_lanes(a, b))), out=floor)
    if over_time:
        # If the steps' shares are alike, each addition loses the same digits. The swing of such
        # shares is `steps` times their size, and that of random ones only the root of that.
        squares = a.square.mean(axis=1)[:, None] * b.square.sum(axis=0)
        alike = np.fmin(swing / np.sqrt(steps * squares), 1)
        stagnation = accumulations * precision.accumulators.roundoff / 8 * alike * swing
        floor = reduce(np.fmax, [floor, np.square(stagnation), *floors])
    # A floor is NaN where it means nothing. A NaN in the variance itself means "unjudged".
    np.maximum(variance, np.fmax(floor, 0, out=floor), out=variance)

    product = a.number.stored(value, variance)
    product.additions = inner
    sums = (precision.partials, *([precision.accumulators, precision.data] if over_time else []))
    product = _unless_overflow(product, a, b, min(limits.largest for limits in sums))
    # A sum of exact zeros is zero in any format.
    return product if untouched is None else product.where(~untouched)


def _in_runs(a: Matrix, b: Matrix, looks: int) -> tuple[Array, Array, Array | float]:
    """The product; its swing, the sum of the sizes of its runs; and its running total's peak.

    The total gets so many `looks` in each run. One look finds no peak.
    """
    inner, rough = len(b.value), a.number.rough
    pieces = b.runs * looks
    bounds = pairwise(inner * piece // pieces for piece in range(pieces + 1))
    parts = (a.value[:, start:stop] @ b.value[start:stop] for start, stop in bounds)
    value = next(parts)
    if pieces == 1:
        return value, np.abs(rough(value)), 0.0
    swing: Array | float = 0.0
    before_run: Array | float = 0.0
    peak = np.abs(rough(value)) if looks > 1 else None
    for piece, part in enumerate(parts, 1):
        if piece % looks == 0:
            swing, before_run = swing + np.abs(rough(value - before_run)), value.copy()
        value += part
        if peak is not None:
            np.fmax(peak, np.abs(rough(value)), out=peak)
    return value, swing + np.abs(rough(value - before_run)), 0.0 if peak is None else peak


def _across_lanes(a: Matrix, b: Matrix) -> Array:
    """The peak where signs alternate, so that some lanes only climb and the others only fall."""
    return np.asarray(a.T.lane_sizes.T @ b.lane_sizes / (2 * (len(b.value) // _LANES)))


def _correlated_errors(a: Matrix, b: Matrix, swing: Array, precision: Precision) -> Array:
    """A floor for σ where the terms share a sign, so that ρ = swing / Σ|terms| is near 1.

    The operands' errors may then share one too, and add linearly, weighted by ρ². A long sum of
    like terms also stagnates: each addition loses the same digits, n·u·ρ·swing / 8 in all.

    Sums of sizes, such as Σ|a·b|, are taken as Σ|a| · Σ|b| / n, which saves a matmul each. That
    is exact on constant data, where this matters most.
    """
    inner = len(b.value)
    mean_size = a.T.column_sizes[:, None] / inner
    rho = np.fmin(swing / (mean_size * b.column_sizes), 1)
    stagnation = (inner * precision.partials.roundoff / 8) * rho
    floor: Array = stagnation * swing
    np.square(rho, out=rho)
    if a.variance is not None:
        np.fmax(floor, rho * (a.T.column_sigmas[:, None] / inner * b.column_sizes), out=floor)
    if b.variance is not None:
        np.fmax(floor, rho * (mean_size * b.column_sigmas), out=floor)
    return floor


def _unless_overflow(product: Number, a: Matrix, b: Matrix, largest: float) -> Number:
    """Unjudged where the terms of one sign, added first, could pass `largest`."""
    bound = float(a.T.column_sizes.max()) * b.largest  # on Σ|terms|
    if not (variance := product.budget.max()) < np.inf:
        variance = product.budget.max(where=product.budget < np.inf, initial=0)
    if bound + SIGMAS * float(np.sqrt(variance)) < largest:
        return product
    of_one_sign = (np.abs(a.rough) @ np.abs(b.rough) + product.size()) / 2
    return product.unjudged(of_one_sign + product.threshold > largest)
