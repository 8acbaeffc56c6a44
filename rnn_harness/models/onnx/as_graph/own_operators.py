"""The operators that onnx's own evaluator gets wrong, or is too slow at, in float64.

Each takes the node's attributes as keywords. One that it does not know is left to that evaluator.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....spec.tensors import Array

Sizes = Sequence[int]


def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    auto_pad: bytes = b"NOTSET",
    kernel_shape: Sizes = (),
) -> Array:
    axes = x.ndim - 2
    strides, dilations = strides or [1] * axes, dilations or [1] * axes
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    if auto_pad.startswith(b"SAME"):
        sizes = zip(x.shape[2:], strides, spans, strict=True)
        totals = [max(0, (math.ceil(n / s) - 1) * s + span - n) for n, s, span in sizes]
        first = [(total + (auto_pad == b"SAME_LOWER")) // 2 for total in totals]
        pads = first + [total - n for total, n in zip(totals, first, strict=True)]
    if any(pads):
        x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    steps = (slice(None, None, n) for n in (*strides, *dilations))
    windows = sliding_window_view(x, spans, tuple(range(2, x.ndim)))[:, :, *steps]
    places = windows.shape[2 : 2 + axes]
    windows = np.moveaxis(windows, range(2, 2 + axes), range(-axes, 0))
    columns = windows.reshape(len(x), group, math.prod(w.shape[1:]), math.prod(places))
    y = w.reshape(group, len(w) // group, -1) @ columns
    return _with_bias(y.reshape(len(x), len(w), *places), b)


def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
    dilations: Sizes = (),
    output_padding: Sizes = (),
    kernel_shape: Sizes = (),
) -> Array:
    axes, sizes, taps = x.ndim - 2, x.shape[2:], w.shape[2:]
    stride, dilation = np.array(strides or [1] * axes), np.array(dilations or [1] * axes)
    reach = (np.array(sizes) - 1) * stride + 1
    whole = reach + (np.array(taps) - 1) * dilation + (output_padding or 0)
    grouped = w.reshape(group, len(w) // group, -1).swapaxes(1, 2)
    terms = grouped @ x.reshape(len(x), group, len(w) // group, -1)
    terms = terms.reshape(len(x), group * w.shape[1], *taps, *sizes)
    y = np.zeros((*terms.shape[:2], *whole))
    for tap in np.ndindex(taps):
        y[:, :, *map(slice, tap * dilation, tap * dilation + reach, stride)] += terms[:, :, *tap]
    pads = pads or [0] * 2 * axes
    return _with_bias(y[:, :, *map(slice, pads[:axes], whole - pads[axes:])], b)


def _with_bias(y: Array, b: Array | None) -> Array:
    return y if b is None else y + _by_channel(b, y)


def _by_channel(values: Array, like: Array) -> Array:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def batch_normalization(
    x: Array, *statistics: Array, epsilon: float = 1e-5, momentum: float = 0
) -> Array:
    """Before opset 14, onnx's evaluator takes a momentum for a sign of training."""
    scale, bias, mean, variance = (_by_channel(each, x) for each in statistics)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + bias)


def scatter_nd(data: Array, indices: Array, updates: Array) -> Array:
    result = data.copy()
    result[*np.moveaxis(indices, -1, 0)] = updates
    return result


def old_log_softmax(x: Array, *, axis: int = 1) -> Array:
    """Before opset 13, it is over this axis and all the later ones."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    shifted = x - x.max(axes, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axes, keepdims=True)))


def old_softmax(x: Array, *, axis: int = 1) -> Array:
    return np.asarray(np.exp(old_log_softmax(x, axis=axis)))


# Each with the first operator set that it is not for.
OWN: dict[str, tuple[Callable[..., Any], float]] = {
    "Conv": (conv, math.inf),
    "ConvTranspose": (conv_transpose, math.inf),
    "BatchNormalization": (batch_normalization, 14),
    "ScatterND": (scatter_nd, math.inf),
    "Softmax": (old_softmax, 13),
    "LogSoftmax": (old_log_softmax, 13),
}
