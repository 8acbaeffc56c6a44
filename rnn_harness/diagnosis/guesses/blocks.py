"""Block limits: a kernel that handles only so many units, rows or steps."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...spec.cells.declaration import BLOCKS, INPUTS, UNITS, UNPROJECTED
from ...spec.findings import Finding
from ...spec.tensors import Array, Role, having
from ..hypothesis import Guess, Hypothesis, Revise, Symptom, block_sizes, of_tensors

_NOUNS = {INPUTS: "inputs", UNITS: "units", UNPROJECTED: "units", BLOCKS: "units"}


def block_guesses(symptom: Symptom) -> Iterator[Guess]:
    yield from _unwritten(symptom)
    if "lengths" in symptom.call.inputs and symptom.tensor.role is not Role.PARAMETER:
        yield from _lengths(symptom)


def _places(symptom: Symptom) -> Iterator[tuple[str, Array]]:
    """Yields what each axis of the tensor counts, and each element's place in that count."""
    tensor, layer = symptom.tensor, symptom.layer
    own = [_NOUNS.get(axis, "columns") for axis in tensor.slot.axes]
    leading = ["steps", "rows"] if tensor.per_step else ["rows"]
    if tensor.role is Role.PARAMETER:
        leading = []
    nouns, axes = leading + own, [None] * len(leading) + list(tensor.slot.axes)
    places = np.indices(tensor.shape, sparse=True)[-len(nouns) :]
    for noun, axis, place in zip(nouns, axes, places, strict=True):
        units = (UNITS if axis is UNITS else UNPROJECTED).size(layer, 0)
        yield noun, place % units if noun == "units" else place


def _unwritten(symptom: Symptom) -> Iterator[Guess]:
    """Past the block, the tensor is blank: one value throughout, or nothing finite."""
    actual = symptom.actual
    if not actual.any() or np.isnan(actual).all():  # not even one block was written
        return
    for noun, place in _places(symptom):
        for size in block_sizes(int(place.max()) + 1):
            beyond = np.broadcast_to(place >= size, actual.shape)
            rest = actual[beyond]
            constant = rest.size > 2 and (rest == rest[0]).all()
            blank = constant or not rest.any() or not np.isfinite(rest).any()
            if blank and symptom.wrong[beyond].any():
                mistake = Finding("one-block", noun, size=size)
                for apply in _ways_to_stop(symptom, noun, size, beyond):
                    yield Guess(mistake, partial(_excusing, beyond, apply))
                break


def _excusing(beyond: Array, apply: Revise, hypothesis: Hypothesis) -> Hypothesis:
    return apply(hypothesis)._replace(unwritten=beyond)


def _ways_to_stop(symptom: Symptom, noun: str, size: int, beyond: Array) -> Iterator[Revise]:
    """Yields the ways in which the elements inside the block may have been computed."""
    name, layer = symptom.tensor.name, symptom.layer
    yield lambda call: call  # from the blanks
    if symptom.tensor.per_step:  # from values never stored: the reference ignores a kernel's NaN
        yield lambda call: call.with_tensors([name], lambda a: np.where(beyond, np.nan, a))
    if noun == "steps":
        yield lambda call: call.with_values({"lengths": np.minimum(call.lengths, size)})
    if noun == "units":
        matrices = {n: t for n, t in having(layer, Role.PARAMETER).items() if t.matrix}
        names = [n for n, t in matrices.items() if t.slot.fan_in in (UNITS, UNPROJECTED) or t.level]

        def within(hypothesis: Hypothesis, name: str) -> Array:
            axis = UNPROJECTED if matrices[name].slot.fan_in is UNPROJECTED else UNITS
            inside = np.arange(len(hypothesis.inputs[name])) % axis.size(layer, 0) < size
            return np.where(inside[:, None], hypothesis.inputs[name], 0)

        yield lambda call: call.with_values({n: within(call, n) for n in names})


def _lengths(symptom: Symptom) -> Iterator[Guess]:
    lengths, steps = symptom.call.lengths, symptom.layer.sequence_size
    rows = np.arange(len(lengths))
    first = int(np.nonzero(symptom.wrong)[symptom.tensor.row_axis].min())
    if symptom.tensor.backward or not first:
        return
    if lengths[0] < steps:  # or else they are simply ignored
        yield of_tensors(Finding("first-length"), ["lengths"], lambda n: np.full_like(n, n[0]))
    if short := np.flatnonzero(lengths[:first] < steps).tolist():
        # Full rows look the same either way, so the limit may lie before the first wrong one.
        limit = next((n for n in block_sizes(first + 1, 1) if n > short[-1]), first)
        mistake = Finding("lengths-ignored-from", row=limit)
        yield of_tensors(mistake, ["lengths"], lambda n: np.where(rows < limit, n, steps))
