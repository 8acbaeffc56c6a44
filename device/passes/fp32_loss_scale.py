"""Keeps the loss scale in float, up to the first operation that combines it with something else.

A scale beyond 65504 does not fit in half, though the gradients that it multiplies may.
"""

from ..ir.formats import FLOAT
from ..ir.graph import Graph, GraphError, Node, Value

# These take a float scale as their last input, and still give the narrow type.
_LOSS_GRADIENTS = ("nll_grad", "softmax_nll_grad", "l1_grad")


def fp32_loss_scale(graph: Graph) -> Graph:
    wide: dict[Value, Value] = {}  # the scale and what is made from it alone, as float
    nodes: list[Node] = []
    for node in graph.nodes:
        narrow_scale = node.op == "loss_scale" and node.output.type != FLOAT
        if not narrow_scale and wide.keys().isdisjoint(node.reads):
            nodes.append(node)
            continue
        if node.op in ("cast", "loop"):
            raise GraphError(
                f"the loss scale feeds the {node.op} {node.name}, so it cannot be kept in float; "
                "combine it with another tensor first, or turn fp32-loss-scale off"
            )
        inputs = [wide.get(value, value) for value in node.inputs]
        if node.op in _LOSS_GRADIENTS and node.inputs[0] not in wide:
            nodes.append(node.replace(inputs=inputs))
        elif all(value in wide for value in node.inputs):
            wide |= {value: Value(value.name, value.shape, FLOAT) for value in node.outputs}
            nodes.append(_in_float(node, inputs, [wide[value] for value in node.outputs]))
        else:
            nodes += _between_casts(node, inputs)
    return Graph(graph.inputs, nodes, [wide.get(value, value) for value in graph.outputs])


def _in_float(node: Node, inputs: list[Value], outputs: list[Value]) -> Node:
    partials = {"partials": FLOAT} if node.op == "matmul" else {}  # only half has half partials
    return node.replace(inputs=inputs, outputs=outputs, attrs={**node.attrs, **partials})


def _between_casts(node: Node, inputs: list[Value]) -> list[Node]:
    nodes = []
    for position, value in enumerate(inputs):
        if value.type != FLOAT:
            up = inputs[position] = Value(f"{node.name}/up{position}", value.shape, FLOAT)
            nodes.append(Node(up.name, "cast", [value], [up], {}))
    result = Value(f"{node.name}/float", node.output.shape, FLOAT)
    down = Node(f"{node.name}/down", "cast", [result], node.outputs, {})
    return [*nodes, _in_float(node, inputs, [result]), down]
