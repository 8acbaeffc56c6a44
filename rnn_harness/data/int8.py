"""Quantised weights: integers, each matrix with its scale and its zero point."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..reference.int8 import SCALE, WEIGHTS, ZERO_POINT, Weights
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, inputs_of, suffixes

_OFF_CENTRE = 5  # of uint8's zero point, so that a kernel cannot take it to be the middle
_HEADROOM = 1, 1.25, 1.5  # of the channels in turn, so that their scales differ on any data


def matrices_of(layer: Layer) -> Iterator[tuple[str, str, str]]:
    """The names of each quantised matrix, its scale and its zero point."""
    for suffix in (suffix for sides in suffixes(layer) for suffix in sides if layer.int8):
        for stem in WEIGHTS:
            yield stem + suffix, SCALE.format(stem) + suffix, ZERO_POINT.format(stem) + suffix


def quantise_weights(layer: Layer, drawn: Arrays) -> None:
    """ONNX Runtime has one zero point for all channels, and for int8 channels only 0."""
    reach, zero = 63 if layer.reduce_range else 127, 0
    if layer.weight_type == "uint8":
        reach = zero = reach - _OFF_CENTRE
    for name, scale_name, zero_name in matrices_of(layer):
        largest = np.abs(drawn[name]).max(axis=0)
        if layer.weight_scales == "channel":
            largest = largest * np.resize(_HEADROOM, len(largest))
        else:
            largest = largest.max(keepdims=True)
        drawn[scale_name] = scale = np.where(largest > 0, largest / reach, 1).astype(np.float32)
        drawn[zero_name] = np.full(scale.shape, zero)
        drawn[name] = np.rint(drawn[name] / scale) + zero


def to_integers(array: Array, weight_type: str) -> Array:
    integers = np.array(array, order="C").astype(weight_type)
    if not np.array_equal(integers, array):
        raise BadInput(
            f"with --int8, the weights and their zero points must be {weight_type} integers; "
            "quantise them, or change --weight-type"
        )
    return integers


def dequantised(layer: Layer, inputs: Arrays) -> tuple[Layer, Arrays]:
    """The float layer whose weights are those that the integers stand for."""
    plain = replace(layer, int8=None)
    dropped = inputs_of(layer).keys() - inputs_of(plain).keys()
    weights = {
        names[0]: Weights(*(inputs[name].astype(np.float64) for name in names)).real
        for names in matrices_of(layer)
    }
    return plain, {name: a for name, a in inputs.items() if name not in dropped} | weights
