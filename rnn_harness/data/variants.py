"""Twists on a data set that reveal one kind of fault each, or that strain the budget."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..spec.cells.declaration import INPUTS, UNITS
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, Tensor, inputs_of
from . import attention
from .packing import valid_steps

_JUNK = 100


def _present(layer: Layer, drawn: Arrays) -> list[tuple[Tensor, Array]]:
    return [(tensor, drawn[name]) for name, tensor in inputs_of(layer).items() if name in drawn]


def _junk_padding(layer: Layer, drawn: Arrays) -> None:
    for tensor, array in _present(layer, drawn):
        if "lengths" in drawn and tensor.per_step and not tensor.slot.span:
            padding = ~valid_steps(drawn["lengths"], layer.sequence_size)
            array[padding] = np.copysign(_JUNK, array[padding])


def _nan(layer: Layer, drawn: Arrays) -> None:
    """One NaN, halfway along the longest row."""
    lengths = drawn.get("lengths", np.array([layer.sequence_size]))
    drawn[cell_of(layer).sequences[0].stem][lengths.max() // 2, lengths.argmax(), 0] = np.nan


def _long_memory(layer: Layer, drawn: Arrays) -> None:
    """A state that is nearly all kept: the gate that keeps it is almost fully open."""
    attention.weaken_decay(layer, drawn)
    if not (memory := cell_of(layer).memory):
        _identity(layer, drawn)
        return
    block = layer.cell_order.index(memory.gate)
    for tensor, array in _present(layer, drawn):
        if tensor.stem == memory.bias:
            array.reshape(-1, layer.output_size)[block] += 6 * memory.sign(layer)


def _identity(layer: Layer, drawn: Arrays) -> None:
    for tensor, array in _present(layer, drawn):
        if tensor.slot.fan_in is UNITS and not tensor.slot.span:
            weights = np.moveaxis(array, tensor.slot.axes.index(UNITS), -1)
            units = weights.shape[-1]
            ones = np.arange(weights.size // units)[:, None] % units == np.arange(units)
            weights[:] = ones.reshape(weights.shape)


def _damped(layer: Layer, drawn: Arrays) -> None:
    """Less input and less feedback, so that a state stays in range whatever the activations."""
    for tensor, array in _present(layer, drawn):
        if not (tensor.backward or tensor.slot.span or tensor.slot.fan_in is INPUTS):
            array *= 0.25 if tensor.slot.fan_in else 0.5


def _positive(layer: Layer, drawn: Arrays) -> None:
    for tensor, array in _present(layer, drawn):
        # Terms of one sign add up linearly, so the weights shrink to keep the sums in range.
        if tensor.backward or not tensor.slot.span:
            array[:] = np.abs(array) / (tensor.fan_in or 1) ** 0.5


def _constant(layer: Layer, drawn: Arrays) -> None:
    _positive(layer, drawn)
    for _, array in _present(layer, drawn):
        array[:] = array.mean()


def _filled_dy(steps: slice, value: float, layer: Layer, drawn: Arrays) -> None:
    if "dy" in drawn:
        drawn["dy"][steps] = value


def _without_gradient(which: slice, layer: Layer, drawn: Arrays) -> None:
    """Drops some of the gradients (dy, each final state's), unless that would leave none."""
    names = ["dy", *Role.FINAL.stems(cell_of(layer), gradient=True)]
    if drawn.keys() & (set(names) - set(names[which])):
        for name in names[which]:
            drawn.pop(name, None)


# In the order in which they apply. The other VARIANTS are layouts, which come after rounding.
TWISTS: dict[str, Callable[[Layer, Arrays], None]] = {
    "positive": _positive,
    "constant": _constant,
    "identity": _identity,
    "damped": _damped,
    "long-memory": _long_memory,
    **attention.TWISTS,
    "constant-dy": partial(_filled_dy, np.s_[:], 0.1),
    "last-dy": partial(_filled_dy, np.s_[:-1], 0),
    "junk-padding": _junk_padding,
    "nan": _nan,
    "no-dy": partial(_without_gradient, np.s_[:1]),
    "no-dh-last": partial(_without_gradient, np.s_[1:2]),
    "no-dc-last": partial(_without_gradient, np.s_[2:]),
}
