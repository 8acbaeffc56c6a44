"""From the samples of one result to its budget."""

import numpy as np

from ..budget.number import Array, Number
from ..budget.precision import Limits, Precision
from .formats import coarser

# A pass needs only the first few. An error that exceeds their budget gets all, before it fails.
FIRST_SAMPLES, ALL_SAMPLES = 4, 16
_GAIN = 1.5  # on the variance, so that one rounding counts as a whole roundoff
_REACH = 8  # neighbours on each side
_MOST_BORROWED = 25  # times an element's likely variance; past that, a neighbour is just larger


class Spread:
    """How far samples stray from a result's exact values. Its arrays have at least one axis."""

    def __init__(self, exact: Array) -> None:
        self.exact: Array = np.atleast_1d(np.asarray(exact, np.float64))
        self.count = 0
        self._squares = np.zeros(self.exact.shape)

    def add(self, samples: Array) -> None:
        """Takes one sample, or several on a first axis."""
        with np.errstate(all="ignore"):
            for sample in samples.reshape(-1, *self.exact.shape):
                error = sample - self.exact
                self._squares += np.square(error, out=error)
                self.count += 1

    @property
    def strays(self) -> Array:
        """Where any sample differs from the exact value."""
        return np.asarray(self._squares != 0)

    def number(
        self,
        precision: Precision,
        stored: Limits | None = None,
        firm_zeros: bool = False,
        gain: float = 1,
    ) -> Number:
        """The budget of a result whose format is `stored`. What is or could be infinite, or is
        NaN, is unjudged. With `firm_zeros`, a zero in every sample is one by construction.
        `gain` multiplies the samples' spread.
        """
        limits = coarser(stored or precision.data, precision.data)
        finite = np.isfinite(self._squares)
        value = np.where(finite, self.exact, 0)
        with np.errstate(all="ignore"):
            own = np.where(finite, self._squares, 0) * (gain**2 * _GAIN / self.count)
            variance = _pooled(own, precision, firm_zeros)
            tiny = limits.smallest_normal if precision.flush_subnormals else limits.tiny
            roundoff = max(limits.roundoff, precision.operand_roundoff)
            variance += np.square(roundoff * value) + tiny * tiny
            number = Number(value, variance, precision)
            fits = np.abs(value) + number.threshold <= (stored or precision.data).largest
        return number.unjudged(~(finite & fits))


def _pooled(own: Array, precision: Precision, firm_zeros: bool) -> Array:
    """Raises each variance towards its neighbours', since so few samples may underrate it.

    A channel that is small throughout keeps a small budget, down to float's rounding of the others.
    """
    if not (overall := own.mean()):
        return own
    near, likely = own.copy(), np.asarray(overall)
    for axis in (axis for axis, size in enumerate(own.shape) if size > 1):
        np.maximum(near, _local_mean(own, axis), out=near)
        others = tuple(other for other in range(own.ndim) if other != axis)
        likely = likely * (own.mean(others, keepdims=True) / overall)
    most = _MOST_BORROWED * np.maximum(own, likely)
    np.maximum(most, near * (precision.partials.roundoff / precision.data.roundoff) ** 2, out=most)
    return np.asarray(np.minimum(near, most, out=near, where=firm_zeros or own > 0))


def _local_mean(values: Array, axis: int) -> Array:
    size, window = values.shape[axis], 2 * _REACH + 1
    if size <= window:
        return np.asarray(values.mean(axis, keepdims=True))
    running = np.cumsum(np.moveaxis(values, axis, 0), axis=0)
    sums = np.empty_like(running)
    sums[: _REACH + 1] = running[window - 1]  # at either end, the window stops short of the edge
    np.subtract(running[window:], running[:-window], out=sums[_REACH + 1 : size - _REACH])
    sums[size - _REACH :] = sums[size - _REACH - 1]
    sums /= window
    return np.moveaxis(sums, 0, axis)
