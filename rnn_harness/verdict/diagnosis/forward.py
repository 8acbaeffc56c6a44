"""Mistakes in the forward pass."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import permutations

import numpy as np

from ...data.packing import valid_steps
from ...reference.cells.cell import Numbers
from ...reference.network import free_running, turn_round
from ...reference.sweep import Sweep
from ...spec.layer import ACTIVATIONS, RNN_ACTIVATIONS, Layer
from ...spec.tensors import SEQUENCE_INPUTS, Array, outputs_of
from ..judge import equations_of
from .story import Mistake, Story, blocks_transposed, stem_of

_PARAMETERS = ("w_x", "w_h", "b", "b_h")
_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64, 128)


def forward_mistakes(layer: Layer, names: Collection[str]) -> Iterator[Mistake]:
    """`names` are the inputs that the kernel was given."""
    yield from _options(layer)
    yield from _operands(layer, names)
    yield from _time(layer, names)
    yield Mistake("the weights of the previous call are still in use", _stale_weights)


def _option(text: str, **changes: object) -> Mistake:
    return Mistake(text, lambda story: story.with_layer(**changes))


def _operand(text: str, stems: Collection[str], change: Callable[[Array], Array]) -> Mistake:
    return Mistake(text, lambda story: story.with_inputs(stems, change))


def _options(layer: Layer) -> Iterator[Mistake]:
    for order in permutations(layer.cell_order):
        if order != layer.cell_order:
            yield _option(f"the gates are read as {','.join(order)}", cell_order=order)
    f, g = layer.activation, layer.recurrent_activation
    distinct = [name for name in ACTIVATIONS if not name.startswith("softmax_")]
    for name in RNN_ACTIVATIONS if layer.cell == "rnn" else distinct:
        if name != f:
            yield _option(f"the activation is {name}", activation=name)
        if name != g and layer.cell != "rnn":
            yield _option(f"the recurrent activation is {name}", recurrent_activation=name)
    if layer.cell != "rnn" and f != g:
        yield _option("the two activations are swapped", activation=g, recurrent_activation=f)
        if f != "tanh" and g != "sigmoid":
            text = "the activations are the defaults, tanh and sigmoid"
            yield _option(text, activation="tanh", recurrent_activation="sigmoid")
    if layer.cell == "gru":
        side = "before" if layer.reset_after else "after"
        text = f"the reset gate is applied {side} the product with w_h"
        yield _option(text, reset_after=not layer.reset_after, omit=())
        text = f"the update gate is inverted (--origin-mode {str(not layer.origin_mode).lower()})"
        yield _option(text, origin_mode=not layer.origin_mode)


def _operands(layer: Layer, names: Collection[str]) -> Iterator[Mistake]:
    for name in ("h0", "c0", "attention", "w_h"):
        if name in names:
            yield _operand(f"{name} is ignored", [name], np.zeros_like)
    if "h0" in names and "c0" in names:
        yield _operand("h0 and c0 are ignored", ["h0", "c0"], np.zeros_like)
        yield Mistake("h0 and c0 are swapped", partial(_swapped, "h0", "c0"))
    for name in ("b", "b_h"):
        if name in names:
            yield _operand(f"the bias {name} is ignored", [name], np.zeros_like)
            yield _operand(f"the bias {name} is added twice", [name], lambda bias: 2.0 * bias)
    if "b" in names and "b_h" in names:
        yield _operand("both biases are ignored", ["b", "b_h"], np.zeros_like)
        yield Mistake("b and b_h are swapped", partial(_swapped, "b", "b_h"))
    if "b" in names and layer.cell == "lstm":
        forget = np.repeat([gate == "forget" for gate in layer.cell_order], layer.output_size)
        yield _operand("1 is added to the forget gate's bias", ["b"], lambda b: b + 1.0 * forget)
    for name, inner in (("w_x", layer.input_size), ("w_h", layer.output_size)):
        if name not in names or inner == 1:
            continue
        if inner == layer.output_size:
            yield _operand(f"{name} is transposed", [name], blocks_transposed)
        if inner != layer.gate_width:
            text = f"{name} is read as if it were stored transposed"
            yield _operand(text, [name], lambda w: w.reshape(w.shape[::-1]).T)
        yield from _tails(name, inner)
    if "w_x" in names:
        for width in _VECTOR_WIDTHS:
            if layer.input_size % width and layer.output_size % width:
                text = (
                    f"the tails of both inner dimensions, past a multiple of {width}, are dropped"
                )
                yield _operand(text, ["w_x", "w_h"], partial(_in_whole_vectors, width))


def _tails(name: str, inner: int) -> Iterator[Mistake]:
    for tail in sorted({1, *(inner % width for width in _VECTOR_WIDTHS)} - {0, inner}):
        text = f"the tail of the inner dimension is dropped: the last {tail} of {name}'s rows"
        yield _operand(text, [name], partial(_without_tail, tail))


def _without_tail(tail: int, weights: Array) -> Array:
    return np.where(np.arange(len(weights))[:, None] < len(weights) - tail, weights, 0)


def _in_whole_vectors(width: int, weights: Array) -> Array:
    return _without_tail(len(weights) % width, weights)


def _swapped(a: str, b: str, story: Story) -> Story:
    pairs = [(name, b + name.removeprefix(a)) for name in story.inputs if stem_of(name) == a]
    swaps = {one: story.inputs[other] for pair in pairs for one, other in (pair, pair[::-1])}
    return story._replace(inputs=story.inputs | swaps)


def _stale_weights(story: Story) -> Story:
    first = story
    while first.previous:
        first = first.previous
    stale = {name: a for name, a in first.inputs.items() if stem_of(name) in _PARAMETERS}
    return story._replace(inputs=story.inputs | stale)


def _time(layer: Layer, names: Collection[str]) -> Iterator[Mistake]:
    steps, rows = layer.sequence_size, layer.batch_size
    if "lengths" in names:
        yield _operand("the lengths are ignored", ["lengths"], lambda n: np.full_like(n, steps))
        yield Mistake("each row runs one step too many", partial(_other_lengths, 1))
        yield Mistake("each row runs one step too few", partial(_other_lengths, -1))
        yield Mistake("the output is not zeroed in the padding", _padding_cleared)
        text = "the whole padded sequence is reversed, not each row's valid steps"
        if layer.reverse:
            yield Mistake(text, _padding_first)
        turned = layer.reverse or layer.bidirectional
        yield Mistake(text if turned else "the state runs on through the padding", _through_padding)
    if steps == 1:
        return
    if not layer.bidirectional:
        text = (
            "the direction is ignored: time runs forwards"
            if layer.reverse
            else "time runs backwards"
        )
        yield _option(text, reverse=not layer.reverse)
    if layer.reverse or layer.bidirectional:
        yield Mistake("the reverse direction's outputs are stored in reversed order", _turned_back)
    if layer.bidirectional:
        yield Mistake("the two directions' outputs are swapped", _directions_swapped)
    if rows > 1:

        def batch_major(x: Array) -> Array:
            return x.reshape(rows, steps, -1).swapaxes(0, 1)

        yield _operand("batch and time are swapped in x", ["x"], batch_major)
        yield Mistake("batch and time are swapped in x and h", lambda story: (
            story.with_inputs(["x"], batch_major).with_outputs(["h"], batch_major)
        ))  # fmt: skip
        yield Mistake(
            "batch and time are swapped in h", lambda s: s.with_outputs(["h"], batch_major)
        )


def _other_lengths(change: int, story: Story) -> Story:
    steps = story.layer.sequence_size
    return story.with_inputs(["lengths"], lambda lengths: np.clip(lengths + change, 0, steps))


def _valid(story: Story) -> Array:
    return valid_steps(story.inputs["lengths"], story.layer.sequence_size)[..., None]


def _padding_cleared(story: Story) -> Story:
    return story.with_outputs(["h"], lambda h: np.where(_valid(story), h, 0))


def _padding_first(story: Story) -> Story:
    """Turning the whole sequence round, and then running its first `length` steps, sees the
    row's last steps. Moving those to the front gives a row that is reversed correctly."""
    steps, rows = story.layer.sequence_size, story.layer.batch_size
    source = (np.arange(steps)[:, None] - story.inputs["lengths"]) % steps, np.arange(rows)
    sequences = [name for name, kind in outputs_of(story.layer).items() if kind.per_step]
    moved = story.with_inputs(SEQUENCE_INPUTS, lambda sequence: sequence[source])
    return moved.with_outputs(sequences, lambda sequence: sequence[source])


class _WithoutRestarts(Sweep):
    def use_weights(self, weights: Numbers) -> None:
        super().use_weights(weights)
        self.observed = {}


def _through_padding(story: Story) -> Story:
    """The lengths only mask the output, which hides the state that the kernel went on from."""
    if np.where(_valid(story), 0, story.outputs.get("h", 0)).any():
        return story
    steps = story.layer.sequence_size
    full = story.with_inputs(["lengths"], lambda lengths: np.full_like(lengths, steps))
    unmasked = free_running(equations_of(full.layer), full.inputs)["h"]
    filled = full.with_outputs(["h"], lambda h: np.where(_valid(story), h, unmasked))
    return filled._replace(sweep=_WithoutRestarts)


def _turned_back(story: Story) -> Story:
    def turn(h: Array) -> Array:
        *forward, backward = np.split(h, story.layer.directions, axis=-1)
        return np.concatenate(
            [*forward, turn_round(backward, story.inputs.get("lengths"))], axis=-1
        )

    return story.with_outputs(["h"], turn)


def _directions_swapped(story: Story) -> Story:
    return story.with_outputs(["h"], lambda h: np.roll(h, story.layer.output_size, axis=-1))
