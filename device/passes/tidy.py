"""Clean-ups that always run, and change no result."""

from collections.abc import Callable

from ..ir.graph import Graph, Node
from ..ir.ops import Kind, kind_of


def in_bodies(graph: Graph, rewrite: Callable[[Graph], Graph]) -> list[Node]:
    """The graph's nodes, with `rewrite` applied to the body of each loop."""
    return [node.replace(body=rewrite(node.body)) if node.body else node for node in graph.nodes]


def _reaches_host(node: Node) -> bool:
    return any(inner.op == "emit" for inner in (node.body.walk() if node.body else [node]))


def drop_dead(graph: Graph) -> Graph:
    """Remove nodes whose results nothing uses."""
    needed = set(graph.outputs)
    kept = []
    for node in reversed(in_bodies(graph, drop_dead)):
        if not needed.isdisjoint(node.outputs) or _reaches_host(node):
            needed.update(node.reads)
            kept.append(node)
    return graph.with_nodes(reversed(kept))


def hoist_views(graph: Graph) -> Graph:
    """Move constants, and views that are the same at every step, out of loops."""
    nodes = []
    for node in in_bodies(graph, hoist_views):
        if node.body:
            varying = set(node.body.inputs)
            staying = []
            for inner in node.body.nodes:
                free = kind_of(inner) is Kind.VIEW or inner.op == "constant"
                if free and varying.isdisjoint(inner.inputs):
                    nodes.append(inner)
                else:
                    varying.update(inner.outputs)
                    staying.append(inner)
            node = node.replace(body=node.body.with_nodes(staying))
        nodes.append(node)
    return graph.with_nodes(nodes)
