"""The number type of the equations: float64 values that may carry an error budget.

The budget is a variance σ²: the sum of all the rounding that a correct kernel could have met on the
way to this value. Without a Precision, the same equations give the plain, free-running reference.
An error that the kernel declares is no random variable, so it is kept apart, as a bound.

An infinite variance means "unjudged": the value, or one that it depends on, could overflow.
A NaN value only ever comes from a NaN in the input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .precision import BOUND_AS_SIGMA, SIGMAS, Precision

Array = NDArray[Any]


@dataclass(slots=True, eq=False)
class Number:
    value: Array
    variance: Array | None = None  # None: known exactly
    precision: Precision | None = None  # None: no budget is kept
    additions: int = 0  # for a matmul's result, the length of its sums
    bound: Array | None = None  # on the error that the kernel declares; it adds to 4σ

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

    @classmethod
    def observed(cls, actual: Array, precision: Precision | None) -> "Number":
        """A value that the kernel shows. It may hold a wider copy, so this has one rounding."""
        return cls(actual, None, precision).stored(actual.astype(np.float64), None)

    def rough(self, values: Array) -> Array:
        """The values, with only as many digits as a budget needs."""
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
        return threshold if self.bound is None else threshold + self.bound

    def off_by(self, bound: Array | float | None) -> "Number":
        """This number, with a further error of at most `bound`."""
        if bound is None:
            return self
        bound = bound + (np.zeros_like(self.budget) if self.bound is None else self.bound)
        bound = np.where(np.isfinite(self.budget), bound, 0)
        return Number(self.value, self.budget, self.precision, self.additions, bound)

    def scattered(self) -> "Number":
        """Turns the bound into variance, for a long sum or a later step, where errors mix."""
        if self.bound is None:
            return self
        return Number(
            self.value, self.budget + np.square(BOUND_AS_SIGMA * self.bound), self.precision
        )

    def flattened(self) -> "Number":
        """Folds the bound into the variance, so that the threshold stays the same."""
        if self.bound is None:
            return self
        return Number(self.value, np.square(self.threshold / SIGMAS), self.precision)

    def unjudged(self, mask: Array) -> "Number":
        if not mask.any():
            return self
        value, variance = np.where(mask, 0, self.value), np.where(mask, np.inf, self.budget)
        return Number(value, variance, self.precision, self.additions, self.bound)

    def stored(self, value: Array, inherited: Array | None, fresh: Array | None = None) -> "Number":
        """A result in the data type. Its variance is inherited + fresh + tiny².

        `fresh` is one rounding by default: (u·value)². What could overflow is unjudged.
        """
        if not self.precision:
            return Number(value)
        roundoff, tiny, _, largest = self.precision.data
        if fresh is None:
            fresh = np.square(self.rough(value))
            fresh *= roundoff**2
        fresh += tiny * tiny
        variance = fresh if inherited is None else inherited + fresh
        result = Number(value, variance, self.precision)
        if not result.may_overflow():
            return result
        return result.unjudged(~(np.abs(value) + result.threshold <= largest) & ~np.isnan(value))

    def may_overflow(self) -> bool:
        """A rounded value's variance is at least (u·value)², so one test usually rules it out."""
        if self.variance is None or not self.precision:
            return False
        roundoff, _, _, largest = self.precision.data
        return not self.variance.max() < (roundoff * largest / 2) ** 2

    def passed(self, value: Array, furthest: Array, fresh: Array | None) -> "Number":
        """A function's result, which strays by `furthest` while this stays within its budget."""
        if self.bound is None:
            return self.stored(value, np.square(furthest / SIGMAS), fresh)
        bound = furthest * np.fmin(self.bound / self.threshold, 1)
        return self.stored(value, np.square((furthest - bound) / SIGMAS), fresh).off_by(bound)

    def restarted(self, actual: Array) -> "Number":
        """The kernel's own value in place of this one. What was unjudged stays so."""
        observed = Number.observed(actual, self.precision)
        if not observed.budget.max() < np.inf:  # a NaN of the kernel's own must excuse nothing
            observed = observed.where(np.isfinite(actual) | np.isnan(self.value), self)
        if self.variance is not None and not self.variance.max() < np.inf:
            return observed.unjudged(np.isposinf(self.variance))
        return observed

    # Rearranging

    def map(self, rearrange: Callable[[Array], Array]) -> "Number":
        variance = None if self.variance is None else rearrange(self.variance)
        bound = None if self.bound is None else rearrange(self.bound)
        return Number(rearrange(self.value), variance, self.precision, self.additions, bound)

    def __getitem__(self, index: Any) -> "Number":
        return self.map(lambda array: array[index])

    def split(self, parts: int) -> "list[Number]":
        width = self.value.shape[-1] // parts
        return [self[..., part * width : (part + 1) * width] for part in range(parts)]

    def where(self, mask: Array | None, otherwise: "Number | None" = None) -> "Number":
        """Itself where the mask holds; elsewhere `otherwise`, by default an exact zero."""
        if mask is None:
            return self
        if otherwise is None:
            return self.map(lambda array: np.where(mask, array, 0))
        return arranged(lambda arrays: np.where(mask, *arrays), [self, otherwise])

    # Arithmetic

    def __neg__(self) -> "Number":
        return Number(-self.value, self.variance, self.precision, self.additions, self.bound)

    def __add__(self, other: "Number") -> "Number":
        return total(self, other)

    def __sub__(self, other: "Number") -> "Number":
        return total(self, -other)

    def __mul__(self, other: "Number") -> "Number":
        if not self.precision:
            return Number(self.value * other.value)
        value, inherited = self.value * other.value, _product_variance(self, other)
        product = self.stored(value, inherited)
        if not value.all():  # an exact zero, as an absent h0 is, leaves nothing to round
            rounds = value != 0 if inherited is None else (value != 0) | (inherited != 0)
            product = product.where(rounds)
        for a, b in ((self, other), (other, self)):
            if a.bound is not None:
                product = product.off_by(a.bound * (b.size() + b.threshold))
        return product


def _added(errors: Sequence[Array | None]) -> Array | None:
    known = [each for each in errors if each is not None]
    result: Array | None = reduce(np.add, known) if known else None
    return result


def _product_variance(a: Number, b: Number) -> Array | None:
    """v_a·b² + v_b·a² + 16·v_a·v_b. The last term covers both operands being 4σ off at once."""
    if b.variance is None:
        return None if a.variance is None else a.variance * b.square()
    from_b: Array = b.variance * a.square()
    if a.variance is None:
        return from_b
    from_a: Array = a.variance * (b.square() + SIGMAS**2 * b.variance)
    return from_a + from_b


def total(first: Number, *rest: Number | None) -> Number:
    """A sum of k terms in any order, which rounds k - 2 partial sums. None is left out."""
    terms = [first, *(term for term in rest if term is not None)]
    if len(terms) == 1:
        return first
    value = first.value
    for term in terms[1:]:
        value = value + term.value
    if not first.precision:
        return Number(value)
    # No partial sum is larger than the sum of the terms of one sign. A fused kernel may keep the
    # other terms in its accumulator throughout a matmul's sums.
    roundoff, _, _, largest = first.precision.data
    result_size = np.abs(first.rough(value))
    of_one_sign = reduce(np.add, (term.size() for term in terms), result_size) / 2
    additions = sum(term.additions for term in terms)
    roundings = (len(terms) - 2) * roundoff**2 + additions * first.precision.partials.roundoff**2
    fresh = np.square(roundoff * result_size)
    if roundings:
        fresh += roundings * np.square(of_one_sign)
    result = first.stored(value, _added([term.variance for term in terms]), fresh)
    result = result.off_by(_added([term.bound for term in terms]))
    return result if of_one_sign.max() < largest else result.unjudged(of_one_sign > largest)


def blend(weight: Number, a: Number, b: Number) -> Number:
    """w·a + (1 - w)·b, or b + w·(a - b) in some kernels. The error of w counts once, by a - b."""
    rest = 1 - weight.value
    value = weight.value * a.value + rest * b.value
    if not weight.precision:
        return Number(value)
    reach, share, other = weight.threshold, weight.size(), np.abs(weight.rough(rest))
    gap = np.abs(weight.rough(a.value - b.value))
    inherited = weight.budget * np.square(gap)
    inherited += a.budget * np.square(share + reach) + b.budget * np.square(other + reach)
    size = (a.size() + b.size()) * (share + other)
    roundoff, _, _, largest = weight.precision.data
    result = weight.stored(value, inherited, np.square(roundoff * size)).unjudged(size > largest)
    for operand, gain in ((weight, gap), (a, share), (b, other)):
        if operand.bound is not None:
            result = result.off_by(operand.bound * (gain + reach))
    return result


def contrast(factor: Number, a: Number, b: Number) -> Number:
    """factor·(a - b), which a kernel may also compute as factor·a - factor·b."""
    result = factor * (a - b)
    if not factor.precision:
        return result
    apart = (factor.size() + factor.threshold) * np.maximum(a.size(), b.size())
    return result.unjudged(apart > factor.precision.data.largest)


def arranged(arrange: Callable[[list[Array]], Array], parts: Sequence[Number]) -> Number:
    """One Number from several, by a function that only moves elements."""
    variance = bound = None
    if any(part.variance is not None for part in parts):
        variance = arrange([part.budget for part in parts])
    if any(part.bound is not None for part in parts):
        bound = arrange([np.zeros_like(p.budget) if p.bound is None else p.bound for p in parts])
    return Number(arrange([part.value for part in parts]), variance, parts[0].precision, 0, bound)


def join(parts: Sequence[Number], axis: int = -1) -> Number:
    if len(parts) == 1:
        return parts[0]
    return arranged(lambda arrays: np.concatenate(arrays, axis), parts)


class Assembly:
    """A Number that is made a span of its first axis at a time, without a copy at the end.

    Its parts have no bound.
    """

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


Numbers = dict[str, Number]
