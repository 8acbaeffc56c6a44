"""Gives a tensor another layout in memory, or another scale."""

from collections.abc import Callable, Sequence

import torch

from ...functions.arguments import Tensor

_JUNK = 77  # in the gaps of a float tensor. Integers may be addresses, so theirs hold 0
_PITCH = 3  # spare elements after each row; odd, so that an aligned row leaves the next unaligned


def holds_floats(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _like(tensor: Tensor, values: Tensor) -> Tensor:
    """The values, as a parameter, a leaf or a computed tensor, whichever `tensor` is."""
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(values, tensor.requires_grad)
    leaf = values.detach().requires_grad_(tensor.requires_grad)
    return leaf if tensor.is_leaf else leaf[...]


def scaled(tensor: Tensor, factor: float) -> Tensor:
    return _like(tensor, tensor.detach() * factor)


def _strides(shape: Sequence[int], order: Sequence[int], gap: int = 1, pitch: int = 0) -> list[int]:
    """`order` lists the axes as they lie in memory, the outermost first."""
    strides, stride = [0] * len(shape), gap
    for axis in reversed(order):
        strides[axis] = stride
        stride, pitch = stride * max(shape[axis], 1) + pitch, 0
    return strides


def _swapped(shape: Sequence[int], first: int) -> list[int]:
    order = list(range(len(shape)))
    order[first : first + 2] = reversed(order[first : first + 2])
    return _strides(shape, order)


_STRIDES: dict[str, Callable[[Sequence[int]], list[int]]] = {
    "strided": lambda shape: _strides(shape, range(len(shape))[::-1], gap=2),
    "pitched": lambda shape: _strides(shape, range(len(shape)), pitch=_PITCH),
    "transposed": lambda shape: _swapped(shape, max(len(shape) - 2, 0)),
    # As from a layout with the heads before the steps, or the steps before the rows.
    "permuted": lambda shape: _swapped(shape, 1 if len(shape) > 3 else 0),
    "offset": lambda shape: _strides(shape, range(len(shape))),
    "broadcast": lambda shape: [0, *_strides(shape, range(len(shape)))[1:]][: len(shape)],
}


def laid_out(tensor: Tensor, layout: str) -> Tensor:
    """A copy with junk in its gaps. Read as if it were contiguous, it stays in its storage.

    `broadcast` repeats the first slice, as `expand` does. The others keep every value.
    """
    values, strides = tensor.detach(), _STRIDES[layout](tensor.shape)
    offset = 1 if layout == "offset" else 0
    reach = sum(stride * size for stride, size in zip(strides, tensor.shape, strict=True))
    junk = _JUNK if holds_floats(tensor) else 0
    storage = values.new_full([offset + max(reach, tensor.numel())], junk)
    view = storage.as_strided(tensor.shape, strides, offset)
    distinct = slice(1) if layout == "broadcast" and tensor.ndim else ...
    view[distinct] = values[distinct]
    return _like(tensor, view)
