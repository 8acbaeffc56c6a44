"""Mistakes in the backward pass and the weight gradients, after a correct forward pass."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from ...kernels.adapters.layouts import reorder
from ...reference.budget.activations import ACTIVATIONS
from ...reference.budget.number import Number
from ...reference.cells.cell import Numbers
from ...reference.network import turn_round
from ...reference.sweep import Sweep
from ...spec.layer import Layer
from ...spec.tensors import Array
from .story import Mistake, Story, blocks_transposed, stem_of


def backward_mistakes(layer: Layer, names: Collection[str], tensor: str) -> Iterator[Mistake]:
    for name in ("dh_last", "dc_last"):
        if name in names:
            yield Mistake(f"{name} is ignored", partial(_zeroed, [name]))
    if "dh_last" in names and "dc_last" in names:
        yield Mistake("dh_last and dc_last are ignored", partial(_zeroed, ["dh_last", "dc_last"]))
    if "dy" in names and layer.sequence_size > 1:
        text = "dy is read in reversed time order"
        yield Mistake(text, lambda story: story.with_inputs(["dy"], lambda dy: dy[::-1]))
    sweeps = {
        "the backward pass does not transpose w_h": _with_weights("w_h", blocks_transposed),
        "no gradient flows back through w_h": _with_weights("w_h", np.zeros_like),
        "the backward pass leaves out the activation's slope": _without_slope("f"),
    }
    if layer.input_size == layer.output_size and "w_x" in names:
        sweeps["the backward pass does not transpose w_x"] = _with_weights("w_x", blocks_transposed)
    if layer.cell != "rnn":
        sweeps["the backward pass leaves out the gates' slope"] = _without_slope("g")
    if stem_of(tensor) in ("dw_x", "dw_h", "db", "db_h"):
        yield from _stored_wrongly(layer, tensor)
        sweeps |= _summed_wrongly(layer, tensor)
    for text, sweep in sweeps.items():
        yield Mistake(text, partial(Story._replace, sweep=sweep))


def _zeroed(names: list[str], story: Story) -> Story:
    return story.with_inputs(names, np.zeros_like)


def _with_weights(name: str, change: Callable[[Array], Array]) -> type[Sweep]:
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


def _summed_wrongly(layer: Layer, tensor: str) -> dict[str, type[Sweep]]:
    def over(index: Any) -> type[Sweep]:
        kept = np.zeros((layer.sequence_size, layer.batch_size, 1), bool)
        kept[index] = True

        class Partial(Sweep):
            def weight_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
                turned = layer.reverse or tensor.endswith("_reverse")  # as the sweep sees time
                mask = turn_round(kept, self.lengths) if turned else kept
                return super().weight_gradients(steps, dz.where(mask), hidden)

        return Partial

    class Late(Sweep):
        def weight_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
            return super().weight_gradients(steps | {"h_before": self.expected["h"]}, dz, hidden)

    sweeps = {}
    if layer.sequence_size > 1:
        sweeps[f"{tensor} leaves out step 0"] = over(np.s_[1:])
        sweeps[f"{tensor} leaves out the last step"] = over(np.s_[:-1])
    if layer.sequence_size > 2:
        sweeps[f"{tensor} is overwritten, and holds only step 0"] = over(0)
        sweeps[f"{tensor} is overwritten, and holds only the last step"] = over(-1)
    if layer.batch_size > 1:
        sweeps[f"{tensor} sums only the first row of the batch"] = over(np.s_[:, 0])
    if stem_of(tensor) == "dw_h":
        sweeps[f"{tensor} uses each step's new h, not the one before"] = Late
    return sweeps


def _stored_wrongly(layer: Layer, tensor: str) -> Iterator[Mistake]:
    def undo(text: str, change: Callable[[Array], Array]) -> Mistake:
        return Mistake(text, lambda story: story.with_outputs([tensor], change))

    def without_earlier_call(story: Story) -> Story:
        earlier = story.previous.outputs[tensor].astype(np.float64) if story.previous else 0
        return story.with_outputs([tensor], lambda gradient: gradient - earlier)

    if tensor.startswith("dw"):
        yield undo(f"{tensor} is transposed", blocks_transposed)
    for order in permutations(layer.cell_order):
        if order != layer.cell_order:
            text = f"the gates of {tensor} are written as {','.join(order)}"
            yield undo(text, partial(reorder, have=order, want=layer.cell_order))
    text = f"{tensor} is not cleared, and still holds the previous call's gradient"
    yield Mistake(text, without_earlier_call)
