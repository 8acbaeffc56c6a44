"""Dynamic int8's weights: integers, each matrix with its scale and its zero point."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..reference.stepwise.int8 import QUANTISERS, SCALE, WEIGHTS, ZERO_POINT, Weights
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, inputs_of, suffixes

_OFF_CENTRE = -5, 3, -7, 6, -2  # of zero points in turn, so that none can be taken for the middle
_HEADROOM = 1, 1.25, 1.5  # of the channels in turn, so that their scales differ on any data


def matrices_of(layer: Layer) -> Iterator[tuple[str, str, str]]:
    """The names of each quantised matrix, its scale and its zero point."""
    dynamic = layer.int8 in QUANTISERS
    for suffix in (suffix for sides in suffixes(layer) for suffix in sides if dynamic):
        for stem in WEIGHTS:
            yield stem + suffix, SCALE.format(stem) + suffix, ZERO_POINT.format(stem) + suffix


def quantise_weights(layer: Layer, drawn: Arrays) -> None:
    top = 63 if layer.reduce_range else 127
    middle = top if layer.weight_type == "uint8" else 0
    for turn, (name, scale_name, zero_name) in enumerate(matrices_of(layer)):
        largest = np.abs(drawn[name]).max(axis=0)
        if layer.weight_scales == "channel":
            largest = largest * np.resize(_HEADROOM, len(largest))
        else:
            largest = largest.max(keepdims=True)
        off_centre = _off_centre(layer, turn, len(largest))
        reach = top - np.abs(off_centre)
        drawn[scale_name] = scale = np.where(largest > 0, largest / reach, 1).astype(np.float32)
        drawn[zero_name] = middle + off_centre
        drawn[name] = np.rint(drawn[name] / scale) + drawn[zero_name]


def _off_centre(layer: Layer, turn: int, channels: int) -> Array:
    """Each zero point's distance from the middle. They differ as far as the runtime lets them.

    ONNX Runtime has one zero point for all channels of both directions, and for int8 channels
    only 0.
    """
    turns = np.full(channels, turn)
    if layer.int8 != "onnxruntime":
        turns += np.arange(channels)
    elif (layer.weight_type, layer.weight_scales) == ("int8", "channel"):
        return np.zeros(channels, int)
    elif layer.weight_scales == "channel" and layer.bidirectional:
        turns %= len(WEIGHTS)
    return np.take(_OFF_CENTRE, turns, mode="wrap")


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
