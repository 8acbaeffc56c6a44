"""PyTorch's dynamic quantised LSTM and GRU, holding the very integers that they are given."""

import warnings
from typing import Any

import numpy as np
import torch

from ...data.conventions import TORCH_GATES, TORCH_PARAMETERS, reorder
from ...reference.stepwise.int8 import SCALE, WEIGHTS, ZERO_POINT
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name


def module_of(layer: Layer, inputs: Arrays, levels: int) -> Any:
    """A quantised module of the layer's lowest `levels` levels."""
    with warnings.catch_warnings(action="ignore"):  # that quantised tensors are deprecated
        module = getattr(torch.ao.nn.quantized.dynamic, layer.cell.upper())(
            layer.input_size,
            layer.output_size,
            num_layers=levels,
            bidirectional=layer.bidirectional,
            batch_first=layer.batch_first,
            dtype=torch.qint8,
        )
        parameters = {}
        for level, side in np.ndindex(levels, layer.directions):
            suffix = str(Name("", level or None, bool(side)))
            for ours, theirs in TORCH_PARAMETERS.items():
                parameter = _weights if ours in WEIGHTS else _bias
                name = str(Name(theirs, level, bool(side)))
                parameters[name] = parameter(layer, inputs, ours, suffix)
        module.set_weight_bias(parameters)
    return module


def _tensor(layer: Layer, blocks: Array) -> torch.Tensor:
    return torch.from_numpy(reorder(blocks, layer.cell_order, TORCH_GATES[layer.cell]).T.copy())


def _bias(layer: Layer, inputs: Arrays, stem: str, suffix: str) -> torch.Tensor:
    return _tensor(layer, inputs.get(stem + suffix, np.zeros(layer.gate_width, np.float32)))


def _weights(layer: Layer, inputs: Arrays, stem: str, suffix: str) -> torch.Tensor:
    shift = 128 if layer.weight_type == "uint8" else 0  # PyTorch has only int8
    integers = _tensor(layer, (inputs[stem + suffix].astype(np.int64) - shift).astype(np.int8))
    scale = inputs[SCALE.format(stem) + suffix].astype(np.float64)
    zero_point = inputs[ZERO_POINT.format(stem) + suffix].astype(np.int64) - shift
    if layer.weight_scales == "tensor":
        return torch._make_per_tensor_quantized_tensor(integers, scale.item(), zero_point.item())
    scales, zero_points = _tensor(layer, scale), _tensor(layer, zero_point)
    return torch._make_per_channel_quantized_tensor(integers, scales, zero_points, 0)
