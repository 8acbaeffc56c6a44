"""How inputs lie in memory. A kernel gets views like those that slicing and autograd produce."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Role, Tensor, inputs_of

_JUNK = 77  # in the gaps
_PITCH = 3  # spare elements after each row; odd, so that an aligned row leaves the next unaligned
Strides = tuple[int, ...]


def with_strides(array: Array, strides: Strides | None) -> Array:
    """A copy with these strides, or in C order. Read as if contiguous, it stays in its buffer."""
    if strides is None:
        return array.copy(order="C")
    reach = sum(stride * size for stride, size in zip(strides, array.shape, strict=True))
    buffer = np.full(max(reach // array.itemsize, array.size), _JUNK, array.dtype)
    view = as_strided(buffer, array.shape, strides)
    view[...] = array
    return view


def strides_of(inputs: Mapping[str, Array]) -> dict[str, Strides]:
    """The strides of the inputs that are not in C order, which pickling would lose."""
    return {name: array.strides for name, array in inputs.items() if not array.flags.c_contiguous}


def _strided(array: Array) -> Array:
    """The axes reversed in memory, and a gap after every element."""
    return with_strides(array, np.empty((*array.shape[::-1], 2), array.dtype)[..., 0].T.strides)


def _pitched(array: Array) -> Array:
    """A slice of wider rows: the last stride is still 1."""
    wider = np.empty((*array.shape[:-1], array.shape[-1] + _PITCH), array.dtype)
    return with_strides(array, wider.strides)


def _transposed(array: Array) -> Array:
    """The first two axes swapped, as in a view of batch-first data or of a stored transpose."""
    return array.swapaxes(0, 1).copy().swapaxes(0, 1) if array.ndim > 1 else array


def _shared(array: Array, axis: int | None) -> Array:
    """A stride of 0 along one axis, or along all. The values become those that it then shows."""
    strides = [0 if axis in (None, at) else stride for at, stride in enumerate(array.strides)]
    return with_strides(array, tuple(strides))


def _broadcast(layer: Layer, tensor: Tensor, array: Array) -> Array:
    """As from `h0.expand(...)` and `sum().backward()`."""
    if tensor.backward:
        return _shared(array, None)
    rows = array.ndim - len(tensor.slot.axes) - 1
    return _shared(array, rows) if tensor.role is Role.INITIAL else array


def _broadcast_operands(layer: Layer, tensor: Tensor, array: Array) -> Array:
    if tensor.role is Role.SEQUENCE:
        return _shared(array, 0 if layer.batch_first else array.ndim - len(tensor.slot.axes) - 1)
    return _shared(array, 0) if tensor.role is Role.PARAMETER else array


def _each(change: Callable[[Layer, Tensor, Array], Array], layer: Layer, inputs: Arrays) -> Arrays:
    present = inputs_of(layer).keys() & inputs.keys()
    return inputs | {n: change(layer, inputs_of(layer)[n], inputs[n]) for n in present}


def _mixed(layer: Layer, inputs: Arrays) -> Arrays:
    """No input's strides can stand in for another's. The lengths have gaps too."""
    ways: list[Callable[[Array], Array]] = [_pitched, lambda same: same, _transposed, _strided]
    turns = zip(inputs.items(), cycle(ways))
    return {n: lay(a) if n in inputs_of(layer) else _strided(a) for (n, a), lay in turns}


def _fused(layer: Layer, inputs: Arrays) -> Arrays:
    """As slices of one projection: each sequence is contiguous only within a step of a row."""
    sequences = {n: len(t.slot.axes) for n, t in inputs_of(layer).items() if t.slot.nature}
    sequences = {name: axes for name, axes in sequences.items() if name in inputs}
    width = sum(math.prod(inputs[name].shape[-axes:]) for name, axes in sequences.items())
    views = {}
    for name, axes in sequences.items():
        array = inputs[name]
        outer = np.empty((*array.shape[:-axes], width), array.dtype).strides[:-1]
        views[name] = with_strides(array, outer + array.strides[-axes:])
    return inputs | views


LAY_OUT: dict[str, Callable[[Layer, Arrays], Arrays]] = {
    "strided": partial(_each, lambda layer, tensor, array: _strided(array)),
    "pitched": partial(_each, lambda layer, tensor, array: _pitched(array)),
    "transposed": partial(_each, lambda layer, tensor, array: _transposed(array)),
    "mixed-layouts": _mixed,
    "broadcast": partial(_each, _broadcast),
    "broadcast-operands": partial(_each, _broadcast_operands),
    "fused": _fused,
}
