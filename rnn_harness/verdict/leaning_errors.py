"""Finds errors that all lean one way, although each is within its budget.

A budget has to allow for the unluckiest element. Rounding to nearest is as often up as down, so the
factor that best fits all the elements is known far more closely than any one of them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..reference.budget.number import Number
from ..reference.budget.precision import LIMITS, SIGMAS, Precision
from ..spec.tensors import Array
from .rules import Rules

_MOST_ELEMENTS = 2**15  # more add nothing to a mean
_LEAST_UNITS = 4  # of a tensor's last axis, with different values
_STANDARD_ERRORS = 4
# Roundoffs. A few roundings may be the same for all, as those of constants are. Float counts as
# half here, since libraries' functions lean by a few of its last places.
_SHARED_ROUNDINGS = 4
_REPEATED = 1.25  # σ: truncating kernels reach 1.1 where gates saturate
_TRUNCATION = 0.72  # roundoffs that it loses on average: 1 / (2 ln 2)


class Lean(NamedTuple):
    """A factor that is common to many errors. Its figures are relative to the expected values."""

    units: slice  # of the last axis
    fitted: float  # the values are best fitted by 1 + this times the expected ones
    certain: float  # how much of that size is beyond chance
    sigma: float  # of a typical element
    allowed: float  # how far rounding could lean that way

    @property
    def too_far(self) -> bool:
        return self.certain > self.allowed

    def marked(self, share: Array, expected: Array, actual: Array) -> Array:
        """The shares of the budget, with a failure for each element that leans too far."""
        share, at = share.copy(), np.s_[..., self.units]
        with np.errstate(all="ignore"):
            too_far = (actual[at] / expected[at] - 1) * np.sign(self.fitted) > self.allowed
        share[at][too_far & (share[at] > 0)] = abs(self.fitted) / self.allowed
        return share


def leans_of(rules: Rules, expected: Number, actual: Array) -> Iterator[Lean]:
    """The lean of the whole tensor, and then that of each block, such as a gate's.

    One that rounding surely explains is left out, unless the tensor's lean is worth a warning.
    """
    precision, units = expected.precision, actual.shape[-1]
    assert precision
    if actual.size > _MOST_ELEMENTS and actual.ndim > 1:
        rows = np.linspace(0, actual.size // units - 1, _MOST_ELEMENTS // units + 1).astype(int)
        some = np.unravel_index(rows, actual.shape[:-1])
        expected, actual = expected[some], actual[some]
    with np.errstate(all="ignore"):
        sigma = expected.threshold.astype(np.float64) / SIGMAS
        size, error = expected.value / sigma, (actual - expected.value) / sigma
        judged = np.isfinite(size + error)
    values = expected.value
    if not judged.all():
        size, error, values = (np.where(judged, each, 0) for each in (size, error, values))
    size, error, values = (each.reshape(-1, units) for each in (size, error, values))
    weights, moments = np.einsum("ij,ij->j", size, size), np.einsum("ij,ij->j", size, error)
    width = rules.block or units
    blocks = [slice(at, at + width) for at in range(0, units, width) if width < units]
    shared = _SHARED_ROUNDINGS * max(precision.data.roundoff, LIMITS["half"].roundoff)
    for part in (slice(None), *blocks):
        wanted = rules.warns_of_lean and part not in blocks
        if not wanted and abs(moments[part].sum()) <= shared * weights[part].sum():
            continue
        if fit := _fit(size[:, part], error[:, part], np.abs(values[:, part]).mean(axis=0)):
            fitted, _, typical = fit
            allowed = _outwards if fitted > 0 else _inwards
            yield Lean(part, *fit, max(shared, allowed(rules, typical, precision)))


def _outwards(rules: Rules, sigma: float, precision: Precision) -> float:
    """How far rounding can lean away from zero, as when a chain repeats one error.

    Truncating y also raises 1 - y². A parameter's additions over time never lean outwards.
    """
    additions = precision.accumulations if rules.accumulated else 0
    others = sigma**2 - 2 * additions * precision.accumulators.roundoff**2
    return max(sigma / 2, _REPEATED * math.sqrt(max(0, others)))


def _inwards(rules: Rules, sigma: float, precision: Precision) -> float:
    """How far rounding can lean towards zero. In one step, (σ / u)² roundings may all truncate.

    Over many steps, truncation or a sum that stagnates can use the whole budget.
    """
    return _TRUNCATION * sigma**2 / precision.data.roundoff if rules.one_step else math.inf


def _fit(size: Array, error: Array, marks: Array) -> tuple[float, float, float] | None:
    """A Lean's three figures, by least squares. None if too few errors are independent.

    `size` and `error` are in units of each element's σ. Units with equal `marks` err alike.
    """
    weights, moments = size * size, size * error
    if not (total := float(weights.sum())):
        return None
    fitted = float(moments.sum()) / total
    residuals = moments - fitted * weights
    # A unit's elements share roundings, as a row's do.
    _, alike = np.unique(marks.astype(np.float32), return_inverse=True)
    by_unit = np.bincount(alike, weights.sum(axis=0)), np.bincount(alike, residuals.sum(axis=0))
    if _effective_count(by_unit[0]) < _LEAST_UNITS:
        return None
    by_row = weights.sum(axis=1), residuals.sum(axis=1)
    chance = _STANDARD_ERRORS * max(_standard_error(*by_unit), _standard_error(*by_row))
    return fitted, abs(fitted) - chance, float(np.sqrt(total / np.square(weights).sum()))


def _effective_count(weights: Array) -> float:
    return float(1 / np.square(weights / weights.sum()).sum())


def _standard_error(weights: Array, residuals: Array) -> float:
    """The fitted factor's standard error, from groups whose errors are independent."""
    count = _effective_count(weights)
    if count <= 1:
        return 0.0
    return float(np.sqrt(np.square(residuals).sum() * count / (count - 1)) / weights.sum())
