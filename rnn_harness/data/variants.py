"""Twists on a data set that reveal one kind of fault each, or that strain the budget."""

from collections.abc import Callable

import numpy as np

from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays
from .packing import valid_steps

_JUNK = 100


def strided(array: Array) -> Array:
    """The same values with the axes reversed in memory, and a gap after every element."""
    spaced = np.full((*array.shape[::-1], 2), 77, array.dtype)
    spaced[..., 0] = array.T
    return spaced[..., 0].T


def _junk_padding(layer: Layer, drawn: Arrays) -> None:
    if "lengths" in drawn:
        padding = ~valid_steps(drawn["lengths"], layer.sequence_size)
        for name in drawn.keys() & {"x", "dy"}:
            drawn[name][padding] = np.copysign(_JUNK, drawn[name][padding])


def _nan(layer: Layer, drawn: Arrays) -> None:
    """One NaN, halfway along the longest row."""
    lengths = drawn.get("lengths", np.array([layer.sequence_size]))
    drawn["x"][lengths.max() // 2, lengths.argmax(), 0] = np.nan


def _long_memory(layer: Layer, drawn: Arrays) -> None:
    """A state that is nearly all kept: the gate that keeps it is almost fully open."""
    if layer.cell == "rnn":
        _identity(layer, drawn)
        return
    block = layer.cell_order.index("forget" if layer.cell == "lstm" else "update")
    for name, bias in drawn.items():
        if name.split("_")[0] == "b" and not name.startswith("b_h"):
            bias.reshape(-1, layer.output_size)[block] += 6 if layer.origin_mode else -6


def _identity(layer: Layer, drawn: Arrays) -> None:
    for name in drawn:
        if name.startswith("w_h"):
            drawn[name] = np.tile(np.eye(layer.output_size), max(1, len(layer.cell_order)))


def _positive(layer: Layer, drawn: Arrays) -> None:
    for name in drawn.keys() - {"lengths"}:
        # Terms of one sign add up linearly, so the weights shrink to keep the sums in range.
        drawn[name] = np.abs(drawn[name]) / (len(drawn[name]) ** 0.5 if name[0] == "w" else 1)


def _constant(layer: Layer, drawn: Arrays) -> None:
    _positive(layer, drawn)
    for name in drawn.keys() - {"lengths"}:
        drawn[name] = np.full_like(drawn[name], drawn[name].mean())


def _constant_dy(layer: Layer, drawn: Arrays) -> None:
    if "dy" in drawn:
        drawn["dy"][:] = 0.1


def _last_dy(layer: Layer, drawn: Arrays) -> None:
    if "dy" in drawn:
        drawn["dy"][:-1] = 0


# In the order in which they apply. `strided` changes the memory layout, after rounding.
VARIANTS: dict[str, Callable[[Layer, Arrays], None]] = {
    "positive": _positive,
    "constant": _constant,
    "identity": _identity,
    "long-memory": _long_memory,
    "constant-dy": _constant_dy,
    "last-dy": _last_dy,
    "junk-padding": _junk_padding,
    "nan": _nan,
    "strided": lambda layer, drawn: None,
}


def why_idle(layer: Layer, variant: str) -> str:
    """Why the variant would change nothing for this layer, if it would not."""
    if variant.endswith("-dy") and (layer.phase == "fwd" or not layer.output_all_sequence):
        return f"{variant} needs a dy"
    if variant == "junk-padding" and (layer.packed or not layer.has_lengths):
        return f"{variant} needs padding"
    if variant == "long-memory" and layer.cell != "rnn" and "b" in layer.omit:
        return f"{variant} needs a bias"
    return ""
