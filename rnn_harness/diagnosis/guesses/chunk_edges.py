"""Mistakes at the edges between chunks of time: a state lost or narrowed, or its gradient cut.

The chunk's size comes from the first wrong step. If the outputs hide that, likely sizes are tried.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ...data.datasets import to_data_type
from ...data.packing import valid_steps
from ...spec.findings import Finding, Kind
from ...spec.layer import cell_of
from ...spec.tensors import Array, Role
from ..hypothesis import Damage, Edges, Guess, Hypothesis, Symptom, alone_and_together, periods

# bfloat16 first, since half can hold most of its values too.
NARROWER: dict[str, tuple[Damage, ...]] = {
    "float": ("bfloat16", "half"),
    "half": ("bfloat16",),
    "bfloat16": (),
}
_CLEAR_SHARE = 2  # a smaller failure could hide in the doubt about which way a state is rounded
_GROSS_ERROR = 0.05  # no rounding does that
_LEAP = 1000  # between the errors of two steps in a row
_MOST_BLIND_STEPS = 64  # beyond this, only the commonest forms are tried without an onset

Marker = Callable[[Hypothesis], Array]  # marks the steps that an edge follows: (S, B, directions)
Clocks = tuple[str, str]  # what the forward and the reverse direction count their steps from

_CLOCKS = (  # the commonest first
    ("start", "start"),
    ("start", "end"),
    ("start", "length"),
    ("start", "second"),
    ("second", "second"),
    ("second", "start"),
    ("end", "start"),
    ("length", "start"),
)
_COMMON_CLOCKS = _CLOCKS[:3]


class _Onset(NamedTuple):
    """The first wrong step of a row, in the order of computation."""

    row: int
    direction: int
    steps: Array  # of the row up to that one, in the same order


def edge_guesses(symptom: Symptom) -> Iterator[Guess]:
    hypothesis, tensor = symptom.call, symptom.tensor
    if not _steps_may_be_wrong(symptom):
        return
    groups = alone_and_together(hypothesis.layer.states)
    if not _onset(symptom) and hypothesis.layer.sequence_size > _MOST_BLIND_STEPS:
        groups = groups[-1:]
    markers = {shown: list(_markers(symptom, shown)) for shown in (False, True)}
    for states in groups:
        damages: list[tuple[Kind, Damage, bool]] = [("gradient-cut", "no-gradient", False)]
        if not tensor.backward:
            damages = [("state-lost", "zero", False)]
            if any(f"{state}0" in hypothesis.inputs for state in states):
                damages.append(("state-restarts", "initial", False))
            for narrow, shown in _narrowings(symptom, states):
                if not _all_narrow(symptom, narrow):
                    damages.append(("state-narrowed", narrow, shown))
        for kind, damage, shown in damages:
            for size, marker in markers[shown]:
                if shown and _shows_wide_values(symptom, states, damage, marker):
                    continue
                mistake = Finding(kind, " ".join(states), tensors=states, type=damage, sizes=[size])
                yield Guess(mistake, partial(_with_edges, marker, states, damage, shown))


def narrow_state_guesses(symptom: Symptom) -> Iterator[Guess]:
    """A state that is narrowed at every step, which is an edge after each."""
    if symptom.tensor.backward or not _steps_may_be_wrong(symptom):
        return
    always = partial(_marks, 1, _CLOCKS[0], 0)
    for states in alone_and_together(symptom.layer.states):
        for damage, shown in _narrowings(symptom, states):
            if shown and _shows_wide_values(symptom, states, damage, always):
                continue
            mistake = Finding("state-narrow", " ".join(states), tensors=states, type=damage)
            yield Guess(mistake, partial(_with_edges, always, states, damage, shown))


def _steps_may_be_wrong(symptom: Symptom) -> bool:
    """Returns False if a tensor that shows every step has passed."""
    cell, tensor = cell_of(symptom.layer), symptom.tensor
    witness = Role.SEQUENCE.stem(cell.sequences[0], True) if tensor.backward else cell.output.stem
    return tensor.per_step or witness not in symptom.call.outputs


def _narrowings(symptom: Symptom, states: tuple[str, ...]) -> Iterator[tuple[Damage, bool]]:
    """Yields each narrower type, and whether the kernel returns the states after narrowing them."""
    if symptom.share.max() > _CLEAR_SHARE and symptom.error < _GROSS_ERROR:
        returned = not symptom.tensor.per_step or not symptom.call.outputs.keys().isdisjoint(states)
        shown = (False, True) if returned else (False,)
        yield from product(NARROWER[symptom.layer.data_type], shown)


def _all_narrow(symptom: Symptom, data_type: str) -> bool:
    """Whether the tensor shows that every step is narrow, though some may stay within budget."""
    actual = symptom.actual
    return symptom.tensor.per_step and np.array_equal(actual, to_data_type(actual, data_type))


def _shows_wide_values(
    symptom: Symptom, states: tuple[str, ...], data_type: str, marker: Marker
) -> bool:
    """Whether the tensor is one of these states, and is not narrow before the edges."""
    if not (symptom.tensor.per_step and symptom.tensor.slot.stem in states):
        return False
    valid = valid_steps(symptom.call.lengths, len(symptom.actual))
    marks = marker(symptom.call) & valid[..., None]
    values = np.stack(np.split(symptom.actual, symptom.layer.directions, -1), 2)[marks]
    return not np.array_equal(values, to_data_type(values, data_type), equal_nan=True)


def _onset(symptom: Symptom) -> _Onset | None:
    """Returns the earliest onset. There is none if the tensor mixes the directions or hides the
    steps, or if the first edge may lie in the padding."""
    layer, tensor = symptom.layer, symptom.tensor
    if not tensor.per_step or (layer.bidirectional and (tensor.backward or tensor.level)):
        return None
    onsets = []
    sides = symptom.wrong.reshape(*symptom.wrong.shape[:2], layer.directions, -1).max(axis=-1)
    for row, direction in np.argwhere(sides.any(axis=0)).tolist():
        steps = np.arange(symptom.call.lengths[row])
        steps = steps[::-1] if (layer.reverse or direction > 0) != tensor.backward else steps
        for turn in np.flatnonzero(sides[steps, row, direction])[:1]:
            onsets.append(_Onset(row, direction, steps[: turn + 1]))
    at_once = [onset for onset in onsets if len(onset.steps) == 1 and not tensor.backward]
    if at_once and all(_after_padding(symptom.call, onset) for onset in at_once):
        return None
    return min(onsets, key=lambda onset: len(onset.steps), default=_Onset(0, 0, np.arange(0)))


def _after_padding(hypothesis: Hypothesis, onset: _Onset) -> bool:
    turned = hypothesis.layer.reverse or onset.direction > 0
    return turned and bool(hypothesis.lengths[onset.row] < hypothesis.layer.sequence_size)


def steps_before_failure(symptom: Symptom) -> int | None:
    """How many steps every row gets right, where that can be told."""
    onset = _onset(symptom)
    return max(len(onset.steps) - 1, 0) if onset else None


def _markers(symptom: Symptom, shown: bool) -> Iterator[tuple[int, Marker]]:
    """Yields each period and clock whose first edge lies where the failure begins."""
    hypothesis, onset, seen = symptom.call, _onset(symptom), set()
    steps, backward = hypothesis.layer.sequence_size, symptom.tensor.backward
    sizes, all_clocks = periods(steps), _CLOCKS if onset else _COMMON_CLOCKS
    if onset:
        # The steps that an edge may follow: only the last of them has one.
        leading = onset.steps[1:] if backward else onset.steps[: None if shown else -1]
        if not len(leading):
            return
    for clocks in all_clocks:
        if onset:
            count = _counts(clocks, hypothesis)[leading, onset.row, onset.direction]
            any_size = range(len(count), abs(count[-1]) + 1) if count[-1] else periods(steps)
            sizes = [n for n in any_size if n > 1 and not count[-1] % n and (count[:-1] % n).all()]
            if backward and steps > _MOST_BLIND_STEPS:
                sizes = [n for n in sizes if _errors_follow_edges(symptom, onset, clocks, n)]
        for size, reach in product(sizes, (0,) if backward else (0, 1, steps)):
            marker = partial(_marks, size, clocks, reach)
            if (marks := (size, marker(hypothesis).tobytes())) not in seen:
                seen.add(marks)
                yield size, marker


def _errors_follow_edges(symptom: Symptom, onset: _Onset, clocks: Clocks, size: int) -> bool:
    """Whether the row's gradient is wrong after most edges, and its error leaps nowhere else."""
    order = np.arange(symptom.call.lengths[onset.row])[:: 1 if symptom.layer.reverse else -1]
    shares = symptom.share[order, onset.row].reshape(len(order), -1).max(axis=1)
    edges = _counts(clocks, symptom.call)[order[1:], onset.row, onset.direction] % size == 0
    leaps = shares[1:] > _LEAP * np.maximum(shares[:-1], 1)
    return bool(edges[leaps].all() and np.mean(shares[1:][edges] > 1) > 0.5)


def _marks(size: int, clocks: Clocks, reach: int, hypothesis: Hypothesis) -> Array:
    """Marks the edges. A reversed row also meets those in the `reach` steps of padding after it."""
    layer, marked = hypothesis.layer, _counts(clocks, hypothesis) % size == 0
    past = (np.arange(layer.sequence_size)[:, None] - hypothesis.lengths)[..., None]
    turned = np.arange(layer.directions) + layer.reverse > 0
    met = (marked & (past >= 0) & (past < reach)).any(axis=0) & turned
    return np.asarray(np.where(past < 0, marked, met & (past == 0)))


def _counts(clocks: Clocks, hypothesis: Hypothesis) -> Array:
    """Returns what each direction's clock reads as it leaves a step: (S, B, directions)."""
    layer = hypothesis.layer
    origins: dict[str, Array | int] = {
        "start": 0,
        "second": 1,
        "end": layer.sequence_size,
        "length": hypothesis.lengths,
    }
    time = np.arange(layer.sequence_size)[:, None] + np.zeros(layer.batch_size, int)
    both = [time + 1 - origins[clocks[0]], time - origins[clocks[1]]]
    return np.stack(both if layer.bidirectional else [both[layer.reverse]], axis=-1)


def _with_edges(
    marker: Marker, states: tuple[str, ...], damage: Damage, shown: bool, hypothesis: Hypothesis
) -> Hypothesis:
    return hypothesis._replace(edges=Edges(marker(hypothesis), states, damage, shown))
