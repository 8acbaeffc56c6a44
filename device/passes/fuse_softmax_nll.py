"""Fuses the gradients of a softmax and of the NLL that follows it: probabilities minus one-hot.

Apart, they divide by a probability only to multiply by it again, and the quotient can overflow.
Where it can, the fused operation also takes over the loss, as one more column of its result.
"""

from ..ir.formats import FLOAT
from ..ir.graph import Graph, Node, Value
from .tidy import in_bodies


def fuse_softmax_nll(graph: Graph) -> Graph:
    nodes = in_bodies(graph, fuse_softmax_nll)
    for node in graph.nodes:
        if node.op == "softmax_grad" and (nll_grad := _partner(graph, node)):
            nodes = _fused(nodes, node, nll_grad)
    return graph.with_nodes(nodes)


def _before_reshapes(graph: Graph, value: Value) -> Value:
    node = graph.producers.get(value)
    return _before_reshapes(graph, node.inputs[0]) if node and node.op == "reshape" else value


def _partner(graph: Graph, softmax_grad: Node) -> Node | None:
    """The NLL gradient that is all of this softmax's incoming gradient, over the same rows."""
    p, dy = softmax_grad.inputs
    node = graph.producers.get(_before_reshapes(graph, dy))
    if not node or node.op != "nll_grad" or node.output.shape != p.shape:
        return None
    return node if _before_reshapes(graph, node.inputs[0]) is p else None


def _fused(nodes: list[Node], softmax_grad: Node, nll_grad: Node) -> list[Node]:
    end = nodes.index(softmax_grad)
    attrs = {**nll_grad.attrs, "with_loss": False}
    fused = softmax_grad.replace(op="softmax_nll_grad", inputs=nll_grad.inputs, attrs=attrs)
    for start, node in enumerate(nodes[:end]):
        if node.op == "nll" and (node.inputs, node.attrs) == (fused.inputs[:3], nll_grad.attrs):
            # The fused operation moves up to where the loss was, and takes its scale along.
            early = _ancestors(fused.inputs[-1], nodes[start:end])
            if node not in early:
                late = [other for other in nodes[start + 1 : end] if other not in early]
                return [*nodes[:start], *early, *_with_loss(fused, node), *late, *nodes[end + 1 :]]
    return [*nodes[:end], fused, *nodes[end + 1 :]]


def _ancestors(value: Value, nodes: list[Node]) -> list[Node]:
    needed, found = {value}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
            found.append(node)
    return found[::-1]


def _with_loss(fused: Node, nll: Node) -> list[Node]:
    (rows, classes), type = fused.output.shape, fused.output.type
    both = Value(f"{fused.name}/with_loss", (rows, classes + 1), type)
    column = Value(f"{nll.name}/column", (rows, 1), type)
    wide = Value(f"{nll.name}/float", (rows, 1), FLOAT)

    def columns(part: Value, start: int, stop: int) -> Node:
        return Node(part.name, "slice", [both], [part], {"axis": 1, "start": start, "stop": stop})

    return [
        fused.replace(outputs=[both], attrs={**fused.attrs, "with_loss": True}),
        columns(fused.output, 0, classes),
        columns(column, classes, classes + 1),
        Node(wide.name, "cast", [column], [wide], {}),
        nll.replace(op="divide", inputs=[wide, nll.inputs[2]], attrs={}),
    ]
