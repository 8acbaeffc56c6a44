"""Linear attention as a LinearAttention node, and back. It is (B, S, heads·width) to ONNX."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, defs, helper

from ...spec.cells.attention import LINEAR_ATTENTION
from ...spec.errors import BadInput
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, inputs_of, outputs_of
from ..support import Support
from . import onnx_models
from .onnx_models import ELEMENT_TYPES, Model, Node, checked, inexpressible, type_of, widened

OPERATOR = "LinearAttention"
SUPPORT = Support(
    "ONNX",
    ("data_type", "state_type", "update_rule", "decay", "omit", "batch_first", "empty_rows"),
    {LINEAR_ATTENTION.name: {}},
)
RESULTS = ("output", "present_state")
_SHOWS_STATES = "rnn-harness reads the output `states` of this node as y"

_OPERANDS = {"query": "q", "key": "k", "value": "v", "past_state": "s0"}
_OPERANDS |= {"decay": "g", "beta": "beta"}
_OPSET, _VALUE_HEADS_OPSET = 27, 29  # the first with the operator, and with v_num_heads
_CONTRIBUTED = "com.microsoft"
_DEFAULTS = {"update_rule": "gated_delta", "chunk_size": 64}


def result_shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    width = max(layer.query_heads, layer.value_heads) * layer.value_size
    return {
        "output": (layer.batch_size, layer.sequence_size, width),
        "present_state": outputs_of(layer)["s_last"].shape,
    }


def model_of(layer: Layer, inputs: Arrays) -> tuple[Model, Arrays]:
    feeds = {}
    for theirs, ours in _OPERANDS.items():
        if ours in inputs:
            array, data_type = inputs[ours], layer.state_type
            if ours != "s0":
                array, data_type = _turned(layer, array), layer.data_type
                array = array.reshape(*array.shape[:2], -1)
            dtype = helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[data_type])
            feeds[theirs] = np.array(array, dtype, order="C")
    operands = onnx_models.operand_list(_OPERANDS, feeds)
    attributes = {"q_num_heads": layer.query_heads, "kv_num_heads": layer.heads}
    attributes |= {n: getattr(layer, n) for n in _DEFAULTS if getattr(layer, n) != _DEFAULTS[n]}
    version = _OPSET
    if layer.value_heads > layer.heads:
        attributes["v_num_heads"], version = layer.value_heads, _VALUE_HEADS_OPSET
    # Only a past state can give the present one a type of its own.
    types = layer.data_type, layer.data_type if "s0" in layer.omit else layer.state_type
    graph = helper.make_graph(
        [helper.make_node(OPERATOR, operands, RESULTS, layer.cell, **attributes)],
        layer.cell,
        [onnx_models.value_like(name, array) for name, array in feeds.items()],
        [
            helper.make_tensor_value_info(name, ELEMENT_TYPES[data_type], shape)
            for (name, shape), data_type in zip(result_shapes(layer).items(), types, strict=True)
        ],
    )
    if version > (newest := defs.onnx_opset_version()):
        raise NotImplementedError(
            f"this layer needs opset {version}, and the installed onnx ends at {newest}; upgrade it"
        )
    opset = helper.make_opsetid("", version)
    return helper.make_model_gen_version(graph, opset_imports=[opset]), feeds


def from_results(layer: Layer, results: Mapping[str, Array]) -> Arrays:
    outputs = {}
    for name, array in checked(results, result_shapes(layer)):
        if name == "output":
            outputs["y"] = _turned(layer, array.reshape(*array.shape[:2], -1, layer.value_size))
        else:
            outputs["s_last"] = array
    return outputs


def read_outputs(layer: Layer, node: Node, values: Mapping[str, Array]) -> Arrays:
    """`values` has the node's outputs, under the names that the graph gives them."""
    results = {r: values[name] for r, name in zip(RESULTS, node.output, strict=False) if name}
    if node.doc_string == _SHOWS_STATES:
        ((_, states),) = checked({"states": values[node.output[2]]}, node_result_shapes(layer))
        results["output"] = states.reshape(result_shapes(layer)["output"])
    outputs = from_results(layer, results)
    if (rest := split_scale(node, layer)[1]) != 1:
        outputs["y"] = outputs["y"].astype(np.float64) / rest
    return outputs


def node_result_shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    """The shapes of the results and of `states`, which only a file's node can have."""
    rows, *state = outputs_of(layer)["s_last"].shape
    return result_shapes(layer) | {"states": (rows, layer.sequence_size, *state)}


def showing_states(node: Node) -> Node:
    """A copy of the node that is read with every step's state as y, one row a query head."""
    twin = NodeProto()
    twin.CopyFrom(node)
    twin.doc_string = _SHOWS_STATES
    return twin


def with_state_type(layer: Layer, inputs: Arrays) -> Arrays:
    if "s0" not in inputs:
        return inputs
    dtype = helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[layer.state_type])
    return inputs | {"s0": widened(inputs["s0"].astype(dtype))}


def _turned(layer: Layer, sequence: Array) -> Array:
    return sequence if layer.batch_first else sequence.swapaxes(0, 1)


def read_node(node: Node, values: Mapping[str, Array]) -> tuple[Layer, Arrays]:
    if node.domain not in ("", "ai.onnx", _CONTRIBUTED):
        raise inexpressible(node, "operator")
    most_outputs = 2 if node.domain == _CONTRIBUTED else 3
    if any(node.input[len(_OPERANDS) :]) or any(node.output[most_outputs:]):
        raise ValueError("it has too many inputs or outputs")
    named = zip(_OPERANDS.values(), node.input, strict=False)
    given = {ours: values[name] for ours, name in named if name}
    unread = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if not math.isfinite(scale := unread.pop("scale", 0.0)):
        raise inexpressible(node, f"scale, {scale:g}")
    layer = _layer(node, given, unread)

    inputs = {name: widened(array) for name, array in given.items()}
    if "beta" in inputs and inputs["beta"].shape[-1] == 1:
        inputs["beta"] = inputs["beta"].repeat(layer.value_heads, axis=-1)
    rows_first = layer.batch_size, layer.sequence_size
    shapes = {
        name: tensor.shape if name == "s0" else (*rows_first, *tensor.shape[2:])
        for name, tensor in inputs_of(layer).items()
    }
    if inputs.keys() != shapes.keys():
        raise inexpressible(node, f"inputs, which do not suit update_rule {layer.update_rule}")
    for theirs, ours in _OPERANDS.items():
        if shape := shapes.get(ours):
            packed_heads = shape if ours == "s0" else (*rows_first, math.prod(shape[2:]))
            if inputs[ours].shape != packed_heads:
                raise inexpressible(node, f"{theirs}, of shape {given[ours].shape}")
    inputs = {name: np.ascontiguousarray(inputs[name].reshape(shapes[name])) for name in shapes}
    if node.doc_string == _SHOWS_STATES:
        layer, inputs = _with_a_query_for_each_row(layer, inputs)
    with np.errstate(over="ignore"):
        q = (inputs["q"].astype(np.float64) * split_scale(node, layer)[0]).astype(given["q"].dtype)
    if (np.isinf(q) != np.isinf(inputs["q"])).any():
        raise inexpressible(node, f"scale, {scale:g}, with so large a query")
    return layer, with_state_type(layer, inputs | {"q": widened(q)})


def _with_a_query_for_each_row(layer: Layer, inputs: Arrays) -> tuple[Layer, Arrays]:
    heads, keys = layer.value_heads, layer.key_size
    q = np.tile(np.eye(keys, dtype=np.float32), (*inputs["q"].shape[:2], heads, 1))
    k = inputs["k"].repeat(heads // layer.heads, axis=2)
    return replace(layer, heads=heads, query_heads=heads * keys), inputs | {"q": q, "k": k}


def _layer(node: Node, given: Arrays, unread: dict[str, Any]) -> Layer:
    rows, steps, query_width = given["q"].shape
    query_heads, shared_heads = unread.pop("q_num_heads"), unread.pop("kv_num_heads")
    # In com.microsoft, kv_num_heads counts the values, and the keys may have fewer.
    value_heads = unread.pop("v_num_heads", 0) or shared_heads
    key_size = query_width // query_heads
    settings = {
        "update_rule": unread.pop("update_rule", b"").decode() or _DEFAULTS["update_rule"],
        "chunk_size": unread.pop("chunk_size", _DEFAULTS["chunk_size"]),
    }
    if unread.get("state_window") == 0:
        del unread["state_window"]
    if unread:
        raise inexpressible(node, f"attribute {', '.join(unread)}")
    try:
        return Layer(
            LINEAR_ATTENTION.name,
            sequence_size=steps,
            batch_size=rows,
            data_type=type_of(node, given["q"]),
            state_type="float",  # so ONNX says, whatever the type of past_state
            omit=() if "s0" in given else ("s0",),
            batch_first=True,
            decay="key" if "g" in given and given["g"].shape[-1] != value_heads else "head",
            heads=given["k"].shape[-1] // max(key_size, 1),
            query_heads=query_heads,
            value_heads=value_heads,
            key_size=key_size,
            value_size=given["v"].shape[-1] // value_heads,
            **settings,
        )
    except BadInput as problem:
        raise inexpressible(node, f"settings: {problem}") from None


def split_scale(node: Node, layer: Layer) -> tuple[float, float]:
    """The node's scale over ours, 1/√K: a power of two that q can take, and the rest, for y."""
    usual = 1 / math.sqrt(layer.key_size)
    given = next((each.f for each in node.attribute if each.name == "scale"), 0.0)
    scale = 1.0 if node.doc_string == _SHOWS_STATES else given or usual
    power = math.copysign(2.0 ** round(math.log2(abs(scale) / usual)), scale)
    return power, 1.0 if np.float32(power * usual) == np.float32(scale) else scale / power / usual
