"""Mistakes in the backward pass and the weight gradients, after a correct forward pass."""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from ...data.conventions import reorder
from ...reference.budget.activations import ACTIVATIONS
from ...reference.budget.number import Number
from ...reference.cells.cell import Numbers
from ...reference.network import turn_round
from ...reference.sweep import Sweep
from ...spec.cells.declaration import UNITS
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Role, Tensor, having
from .story import Change, Guess, Story, block_sizes, blocks_transposed, of_inputs, of_output

Sweeps = Iterator[tuple[Finding, type[Sweep]]]


def backward_guesses(layer: Layer, names: Collection[str], tensor: Tensor) -> Iterator[Guess]:
    finals = [name for name in having(layer, Role.FINAL, backward=True) if name in names]
    for name in finals:
        yield of_inputs(Finding("ignored", name), [name], np.zeros_like)
    if len(finals) > 1:
        mistake = Finding("all-ignored", " ".join(finals), tensors=finals)
        yield of_inputs(mistake, finals, np.zeros_like)
    for name in having(layer, Role.OUTPUT, backward=True) if layer.sequence_size > 1 else ():
        yield of_inputs(Finding("read-reversed", name), [name], lambda dy: dy[::-1])
    sweeps = list(_sent_back_wrongly(layer))
    if tensor.role is Role.PARAMETER:
        yield from _stored_wrongly(layer, tensor)
        sweeps += _summed_wrongly(layer, tensor)
    yield from (Guess(mistake, partial(Story._replace, sweep=sweep)) for mistake, sweep in sweeps)


def _sent_back_wrongly(layer: Layer) -> Sweeps:
    for name, weight in having(layer, Role.PARAMETER).items():
        if weight.fan_in == layer.output_size and not weight.suffix:
            yield Finding("not-transposed", name), _with_weights(name, blocks_transposed)
    for name in cell_of(layer).weights_from(UNITS):
        yield Finding("path-cut", name), _with_weights(name, np.zeros_like)
    yield Finding("no-slope"), _without_slope("f")
    if layer.cell_order:
        yield Finding("no-gate-slope"), _without_slope("g")


def _with_weights(name: str, change: Change) -> type[Sweep]:
    class OtherWeights(Sweep):
        def backward(self, dy: Number | None, grads: Numbers) -> Number:
            if name in self.weights:
                self.use_weights(self.weights | {name: self.weights[name].map(change)})
            return super().backward(dy, grads)

    return OtherWeights


def _without_slope(which: str) -> type[Sweep]:
    class Linear(Sweep):
        def backward(self, dy: Number | None, grads: Numbers) -> Number:
            setattr(self.cell, which, ACTIVATIONS["identity"])
            return super().backward(dy, grads)

    return Linear


def _summed_wrongly(layer: Layer, tensor: Tensor) -> Sweeps:
    def over(index: Any) -> type[Sweep]:
        kept = np.zeros((layer.sequence_size, layer.batch_size, 1), bool)
        kept[index] = True

        class Partial(Sweep):
            def weight_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
                turned = layer.reverse or tensor.reverse  # as the sweep sees time
                mask = turn_round(kept, self.lengths) if turned else kept
                return super().weight_gradients(steps, dz.where(mask), hidden)

        return Partial

    class Late(Sweep):
        def weight_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
            return super().weight_gradients(steps | {"h_before": self.expected["h"]}, dz, hidden)

    if layer.sequence_size > 1:
        yield Finding("lacks-first-step", tensor.name), over(np.s_[1:])
        yield Finding("lacks-last-step", tensor.name), over(np.s_[:-1])
    if layer.sequence_size > 2:
        yield Finding("only-first-step", tensor.name), over(0)
        yield Finding("only-last-step", tensor.name), over(-1)
    if layer.batch_size > 1:
        yield Finding("only-first-row", tensor.name), over(np.s_[:, 0])
    for size in block_sizes(layer.sequence_size, 32):
        yield Finding("sums-one-block", tensor.name, size=size, of="steps"), over(np.s_[:size])
    for size in block_sizes(layer.batch_size):
        yield Finding("sums-one-block", tensor.name, size=size, of="rows"), over(np.s_[:, :size])
    if tensor.slot.fan_in is UNITS:
        yield Finding("late-state", tensor.name), Late


def _stored_wrongly(layer: Layer, tensor: Tensor) -> Iterator[Guess]:
    name = tensor.name

    def without_earlier_call(story: Story) -> Story:
        gradients = (other.outputs[name] for other in story.earlier() if name in other.outputs)
        earlier = next((g.astype(np.float64) for g in gradients if g.shape == tensor.shape), 0)
        return story.with_outputs([name], lambda gradient: gradient - earlier)

    if tensor.fan_in:
        yield of_output(Finding("transposed", name), name, blocks_transposed)
    for order in permutations(layer.cell_order):
        if order != layer.cell_order:
            mistake = Finding("gates-written", ",".join(order), tensor=name)
            yield of_output(mistake, name, partial(reorder, have=order, want=layer.cell_order))
    yield Guess(Finding("not-cleared", name), without_earlier_call)
