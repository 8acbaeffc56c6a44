"""Puts a file's node, unchanged, in a model of its own."""

from onnx import NodeProto, helper, numpy_helper

from ...kernels.adapters import onnx_attention
from ...kernels.adapters.onnx_models import result_shapes, value_like
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays
from .graphs import Model, Node
from .running import OLDEST_IR
from .sites import ATTENTION


def with_every_step(node: Node) -> Node:
    """The node; or a twin that also returns Y, from which the reference restarts at each step."""
    if node.op_type == ATTENTION or any(node.output[:1]):
        return node
    twin = NodeProto()
    twin.CopyFrom(node)
    twin.output[:1] = ["every step"]
    for attribute in twin.attribute:
        if attribute.name == "output_sequence":
            attribute.i = 1
    return twin


def state_like(node: Node, operands: Arrays) -> Array:
    """The operand whose type a LinearAttention node's states have."""
    return operands[node.input[3] if any(node.input[3:4]) else node.input[0]]


def model_around(
    source: Model, node: Node, constants: Arrays, feeds: Arrays, layer: Layer
) -> bytes:
    """Constants are initializers, as in the file: a runtime packs those ahead of time."""
    values = constants | feeds
    first = values[node.input[0]]
    if node.op_type == ATTENTION:
        state = state_like(node, values)
        shapes, like = onnx_attention.node_result_shapes(layer), [first, state, state]
    else:
        shapes, like = result_shapes(layer), [first] * 3
    outputs = zip(node.output, like, shapes.values(), strict=False)
    graph = helper.make_graph(
        [node],
        "node",
        [value_like(name, array) for name, array in feeds.items()],
        [value_like(name, array, shape) for name, array, shape in outputs if name],
        [numpy_helper.from_array(a, name) for name, a in constants.items() if name not in feeds],
    )
    opsets = [each for each in source.opset_import if each.domain in ("", "ai.onnx", node.domain)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=max(source.ir_version, OLDEST_IR)
    )
    declare_type(model, layer.data_type)
    return bytes(model.SerializeToString())


def declare_type(model: Model, data_type: str) -> None:
    """Tells `evaluate` the type to compute in, since a float model may be declared narrower."""
    if data_type:
        model.metadata_props.add(key="rnn_harness.data_type", value=data_type)
