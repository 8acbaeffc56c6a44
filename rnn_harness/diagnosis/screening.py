"""Rules a hypothesis out at little cost: on a few steps of one row, or by its values alone."""

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from ..reference.budget.number import Number
from ..reference.stepwise.int8 import range_of_x
from ..reference.stepwise.network import free_running
from ..spec.layer import Layer
from ..spec.tensors import Array, Role, Tensor
from .hypothesis import Hypothesis, Symptom, rms
from .overrides import overridden_equations
from .shared_sums import Overrides, shared_sums
from .windows import FEW_STEPS, SENSITIVE_DATA, Spot, windows, with_unknown_states

Expect = Callable[[Hypothesis, Tensor], tuple[Number, Array]]  # as Evidence.expected
_FIRST_STEPS = 3
_STEPS_OF_A_WINDOW, _GATES_IN_A_STEP = 64, 4096  # the values of so many cost as much as a window
_MANY_ELEMENTS = 512  # in a step: with fewer, one row costs about as much as all
_COPIES = 4  # of a cut row. Two may differ in just the way that the recurrence forgets soonest
_MARGIN = 8  # times the difference that the unknown state makes
_CLEAR = 0.1  # an error stands out if that doubt is at most this share of it
_SAMPLING = 1.1  # a part's budget comes from other samples than the whole's
_PARTS = 8  # a sample is at most one of so many
_GROSS = 0.02  # of the values: more than a rounding moves them
_GROWTH = 100  # of the values, on their way to an overflow
# What the right guess's values may leave of the error: a share of it, and so many budgets.
_MOST_LEFT, _MOST_BUDGETS = 0.75, 4


class _Seen(NamedTuple):
    """What a window shows."""

    wrong: bool
    grows: bool  # its expected values dwarf the kernel's
    certain: set[Spot]  # where the unknown state matters less than the budget
    clear: set[Spot]  # and where far less than the error


class Screen:
    """Tests of hypotheses about one symptom. Their margins spare any that fits the whole call."""

    def __init__(self, symptom: Symptom, expect: Expect) -> None:
        self.symptom, self.tensor, self.expect = symptom, symptom.tensor, expect
        self._sampled: Number | None = None  # as declared, for `widens_too_little`
        self._sums: dict[Overrides, Array] = {}  # the wrong elements, where only a sum is changed

    @cached_property
    def _spots(self) -> list[Spot]:
        """Where the first wrong element lies, and the worst."""
        if self.tensor.role is Role.PARAMETER:
            return [Spot(int(self.symptom.call.lengths.argmax()), 0)]
        shape = -1, self.symptom.layer.batch_size, math.prod(self.tensor.row_shape)
        shares = self.symptom.share.reshape(shape).max(axis=-1)
        places = (divmod(int(each.argmax()), shape[1]) for each in (shares > 1, shares))
        return [Spot(row, at) for at, row in places]

    @cached_property
    def _usual(self) -> float:
        return float(np.nanmax(np.abs(self.symptom.expected)))

    @cached_property
    def _stray(self) -> bool:
        """Whether some elements are not finite, though the others show no sign of an overflow."""
        sizes = np.abs(self.symptom.actual)
        finite = np.isfinite(sizes)
        return not finite.all() and not sizes.max(initial=0, where=finite) > _GROWTH * self._usual

    @cached_property
    def _huge(self) -> float:
        """Far beyond the kernel's values and the declared ones; not finite unless they all are."""
        largest = np.maximum(np.abs(self.symptom.actual), np.abs(self.symptom.expected)).max()
        return _GROWTH * max(float(largest), 1)

    @property
    def needs_a_witness(self) -> bool:
        """Whether the symptom has no cheap window, so that another call or tensor is of use."""
        if self.tensor.role is Role.PARAMETER:
            return not _is_short(self.symptom.layer, self.symptom.layer.batch_size)
        return self.symptom.call.data not in SENSITIVE_DATA and not self.symptom.layer.int8

    def fails_at_the_start(self, hypothesis: Hypothesis, tensor: Tensor) -> bool:
        """Judges the first window of any call, and of any tensor that has rows."""
        row = min(self._spots[0].row, hypothesis.layer.batch_size - 1)
        steps = hypothesis.layer.sequence_size
        if _is_tangled(hypothesis.layer) and steps <= 2 * _STEPS_OF_A_WINDOW:  # the row shows more
            return self._judge(hypothesis, tensor, row, slice(0, steps)).wrong
        window = next(windows(hypothesis, tensor, row, []), None)
        return window is not None and self._judge(hypothesis, tensor, *window).wrong

    def share_a_pass(self, tries: Iterable[Overrides]) -> None:
        """Works out ahead, and together, what these overrides make of a weight gradient."""
        if new := [each for each in tries if each not in self._sums]:
            found = shared_sums(self.symptom.call, self.tensor, [(), *new])
            self._sums |= {each: self._wrong_ones(values) for each, values in found.items()}

    def rejects_values(self, hypothesis: Hypothesis) -> bool:
        """Judges ever more of the symptom's call, until the wrong places are beyond doubt."""
        layer, tensor = hypothesis.layer, self.tensor
        if tensor.role is Role.PARAMETER:
            return self._leaves_the_error(hypothesis)
        # Only for a gradient: a forward run without restarts may be chaotic.
        values_first = tensor.backward and (_is_short(layer, 1) or not self._telling)
        if values_first and self._leaves_the_error(hypothesis):
            return True
        last = layer.sequence_size - 1 if tensor.per_step else math.inf
        spots = [Spot(min(r, layer.batch_size - 1), int(min(at, last))) for r, at in self._spots]
        row_first = self._too_slight_for_windows
        if row_first and (
            self._moves_away(hypothesis) or self.fails_in_a_row(hypothesis, spots[-1].row)
        ):
            return True
        in_doubt, explodes = set(spots), cache(partial(self._explodes, hypothesis))
        for row, window in windows(hypothesis, tensor, spots[0].row, spots):
            if self._stray and self._leaves_a_nan(hypothesis, row, window):
                return True
            seen = self._judge(hypothesis, tensor, row, window)
            if seen.wrong or (seen.grows and explodes(row)):
                return True
            if not (in_doubt := in_doubt - seen.certain):
                return False
            if _is_wide(layer) and not self._telling:  # only the whole row shows this error
                break
        if tensor.backward and not values_first and self._leaves_the_error(hypothesis):
            return True
        return not row_first and self.fails_in_a_row(hypothesis, spots[-1].row)

    def rejects_budget(self, hypothesis: Hypothesis) -> bool:
        """For looser declarations, which need be judged only where the error is worst."""
        if self.tensor.role is Role.PARAMETER:
            return self.widens_too_little(hypothesis)
        if self._telling:
            return self._judge(hypothesis, self.tensor, *self._telling).wrong
        row = self._spots[-1].row
        if _is_wide(hypothesis.layer) and hypothesis.layer.batch_size >= _PARTS:
            return self.fails_in_a_row(hypothesis, row)  # a sample would be a whole row too
        return self.widens_too_little(hypothesis) or self.fails_in_a_row(hypothesis, row)

    @cached_property
    def _telling(self) -> tuple[int, slice] | None:
        """The narrowest window in which the worst error stands out, with its row."""
        call, worst = self.symptom.call, self._spots[-1]
        for row, window in windows(call, self.tensor, worst.row, [worst]):
            around = window.start <= worst.at < window.stop or not self.tensor.per_step
            if around and worst in self._judge(call, self.tensor, row, window).clear:
                return row, window
        return None

    @cached_property
    def _too_slight_for_windows(self) -> bool:
        """Whether windows would miss most guesses, and a whole row is worth judging instead."""
        blind = _is_tangled(self.symptom.layer) and not (self.tensor.backward or self._telling)
        return blind and self._most_moved < 1

    def fails_in_a_row(self, hypothesis: Hypothesis, row: int) -> bool:
        whole = slice(0, hypothesis.layer.sequence_size)
        return _is_wide(hypothesis.layer) and self._judge(hypothesis, self.tensor, row, whole).wrong

    def _leaves_a_nan(self, hypothesis: Hypothesis, row: int, window: slice) -> bool:
        """Whether ordinary values meet a NaN. No budget excuses that, and a NaN makes one slow."""
        if not self.tensor.per_step or self.tensor.trace:  # whose padding may hold anything
            return False
        part = hypothesis.cropped([row], window)
        if not (
            np.isnan(part.outputs[self.tensor.name]).any() and _has_finite_inputs(hypothesis, row)
        ):
            return False
        return bool(np.abs(_values(part, self.tensor, 0)).max() <= _GROWTH * self._usual)

    def _explodes(self, hypothesis: Hypothesis, row: int) -> bool:
        """Whether the row's values dwarf the kernel's. Their budgets would excuse anything."""
        values = _values(hypothesis, self.tensor, row)
        return not np.abs(values).max() <= self._huge and _has_finite_inputs(hypothesis, row)

    def fails_when_quantised(self, hypothesis: Hypothesis) -> bool:
        """Judges the first steps of all rows, since those share a quantiser's range.

        That of x spans all steps. So two more steps are given its ends, and are not judged.
        """
        layer, lengths, x = hypothesis.layer, hypothesis.lengths, hypothesis.inputs["x"]
        if not self.tensor.per_step or self.tensor.level or layer.reverse:
            return False
        if lengths.max() <= FEW_STEPS:
            return False
        quantiser = overridden_equations(hypothesis)[0].quantiser
        assert quantiser
        span = range_of_x(quantiser, x, lengths)
        part = hypothesis.cropped(list(range(layer.batch_size)), slice(0, _FIRST_STEPS + 2))
        part.inputs["x"][_FIRST_STEPS:, lengths.argmax(), 0] = span.low.min(), span.high.max()
        expected, actual = self.expect(part, self.tensor)
        errors = np.nan_to_num(np.abs(actual - expected.value), nan=np.inf if self._stray else 0)
        wrong = (errors > _SAMPLING * expected.threshold) & np.isfinite(expected.value)
        return bool(wrong[:_FIRST_STEPS, :, : actual.shape[-1] // layer.directions].any())

    def widens_too_little(self, hypothesis: Hypothesis) -> bool:
        """Measures on the start of one row how far looser declarations widen any budget.

        It allows for roundings that add up over all the other steps and rows.
        """
        call, layer = self.symptom.call, self.symptom.layer
        whole, rows = layer.sequence_size, layer.batch_size
        steps = min(whole, max(FEW_STEPS, whole * rows // _PARTS))
        flushes = hypothesis.layer.flush_subnormals != layer.flush_subnormals  # perhaps elsewhere
        if flushes or 4 * steps > whole * rows or call.lengths.max() < steps:
            return False
        row = int(call.lengths.argmax())
        if self._sampled is None:
            self._sampled = self.expect(call.cropped([row], slice(0, steps)), self.tensor)[0]
        wider = self.expect(hypothesis.cropped([row], slice(0, steps)), self.tensor)[0]
        factor = np.fmax.reduce(wider.threshold / self._sampled.threshold, axis=None)
        more = whole / steps * math.sqrt(rows if self.tensor.role is Role.PARAMETER else 1)
        return bool(self.symptom.share.max() > 2 * more * factor)

    def _judge(self, hypothesis: Hypothesis, tensor: Tensor, row: int, window: slice) -> _Seen:
        layer, turned = hypothesis.layer, hypothesis.reversed_sweeps
        # Which ends cut the row. The first step of padding counts: a chunk's edge may lie there.
        early = window.start > 0
        late = window.stop < min(hypothesis.lengths[row] + 1, layer.sequence_size)
        starts_cut, ends_cut = np.where(turned, late, early), np.where(turned, early, late)
        if hypothesis.chunks:
            starts_cut |= early or late
        copies = _COPIES if early or late else 1
        part = with_unknown_states(hypothesis.cropped([row] * copies, window), starts_cut, ends_cut)
        expected, actual = self.expect(part, tensor)
        shape = (len(actual) if tensor.per_step else len(turned), copies, -1)
        value, actual = expected.value.reshape(shape), actual.reshape(shape)[:, 0]
        budget = _SAMPLING * expected.threshold.reshape(shape).max(axis=1)
        doubt = _MARGIN * np.abs(value - value[:, :1]).max(axis=1)
        sides = layer.directions if tensor.per_step and tensor.role is not Role.SEQUENCE else 1
        by_side = doubt.reshape(len(doubt), sides if len(tensor.slot.axes) == 1 else 1, -1)
        by_side[:] = by_side.max(axis=-1, keepdims=True)
        error = np.abs(actual - value[:, 0])
        if self._stray and _has_finite_inputs(hypothesis, row):
            error[np.isnan(actual) & np.isfinite(value[:, 0])] = np.inf
        first, own = window.start, np.ones(len(error), bool)
        if not tensor.per_step:  # at a cut, the window's last state is not the row's
            first, own = 0, ~(starts_cut if tensor.backward else ends_cut)
        certain, clear = (
            {Spot(row, first + int(at)) for at in np.flatnonzero(own & (doubt.max(axis=1) <= most))}
            for most in (budget.mean(axis=1), _CLEAR * error.max(axis=1))
        )
        grows = np.isfinite(self._huge) and not np.abs(value).max() <= self._huge
        return _Seen(bool((error > budget + doubt)[own].any()), bool(grows), certain, clear)

    def _moves_away(self, hypothesis: Hypothesis) -> bool:
        """Whether the guess moves a row's first values far more than the kernel moved any.

        Chaos cannot excuse that: it would not have brought the kernel back to the declared ones.
        """
        if hypothesis.layer.batch_size != self.symptom.layer.batch_size:  # its rows are others
            return False
        size, declared = self._start
        return not rms(self._error_at_the_start(hypothesis) - declared) <= size * self._most_moved

    @cached_property
    def _most_moved(self) -> float:
        """As a share of the values. It is a limit only if it is below 1."""
        if self.tensor.trace or not self.tensor.per_step:
            return math.inf
        row = self._spots[-1].row
        errors = self.symptom.actual[:, [row]] - _values(self.symptom.call, self.tensor, row)
        moved = np.divide(np.max([rms(step) for step in errors]), self._start[0])
        return float(_MARGIN * moved + _GROSS)

    @cached_property
    def _start(self) -> tuple[float, Array]:
        size = rms(self.symptom.actual[:FEW_STEPS, self._spots[-1].row])
        return size, self._error_at_the_start(self.symptom.call)

    def _error_at_the_start(self, hypothesis: Hypothesis) -> Array:
        steps = min(FEW_STEPS, hypothesis.layer.sequence_size)
        part = hypothesis.cropped([self._spots[-1].row], slice(0, steps))
        return np.asarray(part.outputs[self.tensor.name] - _values(part, self.tensor, 0))

    def _leaves_the_error(self, hypothesis: Hypothesis) -> bool:
        """Compares the wrong elements with values that have no budget, and so cost far less."""
        values = self._values(hypothesis)
        actual = self._wrong_ones(hypothesis.outputs[self.tensor.name])
        if not np.isfinite(actual).all():
            return self._stray and bool(np.isfinite(values).all())
        return rms(actual - values) > self._most_left

    @cached_property
    def _most_left(self) -> float:
        number, actual = self.expect(self.symptom.call, self.tensor)
        expected, budget, actual = map(self._wrong_ones, (number.value, number.threshold, actual))
        growth = np.maximum(1, np.divide(rms(actual), rms(expected)))  # budgets follow the values
        most = np.fmin(_MOST_LEFT * rms(actual - expected), _MOST_BUDGETS * growth * rms(budget))
        drift = rms(self._values(self.symptom.call) - expected)  # for want of restarts
        return float(most + _MARGIN * drift)

    def _wrong_ones(self, array: Array) -> Array:
        """The elements that are wrong in the symptom; of the worst row, if the tensor has rows."""
        wrong = self.symptom.wrong
        if self.tensor.role is not Role.PARAMETER:
            axis, row = self.tensor.row_axis, self._spots[-1].row
            wrong, array = (a.take(min(row, a.shape[axis] - 1), axis) for a in (wrong, array))
        return array[wrong]

    def _values(self, hypothesis: Hypothesis) -> Array:
        if hypothesis.overrides in self._sums and hypothesis.overrides_only(self.symptom.call):
            return self._sums[hypothesis.overrides]
        return self._wrong_ones(_values(hypothesis, self.tensor, self._spots[-1].row))


def _values(hypothesis: Hypothesis, tensor: Tensor, row: int) -> Array:
    """The tensor in float64, with no budget; only the row, if it has rows."""
    if tensor.role is not Role.PARAMETER:
        whole = slice(0, hypothesis.layer.sequence_size)
        hypothesis = hypothesis.cropped([row], whole).as_far_as(tensor)
    equations, overrides = overridden_equations(hypothesis)
    return free_running(equations, hypothesis.inputs, overrides)[tensor.name]


def _is_wide(layer: Layer) -> bool:
    return (layer.batch_size - 2) * layer.gate_width > _MANY_ELEMENTS


def _is_tangled(layer: Layer) -> bool:
    """Whether unknown states reach every step of a window, and one row costs far less than all."""
    return layer.bidirectional and layer.num_layers > 1 and _is_wide(layer)


def _is_short(layer: Layer, rows: int) -> bool:
    gates = rows * layer.gate_width / _GATES_IN_A_STEP
    return layer.sequence_size * (1 + gates) <= _STEPS_OF_A_WINDOW + 1


def _has_finite_inputs(hypothesis: Hypothesis, row: int) -> bool:
    """If not, a NaN may rightly reach a window from outside."""
    steps = min(max(int(hypothesis.lengths[row]), 1), hypothesis.layer.sequence_size)
    inputs = hypothesis._replace(outputs={}).cropped([row], slice(0, steps)).inputs
    return all(np.isfinite(array).all() for array in inputs.values())
