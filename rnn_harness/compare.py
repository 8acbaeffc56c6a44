"""Compares one tensor with what the reference expects of it."""

import math
from typing import NamedTuple

import numpy as np

from .reference.number import Number
from .tensors import Array

CHECKED_SHARE = 0.9
_SHARP = 2.0**-5  # a budget this tight leaves the last digits to the final rounding
_COARSE_SAMPLES = 24  # distinct values; by chance, once in 8**24
_BIAS_SAMPLES = 100
_BIAS_SHARE = 0.02
_BIAS_T_STATISTIC = 6


class Comparison(NamedTuple):
    share: Array  # error / budget for each element: above 1 is wrong, and 0 where unjudged
    checked: float | None = 1.0  # None if every element is held to zero, and some not exactly
    overflow: Array | None = None  # the unjudged elements, if there are any
    bias: float | None = None  # the mean signed error, as a share of the budget, if it is real


def compare(
    expected: Number, actual: Array, per_step: bool, vanished: float, seek_bias: bool = False
) -> Comparison:
    """`vanished` is the size below which an element is held to zero rather than checked."""
    value, threshold = expected.value, expected.threshold
    with np.errstate(all="ignore"):
        signed = expected.rough(actual - value)
        signed /= threshold
        share, size, overflow = np.abs(signed), expected.size(), None
        if not (np.isfinite(share.max()) and np.isfinite(threshold.max())):
            share[np.isnan(share)] = np.inf
            share[actual == value] = 0  # also where the budget is zero
            # A NaN in the input has to reach the output. Where it does, that is a full check.
            nan = np.isnan(value)
            share[nan] = np.where(np.isfinite(actual[nan]), np.inf, 0)
            unjudged = ~np.isfinite(threshold) & ~nan
            share[unjudged] = 0
            overflow = unjudged if unjudged.any() else None
            threshold = np.where(nan, 0, threshold)
            size[nan] = 1
        counted = ~(size + threshold < vanished)
        checked = counted & (2 * threshold < np.maximum(size, _rms(size, threshold, per_step)))
        bias = _bias(np.where(value < 0, -signed, signed)[checked]) if seek_bias else None
    if total := int(np.count_nonzero(counted)):
        return Comparison(share, int(np.count_nonzero(checked)) / total, overflow, bias)
    return Comparison(share, None if threshold.any() else 1.0)


def too_coarse(expected: Number, actual: Array) -> Comparison | None:
    """A failure if every value lies on bfloat16's grid, though the expected ones do not.

    bfloat16's rounding hides inside half's budget element by element, but a correct kernel lands
    on its grid only one time in eight. The budget is then a single rounding.
    """
    assert expected.precision
    with np.errstate(over="ignore"):
        on_grid = actual.astype(np.float32).view(np.uint32) & 0xFFFF == 0
    if 2 * np.count_nonzero(on_grid) < on_grid.size:
        return None
    size = np.abs(expected.value)
    sharp = expected.threshold < _SHARP * size
    if not on_grid[sharp].all() or len(np.unique(actual[sharp])) < _COARSE_SAMPLES:
        return None
    share = np.zeros(size.shape)
    share[sharp] = (
        np.abs(actual - expected.value)[sharp] / size[sharp] / expected.precision.data.roundoff
    )
    return Comparison(share) if share.max() > 1 else None


def _rms(size: Array, threshold: Array, per_step: bool) -> Array:
    """Of each step's values, padding apart."""
    rows = size.reshape(len(size) if per_step else 1, -1)
    present = np.count_nonzero(threshold.reshape(rows.shape), axis=1)
    rms: Array = np.sqrt(np.einsum("ij,ij->i", rows, rows) / np.maximum(present, 1))
    return rms.reshape(-1, *[1] * (size.ndim - 1))


def _bias(errors: Array) -> float | None:
    if errors.size < _BIAS_SAMPLES:
        return None
    mean = float(errors.mean())
    if not _BIAS_SHARE < abs(mean) < math.inf:
        return None
    standard_error = float(errors.std(ddof=1)) / math.sqrt(errors.size)
    return mean if abs(mean) > _BIAS_T_STATISTIC * standard_error else None
