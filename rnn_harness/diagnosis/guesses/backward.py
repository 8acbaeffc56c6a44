"""Mistakes in the backward pass and the weight gradients, after a correct forward pass."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from ...data.conventions import reorder
from ...reference.budget.activations import hard_sigmoid
from ...reference.tape.gradients import through
from ...reference.tape.overrides import Position, Rule, Saved, Summed, Way, altered
from ...reference.tape.tracing import Traced, function_of
from ...spec.case import Case
from ...spec.cells.declaration import BLOCKS, UNITS
from ...spec.findings import Finding, Kind
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.tensors import Array, Role, Tensor, having
from ..hypothesis import (
    Change,
    Guess,
    Hypothesis,
    block_sizes,
    blocks_transposed,
    has_square_blocks,
    of_tape,
    of_tensors,
)
from .clips import backward_clip_guesses
from .options import SLOPE, origin_of, other_values, spell_number
from .peepholes import backward_peephole_guesses


def backward_guesses(layer: Layer, names: Collection[str], tensor: Tensor) -> Iterator[Guess]:
    finals = [name for name in having(layer, Role.FINAL, backward=True) if name in names]
    for name in finals:
        yield of_tensors(Finding("ignored", name), [name], np.zeros_like)
    if len(finals) > 1:
        mistake = Finding("all-ignored", " ".join(finals), tensors=finals)
        yield of_tensors(mistake, finals, np.zeros_like)
    for name in having(layer, Role.OUTPUT, backward=True) if layer.sequence_size > 1 else ():
        yield of_tensors(Finding("read-reversed", name), [name], lambda dy: dy[::-1])
    if tensor.role is Role.PARAMETER:
        yield from _stored_wrongly(layer, tensor)
    yield from _sent_back_wrongly(layer)
    yield from backward_clip_guesses(layer)
    yield from backward_peephole_guesses(layer, tensor)
    if tensor.role is Role.PARAMETER:
        yield from _summed_wrongly(layer, tensor)


def _sent_back_wrongly(layer: Layer) -> Iterator[Guess]:
    for name, weight in having(layer, Role.PARAMETER).items():
        if weight.matrix and has_square_blocks(layer, weight) and not weight.suffix:
            mistake = Finding("not-transposed", name, origin=origin_of(layer, name))
            yield of_tape(mistake, _read_as(name, blocks_transposed))
    for name in cell_of(layer).weights_from(UNITS):
        yield of_tape(Finding("path-cut", name), _read_as(name, np.zeros_like))
    if layer.activation:
        yield Guess(Finding("no-slope"), partial(_without_slopes, "activation"))
    if layer.cell_order:
        yield Guess(Finding("no-gate-slope"), partial(_without_slopes, "recurrent_activation"))
    option = layer_options(layer.cell).get(SLOPE)
    for slope in other_values(layer, option) if option and not option.idle(Case(layer)) else ():
        mistake = Finding("backward-slope", spell_number(slope))
        yield from (Guess(mistake, partial(_with_slope, slope, own)) for own in (False, True))


def _with_slope(slope: float, own_corners: bool, hypothesis: Hypothesis) -> Hypothesis:
    """A kernel finds the corners from the saved result, or from z and that other slope."""
    function = hard_sigmoid(slope)

    def share(way: Way) -> Traced:
        result = function_of(function)(way.operand) if own_corners else way.result
        return Traced(through(function, way.gradient.node, way.operand.node, result.node))

    paths = (path for path in hypothesis.tape.paths if path.function == "hard_sigmoid")
    return hypothesis.with_overrides(*(Rule(path, share) for path in paths))


def _read_as(name: str, change: Change) -> Saved:
    return Saved(name, lambda weights, scope: altered(weights, change))


def _without_slopes(option: str, hypothesis: Hypothesis) -> Hypothesis:
    """Leaves out the slopes of the option's functions, which are those that change with it."""
    other = "tanh" if getattr(hypothesis.layer, option) == "sigmoid" else "sigmoid"
    others = hypothesis.with_layer(**{option: other}).tape.paths
    paths = (path for path in hypothesis.tape.paths if path.function and path not in others)
    return hypothesis.with_overrides(*(Rule(path, lambda way: way.gradient) for path in paths))


def _summed_wrongly(layer: Layer, tensor: Tensor) -> Iterator[Guess]:
    def keeping(kind: Kind, keeps: Callable[[Position], Array], **details: Any) -> Guess:
        return of_tape(Finding(kind, tensor.name, **details), Summed(None, keeps))

    last = layer.sequence_size - 1
    if last > 0:
        yield keeping("lacks-first-step", lambda at: at.time > 0)
        yield keeping("lacks-last-step", lambda at: at.time < last)
    if last > 1:
        yield keeping("only-first-step", lambda at: at.time == 0)
        yield keeping("only-last-step", lambda at: at.time == last)
    if layer.batch_size > 1:
        yield keeping("only-first-row", lambda at: at.row == 0)
    for size in block_sizes(layer.sequence_size, 32):
        yield keeping("sums-one-block", partial(_below, "time", size), size=size, of="steps")
    for size in block_sizes(layer.batch_size):
        yield keeping("sums-one-block", partial(_below, "row", size), size=size, of="rows")
    if tensor.slot.fan_in is UNITS:
        state = cell_of(layer).states[0].stem
        late = Saved(f"{state}_before", lambda old, scope: scope[state], tensor.slot.stem)
        yield of_tape(Finding("late-state", tensor.name), late)


def _below(axis: str, size: int, at: Position) -> Array:
    return np.asarray(getattr(at, axis) < size)


def _stored_wrongly(layer: Layer, tensor: Tensor) -> Iterator[Guess]:
    name = tensor.name

    def without_earlier_call(hypothesis: Hypothesis) -> Hypothesis:
        gradients = (other.outputs[name] for other in hypothesis.earlier() if name in other.outputs)
        earlier = next((g.astype(np.float64) for g in gradients if g.shape == tensor.shape), 0)
        return hypothesis.with_tensors([name], lambda gradient: gradient - earlier)

    if tensor.matrix:
        mistake = Finding("transposed", name, origin=origin_of(layer, tensor.slot.stem))
        yield of_tensors(mistake, [name], blocks_transposed)
    for order in permutations(layer.cell_order) if tensor.slot.axes[-1:] == (BLOCKS,) else ():
        if order != layer.cell_order:
            mistake = Finding("gates-written", ",".join(order), tensor=name)
            yield of_tensors(mistake, [name], partial(reorder, have=order, want=layer.cell_order))
    yield Guess(Finding("not-cleared", name), without_earlier_call)
