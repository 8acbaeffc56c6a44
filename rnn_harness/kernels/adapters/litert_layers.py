"""Writes a layer as one of LiteRT's fused sequence operators, as its converter does."""

from collections.abc import Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...data.conventions import PEEPHOLES
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays
from ..support import Support
from .litert_graph import Graph, Operator, Tensor, constant, quantized

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
GATES = ("input", "forget", "cell", "output")
# An LSTM's operands in order, each as our name for it and its gate. A Layer lacks b_p and w_norm.
OPERANDS = (
    ("x", ""),
    *((stem, gate) for stem in ("w_x", "w_h") for gate in GATES),
    *(("w_c", gate) for gate in PEEPHOLES),
    *(("b", gate) for gate in GATES),
    *((stem, "") for stem in ("w_p", "b_p", "h", "c")),
    *(("w_norm", gate) for gate in GATES),
)
INTEGER_TYPES = dict.fromkeys(("x", "w_x", "w_h", "w_p", "h"), "int8")
INTEGER_TYPES |= {"w_c": "int16", "c": "int16", "b": "int32", "b_p": "int32"}
ACTIVATIONS = {"tanh": "TANH", "relu": "RELU", "identity": "NONE"}

SUPPORT = Support(
    "LiteRT",
    (
        *("cell_order", "no_input_weights", "omit", "packed", "reverse", "bidirectional"),
        *("num_layers", "output_all_sequence", "batch_first", "empty_rows"),
        *("peepholes", "projection_size", "cell_clip"),
    ),
    {
        "rnn": {"data_type": ("float",), "activation": ("tanh", "relu")},
        "lstm": {
            "data_type": ("float",),
            "activation": tuple(ACTIVATIONS),
            "coupled_gate": (None, "input"),
            "int8": (None, "full"),
        },
    },
)


def graph_of(layer: Layer, inputs: Arrays) -> Graph:
    """One direction of one level, whose parameters are in `inputs` under their stems."""
    rows, width = layer.batch_size, layer.projection_size or layer.output_size
    sizes = (layer.sequence_size, rows)[:: -1 if layer.batch_first else 1]

    def tensor(name: str, stem: str, *shape: int, variable: bool = False) -> Tensor:
        if not layer.int8:
            return Tensor(name, "float32", shape, variable=variable)
        scale = quantized(inputs[f"{stem}_scale"][0], inputs.get(f"{stem}_zero_point", [0])[0])
        return Tensor(name, INTEGER_TYPES.get(stem, "int8"), shape, None, variable, (), scale)

    x, y = tensor("x", "x", *sizes, len(inputs["w_x"])), tensor("y", "h", *sizes, width)
    h = tensor("h", "h", rows, width, variable=True)
    settings = {
        "timeMajor": not layer.batch_first,
        "fusedActivationFunction": getattr(
            schema.ActivationFunctionType, ACTIVATIONS[layer.activation]
        ),
    }
    bias = np.zeros(layer.gate_width, INTEGER_TYPES["b"] if layer.int8 else np.float32)
    inputs = {"b": bias} | inputs  # which is not optional
    if layer.cell == "rnn":
        weights = [constant(stem, inputs[stem].T) for stem in ("w_x", "w_h", "b")]
        options = schema.SequenceRNNOptionsT(**settings)
        operator = Operator("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *weights, h], [y], options)
        return Graph([x], [operator], [y])

    c = tensor("c", "c", rows, layer.output_size, variable=True)
    operands = {("x", ""): x, ("h", ""): h, ("c", ""): c} | dict(_weights(layer, inputs))
    options = schema.UnidirectionalSequenceLSTMOptionsT(cellClip=layer.cell_clip, **settings)
    operator = Operator(LSTM, [operands.get(each) for each in OPERANDS], [y], options)
    if layer.int8:  # the first four are for layer norm
        hidden = tensor("hidden", "hidden" if layer.projection_size else "h", 0)
        operator.intermediates = [*(Tensor(gate, "float32", (0,)) for gate in GATES), hidden]
    return Graph([x], [operator], [y])


def _weights(layer: Layer, inputs: Arrays) -> Iterator[tuple[tuple[str, str], Tensor]]:
    scales = dict(inputs)
    if layer.int8:
        scales["b_scale"] = inputs["x_scale"] * inputs["w_x_scale"]
    for stem, gate in OPERANDS:
        if stem == "x" or stem not in inputs or gate == layer.coupled_gate:
            continue
        order = PEEPHOLES if stem == "w_c" else layer.cell_order if gate else ("",)
        block = _blocks(stem, inputs[stem], len(order))[at := order.index(gate)]
        scale = quantized(scales[f"{stem}_scale"][at]) if layer.int8 else None
        yield (stem, gate), constant(f"{stem} {gate}", block, scale)


def _blocks(stem: str, array: Array, count: int) -> list[Array]:
    """LiteRT has a tensor for each gate, with a row for each unit."""
    return list(array) if stem == "w_c" else np.split(array.T, count)


def joined(stem: str, blocks: list[Array]) -> Array:
    """The inverse of `_blocks`."""
    return np.stack(blocks) if stem == "w_c" else np.ascontiguousarray(np.concatenate(blocks).T)
