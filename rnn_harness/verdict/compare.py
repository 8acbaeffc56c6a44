"""Compares one tensor with what the reference expects of it.

An element is wrong if its error exceeds its budget. It is checked if that budget is below half of
its size, or of the RMS of its step's values: a wider one would let almost any value pass.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..reference.budget.number import Number
from ..spec.tensors import Array
from .leaning_errors import Lean, leans_of
from .rules import Rules

CHECKED_SHARE = 0.9  # of the elements, for a tensor to pass
_ELEMENTS_AT_ONCE = 2**16  # steps are compared in spans that fit the processor's cache
_AGREEMENT = 8  # the tight budget that close agreement stands for, over the RMS error
_CLOSE = 1 / 4  # of its size: no element of a tensor that has to agree is further off
_FAULT = 1 / 32  # an RMS error that no type's rounding excuses
_STANDS_OUT, _LEAST_SLICE = 4, 8  # times the whole tensor's RMS error; elements
_SHARP = 2.0**-5  # a budget this tight leaves the last digits to the final rounding
_COARSE_SAMPLES = 24  # distinct values; by chance, once in 8**24


class Comparison(NamedTuple):
    share: Array  # error / budget for each element: above 1 is wrong, and 0 where unjudged
    checked: float | None = 1.0  # None if every element is held to zero, and some not exactly
    overflow: Array | None = None  # the unjudged elements, if there are any
    lean: Lean | None = None  # one that fails, or else that of the whole tensor, if it is notable


@dataclass
class _Tally:
    counted: int = 0
    checked: int = 0
    any_budget: bool = False


def compare_by(rules: Rules, expected: Number, actual: Array) -> Comparison:
    """Compares the elements one by one, and then the tensor as a whole."""
    precision = expected.precision
    assert precision
    scanned = precision.scans and rules.backward  # a scan gets an exact zero as a difference
    count_zeros = rules.counts_zeros and not scanned
    comparison = compare(
        expected, actual, rules.per_step, precision.vanished, rules.drifts, count_zeros
    )
    if scanned and not expected.value.any() and comparison.checked is None:
        comparison = comparison._replace(checked=1.0)  # it is zero by construction
    if rules.most_steps:  # the budget ends half a step past the last allowed integer
        farthest = np.abs(actual - expected.value) + expected.threshold - 0.5
        comparison = comparison._replace(checked=float(np.mean(farthest <= rules.most_steps)))
    if not comparison.share.max() <= 1:
        return comparison
    if rules.must_agree and comparison.checked and _disagrees(rules, expected, actual):
        comparison = comparison._replace(checked=0.0)
    if rules.hides_bfloat16 and (coarse := _too_coarse(expected, actual)):
        return coarse
    if rules.may_lean or precision.activation_error > precision.data.roundoff:
        return comparison  # a declared error may go the same way every time
    for lean in leans_of(rules, expected, actual):
        if lean.too_far:
            share = lean.marked(comparison.share, expected.value, actual)
            return comparison._replace(share=share, lean=lean)
        if lean.units == slice(None):
            comparison = comparison._replace(lean=lean)
    return comparison


def compare(
    expected: Number,
    actual: Array,
    per_step: bool,
    vanished: float,
    by_agreement: bool = False,
    count_zeros: bool = True,
) -> Comparison:
    """`vanished` is the size below which an element is held to zero rather than checked.

    `by_agreement` lets errors below about 6% check an element whose budget is too wide. Without
    `count_zeros`, an element that should be exactly zero is held to that too, whatever its budget.
    """
    share, overflow = np.empty(actual.shape, expected.budget.dtype), np.zeros(actual.shape, bool)
    steps = max(1, _ELEMENTS_AT_ONCE // actual[0].size) if per_step else len(actual)
    tally = _Tally()
    for span in (slice(start, start + steps) for start in range(0, len(actual), steps)):
        with np.errstate(all="ignore"):
            part = expected[span]
            floor = vanished if count_zeros else np.where(part.value == 0, np.inf, vanished)
            share[span], overflow[span] = _compare_span(
                part, actual[span], per_step, floor, by_agreement, tally
            )
    if not tally.counted:
        return Comparison(share, None if tally.any_budget else 1.0)
    checked = tally.checked / tally.counted
    return Comparison(share, checked, overflow if overflow.any() else None)


def _compare_span(
    expected: Number,
    actual: Array,
    per_step: bool,
    vanished: Array | float,
    by_agreement: bool,
    tally: _Tally,
) -> tuple[Array, Array | bool]:
    """Each element's share of its budget, and which are unjudged. It adds to the tally."""
    value, threshold = expected.value, expected.threshold
    error = expected.rough(actual - value)
    share, size = np.abs(error / threshold), expected.size()
    unjudged: Array | bool = False
    if not (np.isfinite(share.max()) and np.isfinite(threshold.max())):
        share[np.isnan(share)] = np.inf
        share[actual == value] = 0  # also where the budget is zero
        # A NaN in the input has to reach the output. Where it does, that is a full check.
        nan = np.isnan(value)
        share[nan] = np.where(np.isfinite(actual[nan]), np.inf, 0)
        unjudged = ~np.isfinite(threshold) & ~nan
        share[unjudged] = 0
        threshold = np.where(nan, 0, threshold)
        size[nan] = 1
    counted = ~(size + threshold < vanished)
    scale = np.maximum(size, _rms(size, threshold, per_step))
    checked = counted & (2 * threshold < scale)
    if by_agreement and np.count_nonzero(checked) < np.count_nonzero(counted):
        # A wide budget cannot convict, but close agreement acquits: a tight one would have passed.
        typical = _rms(np.where(np.isfinite(threshold + error), error, 0), threshold, per_step)
        tight = np.maximum(np.abs(error), _AGREEMENT * typical) + 0 * threshold  # NaN if unjudged
        counted &= checked | ~(size + tight < vanished)
        checked |= counted & (2 * tight < scale)
    tally.counted += int(np.count_nonzero(counted))
    tally.checked += int(np.count_nonzero(checked))
    tally.any_budget = tally.any_budget or bool(threshold.any())
    return share, unjudged


def _disagrees(rules: Rules, expected: Number, actual: Array) -> bool:
    """Whether the errors, though within their budgets, are as large as a fault's."""
    precision = expected.precision
    assert precision
    coarsest = max(precision.data.roundoff, precision.operand_roundoff, precision.activation_error)
    judged = np.isfinite(expected.budget)
    value = expected.value[judged]
    if not (count := np.count_nonzero(value)):
        return False
    size, error = np.abs(value), np.abs(actual[judged] - value)
    with np.errstate(all="ignore"):
        typical = max(float(np.sqrt(np.square(size).sum() / count)), precision.vanished)
        overall = np.sqrt(np.square(error).sum() / count) / typical
    # Half of the type's digits: 1/32 in bfloat16, 1/90 in half and 1/2048 in float.
    most = max(np.sqrt(coarsest) / 2, min(rules.excused, _FAULT))
    if overall > most or (error > _CLOSE * np.maximum(size, typical)).any():
        return True
    limit = max(_FAULT, _STANDS_OUT * overall)
    if not rules.agrees_throughout or error.max() <= limit * typical:
        return False
    errors = np.zeros(actual.shape)
    errors[judged] = error
    return _worst_slice(errors, np.where(judged, expected.value, 0), typical) > limit


def _worst_slice(errors: Array, values: Array, typical: float) -> float:
    """The largest RMS error at one index of one axis, over the RMS of the values."""
    errors, values, worst = np.square(errors / typical), np.square(values / typical), 0.0
    for axis, length in enumerate(errors.shape):
        if errors.size >= _LEAST_SLICE * length:
            others = tuple(other for other in range(errors.ndim) if other != axis)
            worst = max(worst, (errors.mean(others) / np.maximum(values.mean(others), 1)).max())
    return float(np.sqrt(worst))


def _too_coarse(expected: Number, actual: Array) -> Comparison | None:
    """A failure if every value lies on bfloat16's grid, though the expected ones do not.

    bfloat16's rounding hides inside half's budget element by element, but a correct kernel lands
    on its grid only one time in eight. The budget is then a single rounding.
    """
    assert expected.precision
    with np.errstate(over="ignore"):
        on_grid = actual.astype(np.float32, copy=False).view(np.uint32) & 0xFFFF == 0
    if 2 * np.count_nonzero(on_grid) < on_grid.size:
        return None
    size = np.abs(expected.value)
    sharp = expected.threshold < _SHARP * size
    if not on_grid[sharp].all() or len(np.unique(actual[sharp])) < _COARSE_SAMPLES:
        return None
    # Cancellation can leave so few digits too, but not in values whose budget is tighter still.
    if 3 * len(np.unique(actual[2 * expected.threshold < _SHARP * size])) < _COARSE_SAMPLES:
        return None
    share = np.zeros(size.shape)
    share[sharp] = (
        np.abs(actual - expected.value)[sharp] / size[sharp] / expected.precision.data.roundoff
    )
    return Comparison(share) if share.max() > 1 else None


def _rms(size: Array, threshold: Array, per_step: bool) -> Array:
    """The root mean square of each step's values, leaving out the padding."""
    rows = size.reshape(len(size) if per_step else 1, -1)
    present = np.count_nonzero(threshold.reshape(rows.shape), axis=1)
    rms: Array = np.sqrt(np.einsum("ij,ij->i", rows, rows) / np.maximum(present, 1))
    return rms.reshape(-1, *[1] * (size.ndim - 1))
