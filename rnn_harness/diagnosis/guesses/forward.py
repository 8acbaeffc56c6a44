"""Lists the mistakes of the forward pass, and holds those with its biases and weights."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from ...spec.cells.declaration import BLOCKS
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.tensors import Array, Name, Role, Shape, Tensor, having, inputs_of
from ..hypothesis import (
    Guess,
    Hypothesis,
    block_sizes,
    blocks_transposed,
    has_square_blocks,
    of_tensors,
)
from .clips import clip_guesses
from .options import flags_by_input, option_guesses, origin_of
from .peepholes import peephole_guesses
from .timing import timing_guesses

_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64, 128)


def forward_guesses(layer: Layer, names: Collection[str], tensor: Tensor) -> Iterator[Guess]:
    """`names` are the inputs that the kernel was given."""
    yield from option_guesses(layer)
    yield from peephole_guesses(layer)
    yield from clip_guesses(layer)
    yield from input_guesses(layer, names)
    yield from timing_guesses(layer, names, tensor)


def input_guesses(layer: Layer, names: Collection[str]) -> Iterator[Guess]:
    """The mistakes that only change what the inputs are, and so suit any reference."""
    yield from _left_out(layer, names)
    yield from _weights(layer)
    for call in (0, -1):
        yield Guess(Finding("stale-weights"), partial(_stale_weights, call))


def _left_out(layer: Layer, names: Collection[str]) -> Iterator[Guess]:
    """Inputs that are ignored, counted twice, or taken for one another."""
    cell = cell_of(layer)
    states = [name for name in having(layer, Role.INITIAL) if name in names]
    biases = [s.stem for s in cell.parameters if s.axes == (BLOCKS,) and s.stem in names]
    others = (*cell.sequences[1:], *cell.parameters)
    for name in (*states, *(slot.stem for slot in others if slot.stem in names)):
        kind = "bias-ignored" if name in biases else "ignored"
        if name not in flags_by_input(layer):  # or else it is that option which is ignored
            yield of_tensors(Finding(kind, name), [name], np.zeros_like)
    for name in biases:
        yield of_tensors(Finding("bias-doubled", name), [name], lambda bias: 2.0 * bias)
    both = Finding("all-ignored", " ".join(states), tensors=states), Finding("biases-ignored")
    for pair, mistake in zip((states, biases), both, strict=True):
        if len(pair) == 2:
            yield of_tensors(mistake, pair, np.zeros_like)
        if len(pair) == 2 and len({inputs_of(layer)[name].shape for name in pair}) == 1:
            yield Guess(Finding("swapped", pair[0], other=pair[1]), partial(_swapped, pair))
    if layer.reset_after:
        outer, inner = (slot.stem for slot in cell.parameters if slot.axes == (BLOCKS,))
        if inner in names:
            yield Guess(Finding("bias-outside-reset", inner), partial(_bias_moved, inner, outer))
        if outer in names:
            yield Guess(Finding("bias-inside-reset", outer), partial(_bias_moved, outer, inner))
    if biases and "forget" in layer.cell_order and "forget_bias" not in layer_options(layer.cell):
        forget = np.repeat([gate == "forget" for gate in layer.cell_order], layer.output_size)
        yield of_tensors(Finding("forget-bias-unasked"), biases[:1], lambda b: b + 1.0 * forget)


def _weights(layer: Layer) -> Iterator[Guess]:
    parameters = having(layer, Role.PARAMETER)
    inners = {n: t.shape[0] for n, t in parameters.items() if t.matrix and not t.suffix}
    for name, inner in inners.items():
        if inner == 1:
            continue
        columns, origin = parameters[name].shape[1], origin_of(layer, name)
        if has_square_blocks(layer, parameters[name]):
            yield of_tensors(Finding("transposed", name, origin=origin), [name], blocks_transposed)
        if inner != columns:
            mistake = Finding("stored-transposed", name, origin=origin)
            yield of_tensors(mistake, [name], lambda w: w.reshape(w.shape[::-1]).T)
        blocks = block_sizes(inner)
        tails = {1, *(inner % width for width in _VECTOR_WIDTHS)} - {0, inner}
        for tail in sorted(tails - {inner - kept for kept in blocks if layer.num_layers == 1}):
            mistake = Finding("tail-dropped", rows=tail, kept=inner - tail, weight=name)
            yield of_tensors(mistake, [name], partial(_without_tail, tail))
        for kept in blocks:
            mistake = Finding("tail-dropped", rows=inner - kept, kept=kept, weight=name)
            yield of_tensors(mistake, [name], partial(_first_rows, kept))
    for width in _VECTOR_WIDTHS:
        if len(inners) > 1 and all(inner % width for inner in inners.values()):
            mistake = Finding("tails-dropped", width=width)
            yield of_tensors(mistake, inners, partial(_in_whole_vectors, width))


def _first_rows(kept: int, weights: Array) -> Array:
    return np.where(np.arange(len(weights))[:, None] < kept, weights, 0)


def _without_tail(tail: int, weights: Array) -> Array:
    return _first_rows(len(weights) - tail, weights)


def _in_whole_vectors(width: int, weights: Array) -> Array:
    return _without_tail(len(weights) % width, weights)


def _swapped(pair: list[str], hypothesis: Hypothesis) -> Hypothesis:
    other, swaps = dict(zip(pair, pair[::-1], strict=True)), {}
    for name in map(Name.parse, hypothesis.inputs):
        if name.stem in other:
            swaps[str(name)] = hypothesis.inputs[str(name._replace(stem=other[name.stem]))]
    return hypothesis.with_values(swaps)


def _stale_weights(call: int, hypothesis: Hypothesis) -> Hypothesis:
    """Takes the weights of the latest (0) or the first (-1) earlier call with the same shapes."""

    def shapes(hypothesis: Hypothesis) -> dict[str, Shape]:
        return {name: t.shape for name, t in having(hypothesis.layer, Role.PARAMETER).items()}

    alike = [other for other in hypothesis.earlier() if shapes(other) == shapes(hypothesis)]
    source = alike[call] if alike else hypothesis
    return hypothesis.with_values({name: source.inputs[name] for name in shapes(hypothesis)})


def _bias_moved(source: str, target: str, hypothesis: Hypothesis) -> Hypothesis:
    """Moves a bias across the reset. Only the candidate changes: a gate just adds both biases."""
    inputs = dict(hypothesis.inputs)
    for name in map(Name.parse, hypothesis.inputs):
        if name.stem == source:
            other = str(name._replace(stem=target))
            inputs[other] = inputs.pop(str(name)).astype(np.float64) + inputs.get(other, 0)
    return hypothesis._replace(inputs=inputs)
