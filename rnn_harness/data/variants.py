"""Twists on a data set that reveal one kind of fault each, or that strain the budget."""

from collections.abc import Callable

import numpy as np

from ..spec.cells.declaration import UNITS
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, Tensor, inputs_of
from .packing import valid_steps

_JUNK = 100


def strided(array: Array) -> Array:
    """The same values with the axes reversed in memory, and a gap after every element."""
    spaced = np.full((*array.shape[::-1], 2), 77, array.dtype)
    spaced[..., 0] = array.T
    return spaced[..., 0].T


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
    if not (memory := cell_of(layer).memory):
        _identity(layer, drawn)
        return
    block = layer.cell_order.index(memory.gate)
    for tensor, array in _present(layer, drawn):
        if tensor.stem == memory.bias:
            array.reshape(-1, layer.output_size)[block] += 6 * memory.sign(layer)


def _identity(layer: Layer, drawn: Arrays) -> None:
    for tensor, array in _present(layer, drawn):
        if tensor.slot.fan_in is UNITS:
            array[:] = np.tile(np.eye(len(array)), array.shape[1] // len(array))


def _positive(layer: Layer, drawn: Arrays) -> None:
    for tensor, array in _present(layer, drawn):
        # Terms of one sign add up linearly, so the weights shrink to keep the sums in range.
        array[:] = np.abs(array) / (tensor.fan_in or 1) ** 0.5


def _constant(layer: Layer, drawn: Arrays) -> None:
    _positive(layer, drawn)
    for _, array in _present(layer, drawn):
        array[:] = array.mean()


def _filled_dy(steps: slice, value: float) -> Callable[[Layer, Arrays], None]:
    def twist(layer: Layer, drawn: Arrays) -> None:
        for tensor, array in _present(layer, drawn):
            if tensor.role is Role.OUTPUT:
                array[steps] = value

    return twist


# One for each of the VARIANTS. `strided` changes the memory layout, after rounding.
TWISTS: dict[str, Callable[[Layer, Arrays], None]] = {
    "positive": _positive,
    "constant": _constant,
    "identity": _identity,
    "long-memory": _long_memory,
    "constant-dy": _filled_dy(np.s_[:], 0.1),
    "last-dy": _filled_dy(np.s_[:-1], 0),
    "junk-padding": _junk_padding,
    "nan": _nan,
    "strided": lambda layer, drawn: None,
}
