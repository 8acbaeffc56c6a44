"""What sets ONNX Runtime's DynamicQuantizeLSTM apart from an LSTM node."""

from typing import Any

import numpy as np

from ...data.conventions import ONNX_GATES, reorder
from ...reference.stepwise.int8 import SCALE, ZERO_POINT
from ...spec.layer import Layer
from ...spec.tensors import Arrays, suffixes

OPERATOR, DOMAIN = "DynamicQuantizeLSTM", "com.microsoft"
_MATRICES = {"W": "w_x", "R": "w_h"}  # which, unlike an LSTM's, lie as ours do
# They follow an LSTM's operands. Each has a row for a direction, or one number.
_FACTORS = {
    part.format(theirs): part.format(ours)
    for theirs, ours in _MATRICES.items()
    for part in (SCALE, ZERO_POINT)
}
OPERANDS = tuple(_FACTORS)


def operands_of(layer: Layer, inputs: Arrays, level: int) -> Arrays:
    if layer.batch_first:
        raise NotImplementedError(f"{OPERATOR} has no --batch-first")
    operands = {}
    for theirs, ours in (_MATRICES | _FACTORS).items():
        array = np.stack([inputs[ours + side] for side in suffixes(layer)[level]])
        if theirs in _FACTORS and layer.weight_scales == "tensor":
            operands[theirs] = array[:, 0]
        else:
            operands[theirs] = reorder(array, layer.cell_order, ONNX_GATES[layer.cell])
    return operands


def settings_of(operands: Arrays) -> dict[str, Any]:
    by_channel = any(operands[name].ndim > 1 for name in _FACTORS)
    return {
        "int8": "onnxruntime",
        "weight_type": operands["W"].dtype.name,
        "weight_scales": "channel" if by_channel else "tensor",
    }


def weights_of(layer: Layer, operands: Arrays, side: int) -> Arrays:
    """One direction's matrices, scales and zero points, by their stems."""
    width = layer.gate_width if layer.weight_scales == "channel" else 1
    return {ours: operands[theirs][side] for theirs, ours in _MATRICES.items()} | {
        ours: np.full(width, operands[theirs][side]) for theirs, ours in _FACTORS.items()
    }
