"""Writes one level of a layer as an ONNX model of one RNN, LSTM or GRU node, as exporters do."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ...data.conventions import ONNX_GATES, ONNX_PEEPHOLES, PEEPHOLES, reorder
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Shape, suffixes
from ..support import Support
from . import onnx_int8
from .runtime_form import USUAL_OPTIONS

Model = Any  # onnx.ModelProto
Node = Any  # onnx.NodeProto

OPERANDS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P", *onnx_int8.OPERANDS)
ACTIVATIONS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "hard_sigmoid": "HardSigmoid",
    "identity": "Affine",
}
# The field of Layer that each entry of the attribute `activations` stands for, in one direction.
ACTIVATION_FIELDS = {
    "rnn": ("activation",),
    "gru": ("recurrent_activation", "activation"),
    "lstm": ("recurrent_activation", "activation", "activation"),
}
DEFAULT_ACTIVATIONS = {"activation": "tanh", "recurrent_activation": "sigmoid"}
ELEMENT_TYPES = {
    "half": TensorProto.FLOAT16,
    "float": TensorProto.FLOAT,
    "bfloat16": TensorProto.BFLOAT16,
}
_OPSET, _BFLOAT16_OPSET = 14, 22  # the first with `layout`, and with that type

_GATED = dict.fromkeys(DEFAULT_ACTIVATIONS, tuple(ACTIVATIONS))
SUPPORT = Support(
    "ONNX",
    (*USUAL_OPTIONS, "reset_after", "peepholes", "clip", "hard_sigmoid_slope"),
    {
        "rnn": {"activation": ("relu", "tanh", "sigmoid")},
        "lstm": _GATED | {"coupled_gate": (None, "forget"), "int8": (None, "onnxruntime")},
        "gru": _GATED,
    },
)


def checked(
    results: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]
) -> Iterator[tuple[str, Array]]:
    """A runtime's results, as arrays that numpy can compute with."""
    for name, result in results.items():
        array = widened(np.asarray(result))
        if array.shape != shapes[name]:
            raise ValueError(f"{name} has shape {array.shape}, where ONNX has {shapes[name]}")
        yield name, array


def widened(array: Array) -> Array:
    """We hold bfloat16, which is opaque to numpy, as float32."""
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def inexpressible(node: Node, what: str) -> NotImplementedError:
    return NotImplementedError(f"no layer expresses this {node.op_type} node's {what}")


def type_of(node: Node, operand: Array) -> str:
    for ours, theirs in ELEMENT_TYPES.items():
        if theirs == helper.np_dtype_to_tensor_dtype(operand.dtype):
            return ours
    raise inexpressible(node, f"type, {operand.dtype}")


def value_like(name: str, array: Array, shape: Shape | None = None) -> Any:
    """Declares a graph's value of this array's type, and by default of its shape."""
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, shape or array.shape)


def operand_list(roles: Iterable[str], present: Container[str]) -> list[str]:
    """A node's inputs: an absent one is an empty name, or is left out at the end."""
    operands = [name if name in present else "" for name in roles]
    while not operands[-1]:
        operands.pop()
    return operands


def constants_of(activation: str, slope: float) -> tuple[float, ...]:
    """An activation's alpha and beta, if it takes them."""
    return {"hard_sigmoid": (slope, 0.5), "identity": (1.0, 0.0)}.get(activation, ())


def result_shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    """The operator's outputs, in order."""
    steps, rows, sides = layer.sequence_size, layer.batch_size, layer.directions
    sequence = (rows, steps, sides) if layer.batch_first else (steps, sides, rows)
    state = (rows, sides) if layer.batch_first else (sides, rows)
    shapes = {"Y": sequence} | {f"Y_{name}": state for name in layer.states}
    return {name: (*shape, layer.output_size) for name, shape in shapes.items()}


def model_of(layer: Layer, inputs: Arrays, level: int) -> tuple[Model, Arrays]:
    """The model, which holds the weights, and its feeds. `inputs["x"]` is this level's input."""
    element_type = ELEMENT_TYPES[layer.data_type]
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    weights = {name: a.astype(dtype) for name, a in _weights(layer, inputs, level).items()}
    feeds = {name: np.array(a, dtype, order="C") for name, a in _data(layer, inputs, level).items()}
    if "lengths" in inputs:
        feeds["sequence_lens"] = inputs["lengths"].astype(np.int32)
    operator, domain, opsets = layer.cell.upper(), None, []
    if layer.int8:
        weights |= onnx_int8.operands_of(layer, inputs, level)
        operator, domain = onnx_int8.OPERATOR, onnx_int8.DOMAIN
        opsets = [helper.make_opsetid(domain, 1)]
    operands = operand_list(OPERANDS, weights | feeds)
    feeds = {name: feeds[name] for name in operands if name in feeds}  # in the graph's order
    results = result_shapes(layer)
    node = helper.make_node(
        operator, operands, results, layer.cell, None, domain, **_attributes(layer)
    )
    graph = helper.make_graph(
        [node],
        layer.cell,
        [value_like(name, array) for name, array in feeds.items()],
        [helper.make_tensor_value_info(name, element_type, s) for name, s in results.items()],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opset = helper.make_opsetid("", _BFLOAT16_OPSET if layer.data_type == "bfloat16" else _OPSET)
    model = helper.make_model_gen_version(graph, opset_imports=[opset])
    model.opset_import.extend(opsets)
    return model, feeds


def _weights(layer: Layer, inputs: Arrays, level: int) -> Arrays:
    sides = suffixes(layer)[level]

    def stacked(stem: str) -> Array:
        arrays = (inputs.get(stem + side, np.zeros(layer.gate_width)) for side in sides)
        return np.stack([reorder(a, layer.cell_order, ONNX_GATES[layer.cell]).T for a in arrays])

    weights = {"W": stacked("w_x"), "R": stacked("w_h")}
    if "b" in inputs or "b_h" in inputs:
        weights["B"] = np.concatenate([stacked("b"), stacked("b_h")], axis=1)
    if layer.peepholes:
        rows = np.stack([inputs["w_c" + side].ravel() for side in sides])
        weights["P"] = reorder(rows, PEEPHOLES, ONNX_PEEPHOLES)
    return weights


def _data(layer: Layer, inputs: Arrays, level: int) -> Arrays:
    data = {"X": inputs["x"]}
    for state in layer.states:
        if f"{state}0" in inputs:
            shape = layer.num_layers, layer.directions, layer.batch_size, layer.output_size
            initial = inputs[f"{state}0"].reshape(shape)[level]
            data[f"initial_{state}"] = initial.swapaxes(0, 1) if layer.batch_first else initial
    return data


def _attributes(layer: Layer) -> dict[str, Any]:
    """The attributes that differ from their defaults: some runtimes refuse any mention."""
    fields = ACTIVATION_FIELDS[layer.cell] * layer.directions
    used = [getattr(layer, field) for field in fields]
    usual = used == [DEFAULT_ACTIVATIONS[field] for field in fields]
    constants = [pair for name in used if (pair := constants_of(name, layer.hard_sigmoid_slope))]
    attributes = {
        "hidden_size": layer.output_size,
        "direction": "bidirectional" if layer.bidirectional else "reverse" if layer.reverse else "",
        "activations": [] if usual else [ACTIVATIONS[name] for name in used],
        "activation_alpha": [float(alpha) for alpha, _ in constants],
        "activation_beta": [beta for _, beta in constants],
        "clip": float(layer.clip),  # a Python int would make an attribute of the wrong type
        "input_forget": int(layer.coupled_gate == "forget"),
        "layout": int(layer.batch_first),
        "linear_before_reset": int(layer.reset_after),
    }
    return {name: value for name, value in attributes.items() if value}
