"""Mistakes about where a state comes from: another call, layer or row, or the step itself."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...spec.cells.declaration import UNITS
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Array, Role, outputs_of
from ..hypothesis import Guess, Hypothesis, Symptom, alone_and_together, of_tensors

_MOST_UPDATES = 2048  # an update in place costs the reference a whole step for each unit


def state_guesses(symptom: Symptom, calls: Sequence[Hypothesis]) -> Iterator[Guess]:
    """In the backward pass, the states' gradients enter at the end and leave at the start."""
    hypothesis, backward = symptom.call, symptom.tensor.backward
    layer = hypothesis.layer
    way_in, way_out = (Role.FINAL, Role.INITIAL) if backward else (Role.INITIAL, Role.FINAL)
    sources = {way_in.stem(s, backward): way_out.stem(s, backward) for s in cell_of(layer).states}
    left = {id(each): _left_behind(each, list(sources.values())) for each in calls}
    for names in alone_and_together(sources):
        kept = {name: sources[name] for name in names}
        # To keep zeros is to ignore the state, which is a guess of its own.
        if not any(states[s].any() for states in left.values() if states for s in kept.values()):
            continue
        mistake = Finding("state-kept", " ".join(names), tensors=names, sources=[*kept.values()])
        for starts_empty in (False, True):
            yield Guess(mistake, partial(_kept, kept, left, starts_empty))
    row_axis = 1 if layer.num_layers * layer.directions > 1 else 0
    for names in alone_and_together([name for name in sources if name in hypothesis.inputs]):
        for entries in _other_entries(layer):
            mistake = Finding("others-state", " ".join(names), tensors=names, entries=entries)
            yield of_tensors(mistake, names, partial(np.take, indices=entries, axis=0))
        if layer.batch_size > 1:
            mistake = Finding("first-rows-state", " ".join(names), tensors=names)
            yield of_tensors(mistake, names, lambda state: state.take([0], row_axis) + 0 * state)
    cell = cell_of(layer)
    unit_by_unit = cell.states[0].axes == (UNITS,) and not layer.projection_size
    if not backward and cell.weights_from(UNITS) and unit_by_unit:
        yield from _in_place(symptom)


def _left_behind(hypothesis: Hypothesis, names: list[str]) -> dict[str, Array]:
    """Returns the states with which the latest call of the same shape ended."""
    shapes = {name: outputs_of(hypothesis.layer)[name].shape for name in names}
    for call in hypothesis.earlier():
        kinds = outputs_of(call.layer)
        if all(name in kinds and kinds[name].shape == shape for name, shape in shapes.items()):
            results = call.outputs
            if not shapes.keys() <= results.keys():
                results = call.free_running() | results
            return {name: results[name] for name in names}
    return {}


def _kept(
    sources: dict[str, str],
    left: dict[int, dict[str, Array]],
    starts_empty: bool,
    hypothesis: Hypothesis,
) -> Hypothesis:
    """Starts from the previous call's states. The first call takes the given ones, or zeros."""
    if states := left[id(hypothesis)]:
        kept = {name: states[source] for name, source in sources.items()}
        return hypothesis.with_values(kept)
    return hypothesis.with_tensors(sources, np.zeros_like) if starts_empty else hypothesis


def _other_entries(layer: Layer) -> list[tuple[int, ...]]:
    """Ways to miscount which entry of a stacked state belongs to each level and direction."""
    levels, sides = layer.num_layers, layer.directions
    level, side = np.divmod(np.arange(levels * sides), sides)
    ways = (
        0 * level,
        0 * level + levels * sides - 1,
        side,
        level,
        level + side,
        level * sides,
        level * sides + sides - 1,
        level * sides + (sides - 1 - side),
        side * levels + level,
        (levels - 1) * sides + side,
        (levels - 1 - level) * sides + side,
        np.maximum(level - 1, 0) * sides + side,
    )
    return sorted({tuple(way.tolist()) for way in ways} - {tuple(range(levels * sides))})


def _in_place(symptom: Symptom) -> Iterator[Guess]:
    """Updates in place. A long case is judged on one row's first steps, unless bidirectional."""
    hypothesis, tensor, units = symptom.call, symptom.tensor, symptom.layer.output_size
    layer, state, blocks = hypothesis.layer, hypothesis.layer.states[0], {1}
    row, length = int(hypothesis.lengths.argmax()), int(hypothesis.lengths.max())
    if tensor.per_step and not tensor.level:
        # The first block sees nothing new, so at a row's first step it is right.
        rows = np.flatnonzero(hypothesis.lengths)
        first = symptom.wrong[hypothesis.lengths[rows] - 1 if layer.reverse else 0, rows]
        first = first[:, : first.shape[1] // layer.directions]
        wrong = np.flatnonzero(first.any(axis=0)) % units
        if not len(wrong) or not wrong.min():
            return
        blocks |= {int(wrong.min())} & {2**power for power in range(1, 11)}
    for block in (block for block in sorted(blocks) if block < units):
        steps = _MOST_UPDATES * block // (units * layer.num_layers * layer.directions)
        mistake = Finding("in-place-blocks", state, size=block)
        mistake = mistake if block > 1 else Finding("in-place", state)
        if layer.sequence_size <= steps:
            yield Guess(mistake, partial(Hypothesis._replace, in_place=block))
        elif steps > 1 and tensor.per_step and not layer.bidirectional and length:
            yield Guess(mistake, partial(_first_steps_in_place, block, steps, row))


def _first_steps_in_place(block: int, steps: int, row: int, hypothesis: Hypothesis) -> Hypothesis:
    length = max(int(hypothesis.lengths[row]), 1)
    start = max(length - steps, 0) if hypothesis.layer.reverse else 0
    return hypothesis.cropped([row], slice(start, start + steps))._replace(in_place=block)
