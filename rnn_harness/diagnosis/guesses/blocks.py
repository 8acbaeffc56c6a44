"""Block limits: a kernel that handles only so many units, rows or steps."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...spec.cells.declaration import BLOCKS, INPUTS, UNITS, UNPROJECTED
from ...spec.findings import Finding
from ...spec.tensors import Array, Role, having
from ..hypothesis import Clue, Guess, Hypothesis, Retell, block_sizes, of_inputs

_NOUNS = {INPUTS: "inputs", UNITS: "units", UNPROJECTED: "units", BLOCKS: "units"}


def block_guesses(clue: Clue) -> Iterator[Guess]:
    yield from _unwritten(clue)
    if "lengths" in clue.hypothesis.inputs and clue.tensor.role is not Role.PARAMETER:
        yield from _lengths(clue)


def _places(clue: Clue) -> Iterator[tuple[str, Array]]:
    """What each axis of the tensor counts, and each element's place in that count."""
    tensor, layer = clue.tensor, clue.hypothesis.layer
    own = [_NOUNS.get(axis, "columns") for axis in tensor.slot.axes]
    leading = ["steps", "rows"] if tensor.per_step else ["rows"] * (tensor.role != Role.PARAMETER)
    nouns, axes = leading + own, [None] * len(leading) + list(tensor.slot.axes)
    places = np.indices(tensor.shape, sparse=True)[-len(nouns) :]
    for noun, axis, place in zip(nouns, axes, places, strict=True):
        units = (UNITS if axis is UNITS else UNPROJECTED).size(layer, 0)
        yield noun, place % units if noun == "units" else place


def _unwritten(clue: Clue) -> Iterator[Guess]:
    """Past the block, the tensor is blank: one value throughout, or nothing finite."""
    actual = clue.hypothesis.outputs[clue.tensor.name]
    for noun, place in _places(clue):
        for size in block_sizes(int(place.max()) + 1):
            beyond = np.broadcast_to(place >= size, actual.shape)
            rest = actual[beyond]
            blank = not rest.any() or not np.isfinite(rest).any()
            if (blank or (rest.size > 2 and (rest == rest[0]).all())) and clue.wrong[beyond].any():
                mistake = Finding("one-block", noun, size=size)
                for apply in _ways_to_stop(clue, noun, size, beyond):
                    yield Guess(mistake, partial(_excusing, beyond, apply))
                break


def _excusing(beyond: Array, apply: Retell, hypothesis: Hypothesis) -> Hypothesis:
    return apply(hypothesis)._replace(unwritten=beyond)


def _ways_to_stop(clue: Clue, noun: str, size: int, beyond: Array) -> Iterator[Retell]:
    """What the block's own elements were computed from."""
    name, layer = clue.tensor.name, clue.hypothesis.layer
    yield lambda hypothesis: hypothesis  # the blanks
    if clue.tensor.per_step:  # or values never stored: the reference ignores a kernel's own NaN
        yield lambda hypothesis: hypothesis.with_outputs(
            [name], lambda a: np.where(beyond, np.nan, a)
        )
    if noun == "steps":
        yield lambda s: s._replace(inputs=s.inputs | {"lengths": np.minimum(s.lengths, size)})
    if noun == "units":
        matrices = {n: t for n, t in having(layer, Role.PARAMETER).items() if t.matrix}
        names = [n for n, t in matrices.items() if t.slot.fan_in in (UNITS, UNPROJECTED) or t.level]

        def within(hypothesis: Hypothesis, name: str) -> Array:
            axis = UNPROJECTED if matrices[name].slot.fan_in is UNPROJECTED else UNITS
            inside = np.arange(len(hypothesis.inputs[name])) % axis.size(layer, 0) < size
            return np.where(inside[:, None], hypothesis.inputs[name], 0)

        yield lambda s: s._replace(inputs=s.inputs | {n: within(s, n) for n in names})


def _lengths(clue: Clue) -> Iterator[Guess]:
    lengths, steps = clue.hypothesis.lengths, clue.hypothesis.layer.sequence_size
    rows = np.arange(len(lengths))
    first = int(np.nonzero(clue.wrong)[clue.tensor.row_axis].min())
    if clue.tensor.backward or not first:
        return
    if lengths[0] < steps:  # or else they are simply ignored
        yield of_inputs(Finding("first-length"), ["lengths"], lambda n: np.full_like(n, n[0]))
    if short := np.flatnonzero(lengths[:first] < steps).tolist():
        # Full rows look the same either way, so the limit may lie before the first wrong one.
        limit = next((n for n in block_sizes(first + 1, 1) if n > short[-1]), first)
        mistake = Finding("lengths-ignored-from", row=limit)
        yield of_inputs(mistake, ["lengths"], lambda n: np.where(rows < limit, n, steps))
