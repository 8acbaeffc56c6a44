"""The number type of the equations: float64 values that may carry an error budget.

The budget is a variance-like sum of all the rounding that a correct kernel could have met on the
way to this value; docs/verdict.md explains each rule. Without a Precision no budget is kept, and
the same equations give the plain, free-running reference.

An infinite variance means "unjudged": the value, or one that it depends on, could overflow.
A NaN value only ever comes from a NaN in the input.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .precision import SIGMAS, Precision

Array = NDArray[Any]


class Number:
    __slots__ = ("additions", "precision", "value", "variance")

    def __init__(
        self, value: Array, variance: Array | None, precision: Precision | None, additions: int = 0
    ) -> None:
        self.value = value
        self.variance = variance  # None: known exactly
        self.precision = precision
        self.additions = additions  # for a matmul's result, the length of its sums

    @classmethod
    def given(cls, data: Array, precision: Precision | None) -> "Number":
        """An input, which the kernel sees exactly as the reference does."""
        number = cls(np.asarray(data, np.float64), None, precision)
        if not precision:
            return number
        if precision.flush_subnormals:
            size = number.size()
            number.variance = np.where(size < precision.data.smallest_normal, size * size, 0)
        return number.unjudged(np.isinf(number.value))

    def rough(self, values: Array) -> Array:
        """With only as many digits as a budget needs."""
        return values.astype(self.precision.budget_type, copy=False) if self.precision else values

    def size(self) -> Array:
        return np.abs(self.rough(self.value))

    def square(self) -> Array:
        return np.square(self.rough(self.value))

    @property
    def budget(self) -> Array:
        if self.variance is not None:
            return self.variance
        return np.zeros(self.value.shape, self.precision and self.precision.budget_type)

    @property
    def threshold(self) -> Array:
        threshold = np.sqrt(self.budget)
        threshold *= SIGMAS
        return threshold

    def unjudged(self, mask: Array) -> "Number":
        if not mask.any():
            return self
        value, variance = np.where(mask, 0, self.value), np.where(mask, np.inf, self.budget)
        return Number(value, variance, self.precision, self.additions)

    def stored(self, value: Array, inherited: Array | None, fresh: Array | None = None) -> "Number":
        """A result in the data type: what it inherits, plus `fresh`, by default one rounding."""
        if not self.precision:
            return Number(value, None, None)
        roundoff, tiny, _, largest = self.precision.data
        if fresh is None:
            fresh = np.square(self.rough(value))
            fresh *= roundoff**2
        fresh += tiny * tiny
        variance = fresh if inherited is None else combine(inherited, fresh)
        result = Number(value, variance, self.precision)
        # The variance is at least (u·value)², so this one comparison usually rules overflow out.
        if variance.max() < (roundoff * largest / 2) ** 2:
            return result
        return result.unjudged(~(np.abs(value) + result.threshold <= largest) & ~np.isnan(value))

    def restarted(self, actual: Array) -> "Number":
        """Go on from the kernel's own value. It may hold a wider copy, so allow one rounding."""
        observed = self.observed(actual)
        if not observed.budget.max() < np.inf:  # a NaN of the kernel's own must excuse nothing
            observed = observed.where(np.isfinite(actual) | np.isnan(self.value), self)
        if self.variance is not None and not self.variance.max() < np.inf:
            return observed.unjudged(np.isposinf(self.variance))
        return observed

    def observed(self, actual: Array) -> "Number":
        return self.stored(actual.astype(np.float64), None)

    # Rearranging

    def map(self, rearrange: Callable[[Array], Array]) -> "Number":
        variance = None if self.variance is None else rearrange(self.variance)
        return Number(rearrange(self.value), variance, self.precision, self.additions)

    def __getitem__(self, index: Any) -> "Number":
        variance = None if self.variance is None else self.variance[index]
        return Number(self.value[index], variance, self.precision, self.additions)

    def split(self, parts: int) -> "list[Number]":
        width = self.value.shape[-1] // parts
        return [self[..., part * width : (part + 1) * width] for part in range(parts)]

    def where(self, mask: Array | None, otherwise: "Number | None" = None) -> "Number":
        """Itself where the mask holds; elsewhere `otherwise`, by default an exact zero."""
        if mask is None:
            return self
        if otherwise is None:
            return self.map(lambda array: np.where(mask, array, 0))
        variance = self.precision and np.where(mask, self.budget, otherwise.budget)
        return Number(np.where(mask, self.value, otherwise.value), variance, self.precision)

    # Arithmetic

    def __neg__(self) -> "Number":
        return Number(-self.value, self.variance, self.precision)

    def __add__(self, other: "Number") -> "Number":
        return total(self, other)

    def __sub__(self, other: "Number") -> "Number":
        return total(self, -other)

    def __rsub__(self, constant: float) -> "Number":
        return total(-self, Number(np.array(float(constant)), None, self.precision))

    def __mul__(self, other: "Number") -> "Number":
        return self.stored(self.value * other.value, _product_variance(self, other))


def combine(a: Array, b: Array) -> Array:
    """Two budgets as one.

    Independent errors would add in quadrature, but a long chain can repeat the same error, so the
    smaller σ always counts for at least a quarter of its size. Chains then grow linearly.
    """
    linear: Array = a * b
    np.sqrt(linear, out=linear)
    linear *= 0.5
    linear += np.maximum(a, b)
    np.maximum(linear, a + b, out=linear)
    return linear


def _combined(variances: Sequence[Array | None]) -> Array | None:
    known = [variance for variance in variances if variance is not None]
    return reduce(combine, known) if known else None


def _product_variance(a: Number, b: Number) -> Array | None:
    if b.variance is None:
        return None if a.variance is None else a.variance * b.square()
    from_b: Array = b.variance * a.square()
    if a.variance is None:
        return from_b
    return combine(from_b, a.variance * (b.square() + SIGMAS**2 * b.variance))


def total(first: Number, *rest: Number | None) -> Number:
    """A sum in any order. Absent terms are left out."""
    terms = [first, *(term for term in rest if term is not None)]
    if len(terms) == 1:
        return first
    value = reduce(np.add, (term.value for term in terms))
    if not first.precision:
        return Number(value, None, None)
    # A fused kernel may keep the other terms in its accumulator throughout a matmul's sums.
    additions = sum(term.additions for term in terms)
    roundings = (len(terms) - 1) * first.precision.data.roundoff**2
    roundings += additions * first.precision.partials.roundoff**2 / 2
    size = reduce(np.add, (term.size() for term in terms))
    result = first.stored(value, _combined([t.variance for t in terms]), roundings * size * size)
    largest = first.precision.data.largest
    if size.max() < largest:
        return result
    return result.unjudged(size + np.abs(value) > 2 * largest)  # the terms of one sign overflow


def blend(weight: Number, a: Number, b: Number) -> Number:
    """weight·a + (1 - weight)·b, which a kernel may also compute as b + weight·(a - b)."""
    rest = 1 - weight.value
    value = weight.value * a.value + rest * b.value
    if not weight.precision:
        return Number(value, None, None)
    doubt, share, other = SIGMAS**2 * weight.budget, weight.size(), np.abs(weight.rough(rest))
    inherited = _combined(
        [
            weight.budget * np.square(weight.rough(a.value - b.value)),
            a.budget * (share * share + doubt),
            b.budget * (other * other + doubt),
        ]
    )
    size = (a.size() + b.size()) * (share + other)
    roundoff, _, _, largest = weight.precision.data
    return weight.stored(value, inherited, np.square(roundoff * size)).unjudged(size > largest)


def join(parts: Sequence[Number], axis: int = -1) -> Number:
    if len(parts) == 1:
        return parts[0]
    variance = None
    if any(part.variance is not None for part in parts):
        variance = np.concatenate([part.budget for part in parts], axis)
    return Number(
        np.concatenate([part.value for part in parts], axis), variance, parts[0].precision
    )


class Assembly:
    """A Number that is made a span of its first axis at a time, without a copy at the end."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._whole: Number | None = None  # the first part gives it its shape

    @property
    def whole(self) -> Number:
        assert self._whole
        return self._whole

    def __setitem__(self, span: slice, part: Number) -> None:
        if self._whole is None:
            shape = (self.length, *part.value.shape[1:])
            self._whole = Number(np.empty(shape), None, part.precision)
        whole = self._whole
        whole.value[span] = part.value
        if part.variance is not None:
            if whole.variance is None:
                whole.variance = np.zeros(whole.value.shape, part.variance.dtype)
            whole.variance[span] = part.variance
