"""Ranks proposals by how much of the error they explain, in a few steps of a few rows.

This needs no budget, and need not be exact: whatever it lets through is then judged in full.
Screening would not do: it gives each of hundreds of proposals a budget, and ranks none of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...reference.tape.tape import Misfit
from ...spec.layer import cell_of
from ...spec.tensors import Array, Role, having
from ..hypothesis import Hypothesis, Symptom
from ..shared_sums import Overrides, shared_sums
from .step_graph import Proposal

_ROWS, _WATCHED_STEPS = 4, 2
_MARGIN = 6  # steps, in which the error of a guessed state fades
_MOST_LEFT = 0.5  # of the RMS error
# A proposal is as good as the best if it leaves at most twice as much, and this share besides.
_TIE = 0.05
# Work is counted in steps of a tiny layer.
_MOST_WORK, _WORK_OF_A_TAPE, _PRODUCTS_IN_A_STEP = 40_000, 16, 200_000


class _Sample(NamedTuple):
    rows: list[int]
    window: slice  # the steps to run
    watched: slice  # and those to compare


def shortlist(symptom: Symptom, proposals: Sequence[Proposal]) -> list[Proposal]:
    """Returns the best proposals in their given order, or none if trying all takes too long."""
    sample, name = _sample(symptom), symptom.tensor.name
    if not sample or len(proposals) * _work(symptom.call, sample) > _MOST_WORK:
        return []
    rows = symptom.call.cropped(sample.rows, slice(0, symptom.layer.sequence_size))
    rows = rows.as_far_as(symptom.tensor)
    shared = shared_sums(rows, symptom.tensor, [(), *(each.overrides for each in proposals)])

    def values(part: Hypothesis, overrides: Overrides = ()) -> Array:
        return shared[overrides] if overrides in shared else part.free_running(overrides)[name]

    error = (rows.outputs[name] - values(rows))[sample.watched]
    if not (finite := np.isfinite(error)).any():
        return []
    window = _window_of(rows, sample.window)
    declared, watched = values(window), sample.watched
    if symptom.tensor.per_step:
        watched = slice(watched.start - sample.window.start, watched.stop - sample.window.start)

    def left_by(overrides: Overrides) -> float:
        try:
            effect = (values(window, overrides) - declared)[watched]
        except Misfit:
            return np.inf
        return float(np.linalg.norm((error - effect)[finite]) / np.linalg.norm(error[finite]))

    left = [left_by(each.overrides) for each in proposals]
    most = min(_MOST_LEFT, 2 * np.fmin.reduce([1, *left]) + _TIE)
    return [each for each, share in zip(proposals, left, strict=True) if share <= most]


def _sample(symptom: Symptom) -> _Sample | None:
    """Returns None if the error spares most rows, which no slip in the equations does."""
    hypothesis, tensor, layer = symptom.call, symptom.tensor, symptom.layer
    whole = slice(0, layer.sequence_size)
    if tensor.role is Role.PARAMETER:
        return _Sample(list(range(layer.batch_size)), whole, slice(None))
    by_row = np.moveaxis(symptom.wrong, tensor.row_axis, 0)
    length = min(int(hypothesis.lengths.max()), layer.sequence_size)
    longest = np.flatnonzero(hypothesis.lengths >= length).tolist()
    rows = [row for row in longest if by_row[row].any()]
    if 2 * len(rows) <= len(longest):
        return None
    if not tensor.per_step:
        return _Sample(rows[:_ROWS], whole, slice(None))
    steps = np.nonzero(by_row[rows][:, :length])[1]
    if not steps.size:
        return None
    downwards = layer.reverse != tensor.backward
    start = max(int(steps.max()) + 1 - _WATCHED_STEPS, 0) if downwards else int(steps.min())
    watched = slice(start, min(start + _WATCHED_STEPS, length))
    # One step more on each side, for slips that read another step's value.
    ahead = _MARGIN if layer.bidirectional else 1
    below, above = (ahead, _MARGIN) if downwards else (_MARGIN, ahead)
    window = slice(max(watched.start - below, 0), min(watched.stop + above, length))
    return _Sample(rows[:_ROWS], window, watched)


def _work(hypothesis: Hypothesis, sample: _Sample) -> float:
    layer, steps = hypothesis.layer, sample.window.stop - sample.window.start
    weights = sum(np.prod(each.shape) for each in having(layer, Role.PARAMETER).values())
    sweeps = layer.num_layers * layer.directions
    products = weights * (steps * len(sample.rows) + _WORK_OF_A_TAPE)
    return float(sweeps * (_WORK_OF_A_TAPE + steps) + products / _PRODUCTS_IN_A_STEP)


def _window_of(hypothesis: Hypothesis, window: slice) -> Hypothesis:
    """Crops to the window, and starts it from the states that the declared layer has there."""
    layer, rows = hypothesis.layer, list(range(hypothesis.layer.batch_size))
    part, turned = hypothesis.cropped(rows, window), hypothesis.reversed_sweeps
    outside = slice(0, window.start), slice(window.stop, layer.sequence_size)
    for steps, sweeps in zip(outside, (~turned, turned), strict=True):
        if steps.start < steps.stop and sweeps.any():
            # A row that is empty only in these steps has to hand its state on.
            lead_in = hypothesis.cropped(rows, steps).with_layer(phase="fwd", empty_rows="keep")
            found = lead_in.free_running()
            for slot in cell_of(layer).states:
                name, final = Role.INITIAL.stem(slot), found[Role.FINAL.stem(slot)]
                mask: Array = sweeps.reshape(-1, *[1] * (final.ndim - 1))
                part.inputs[name] = np.where(mask, final, part.inputs.get(name, 0))
    return part
