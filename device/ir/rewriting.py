"""Ways to splice new operations into a finished graph."""

from collections.abc import Callable, Collection

from .builder import Builder
from .graph import Graph, Node, Value
from .ops import Kind, kind_of

Change = Callable[[Builder, Value], Value]


def replace_nodes(graph: Graph, replacement: Callable[[Builder, Node], Value | None]) -> Graph:
    """Wherever `replacement` builds a value, that becomes the node's result, in loops too."""
    nodes = []
    for node in graph.nodes:
        g = Builder()
        with g.named(node.name):
            value = None if node.body else replacement(g, node)
        if node.body:
            nodes.append(node.replace(body=replace_nodes(node.body, replacement)))
        elif value is None:
            nodes.append(node)
        else:
            same = node.replace(op="reshape", inputs=[value], attrs={"shape": value.shape})
            nodes += [*g.nodes, same]
    return graph.with_nodes(nodes)


def again(g: Builder, node: Node, *inputs: Value) -> Value:
    """The node's operation once more, with other inputs if they are given."""
    return g.apply(node.op, *(inputs or node.inputs), type=node.output.type, **node.attrs)


def change_inputs(
    graph: Graph, names: Collection[str], change: Change, backward_only: bool = False
) -> Graph:
    """The operations see changed inputs: all of them, or only those of the backward pass."""
    g = Builder()
    with g.named("changed"):
        swaps = {value: change(g, value) for value in graph.inputs if value.name in names}
        kept = [node for node in graph.nodes if backward_only and not node.backward]
        for node in kept:  # the backward pass may reach an input through the forward one's views
            if kind_of(node) is Kind.VIEW and not swaps.keys().isdisjoint(node.inputs):
                swaps[node.output] = again(g, node, *(swaps.get(v, v) for v in node.inputs))
    rest = graph.with_nodes(graph.nodes[len(kept) :]).substitute(swaps)
    return Graph(graph.inputs, [*kept, *g.nodes, *rest.nodes], rest.outputs)


def change_outputs(graph: Graph, chosen: Callable[[int], bool], change: Change) -> Graph:
    """`chosen` takes an output's position."""
    g = Builder()
    with g.named("changed"):
        outputs = [change(g, v) if chosen(i) else v for i, v in enumerate(graph.outputs)]
    return Graph(graph.inputs, [*graph.nodes, *g.nodes], outputs)
