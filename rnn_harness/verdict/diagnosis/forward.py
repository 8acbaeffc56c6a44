"""Mistakes in the forward pass: of options, and of operands."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...spec.cells.declaration import BLOCKS
from ...spec.findings import Finding, Mistake
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.options import Effect
from ...spec.tensors import Array, Name, Role, Shape, having, inputs_of
from ...spec.values import spell
from .story import Guess, Story, block_sizes, blocks_transposed, of_inputs, of_settings
from .timing import timing_guesses

_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64, 128)

# The options whose other values have a name of their own, from that value. Any option of the
# equations is tried, whether or not it is here.
_NAMED: dict[str, Callable[[Any], Finding]] = {
    "cell_order": lambda order: Finding("gate-order", ",".join(order)),
    "activation": partial(Finding, "activation"),
    "recurrent_activation": partial(Finding, "gate-activation"),
    "reset_after": lambda after: Finding("reset-side", "after" if after else "before"),
    "origin_mode": lambda mode: Finding("update-inverted", spell(mode)),
    "reverse": lambda reverse: Finding("runs-backwards" if reverse else "direction-ignored"),
}


def forward_guesses(layer: Layer, names: Collection[str]) -> Iterator[Guess]:
    """`names` are the inputs that the kernel was given."""
    yield from _options(layer)
    yield from _left_out(layer, names)
    yield from _weights(layer)
    yield from timing_guesses(layer, names)
    for call in (0, -1):
        yield Guess(Finding("stale-weights"), partial(_stale_weights, call))


def _options(layer: Layer) -> Iterator[Guess]:
    options = layer_options(layer.cell, Effect.EQUATIONS)
    for field, option in options.items():
        if field == "reverse" and (layer.bidirectional or layer.sequence_size == 1):
            continue
        for value in option.rivals or option.type.values or [option.default]:
            if value != getattr(layer, field):
                general = Finding("setting", spell(value), flag=option.name)
                mistake = _NAMED[field](value) if field in _NAMED else general
                yield of_settings(mistake, **{field: value}, omit=())
    f, g = layer.activation, layer.recurrent_activation
    if "recurrent_activation" in options and f != g:
        yield of_settings(Finding("activations-swapped"), activation=g, recurrent_activation=f)
        if f != "tanh" and g != "sigmoid":
            usual = {"activation": "tanh", "recurrent_activation": "sigmoid"}
            yield of_settings(Finding("default-activations"), **usual)


def _left_out(layer: Layer, names: Collection[str]) -> Iterator[Guess]:
    """Inputs that are ignored, counted twice, or taken for one another."""
    cell = cell_of(layer)
    states = [name for name in having(layer, Role.INITIAL) if name in names]
    biases = [s.stem for s in cell.parameters if s.axes == (BLOCKS,) and s.stem in names]
    others = (*cell.sequences[1:], *cell.parameters)
    for name in (*states, *(slot.stem for slot in others if slot.stem in names)):
        kind: Mistake = "bias-ignored" if name in biases else "ignored"
        yield of_inputs(Finding(kind, name), [name], np.zeros_like)
    for name in biases:
        yield of_inputs(Finding("bias-doubled", name), [name], lambda bias: 2.0 * bias)
    both = Finding("all-ignored", " ".join(states), tensors=states), Finding("biases-ignored")
    for pair, mistake in zip((states, biases), both, strict=True):
        if len(pair) == 2:
            yield of_inputs(mistake, pair, np.zeros_like)
        if len(pair) == 2 and len({inputs_of(layer)[name].shape for name in pair}) == 1:
            yield Guess(Finding("swapped", pair[0], other=pair[1]), partial(_swapped, pair))
    if layer.reset_after:
        outer, inner = (slot.stem for slot in cell.parameters if slot.axes == (BLOCKS,))
        if inner in names:
            yield Guess(Finding("bias-outside-reset", inner), partial(_bias_moved, inner, outer))
        if outer in names:
            yield Guess(Finding("bias-inside-reset", outer), partial(_bias_moved, outer, inner))
    if biases and "forget" in layer.cell_order:
        forget = np.repeat([gate == "forget" for gate in layer.cell_order], layer.output_size)
        yield of_inputs(Finding("forget-bias"), biases[:1], lambda b: b + 1.0 * forget)


def _weights(layer: Layer) -> Iterator[Guess]:
    parameters = having(layer, Role.PARAMETER)
    inners = {n: t.shape[0] for n, t in parameters.items() if t.matrix and not t.suffix}
    for name, inner in inners.items():
        if inner == 1:
            continue
        columns = parameters[name].shape[1]
        if inner in (layer.output_size, columns):
            yield of_inputs(Finding("transposed", name), [name], blocks_transposed)
        if inner != columns:
            mistake = Finding("stored-transposed", name)
            yield of_inputs(mistake, [name], lambda w: w.reshape(w.shape[::-1]).T)
        blocks = block_sizes(inner)
        tails = {1, *(inner % width for width in _VECTOR_WIDTHS)} - {0, inner}
        for tail in sorted(tails - {inner - kept for kept in blocks if layer.num_layers == 1}):
            mistake = Finding("tail-dropped", rows=tail, kept=inner - tail, weight=name)
            yield of_inputs(mistake, [name], partial(_without_tail, tail))
        for kept in blocks:
            mistake = Finding("tail-dropped", rows=inner - kept, kept=kept, weight=name)
            yield of_inputs(mistake, [name], partial(_first_rows, kept))
    for width in _VECTOR_WIDTHS:
        if len(inners) > 1 and all(inner % width for inner in inners.values()):
            mistake = Finding("tails-dropped", width=width)
            yield of_inputs(mistake, inners, partial(_in_whole_vectors, width))


def _first_rows(kept: int, weights: Array) -> Array:
    return np.where(np.arange(len(weights))[:, None] < kept, weights, 0)


def _without_tail(tail: int, weights: Array) -> Array:
    return _first_rows(len(weights) - tail, weights)


def _in_whole_vectors(width: int, weights: Array) -> Array:
    return _without_tail(len(weights) % width, weights)


def _swapped(pair: list[str], story: Story) -> Story:
    other, swaps = dict(zip(pair, pair[::-1], strict=True)), {}
    for name in map(Name.parse, story.inputs):
        if name.stem in other:
            swaps[str(name)] = story.inputs[str(name._replace(stem=other[name.stem]))]
    return story._replace(inputs=story.inputs | swaps)


def _stale_weights(call: int, story: Story) -> Story:
    """Those of the latest (0) or the first (-1) call whose weights had the same shapes."""

    def shapes(story: Story) -> dict[str, Shape]:
        return {name: t.shape for name, t in having(story.layer, Role.PARAMETER).items()}

    alike = [other for other in story.earlier() if shapes(other) == shapes(story)] or [story]
    stale = {name: alike[call].inputs[name] for name in shapes(story)}
    return story._replace(inputs=story.inputs | stale)


def _bias_moved(source: str, target: str, story: Story) -> Story:
    """Only the candidate's block is affected: in the gates, the two biases simply add up."""
    inputs = dict(story.inputs)
    for name in map(Name.parse, story.inputs):
        if name.stem == source:
            other = str(name._replace(stem=target))
            inputs[other] = inputs.pop(str(name)).astype(np.float64) + inputs.get(other, 0)
    return story._replace(inputs=inputs)
