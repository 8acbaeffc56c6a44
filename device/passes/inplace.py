"""Lets a result overwrite an input that nothing will read again."""

from ..ir.graph import Graph
from ..ir.overwriting import overwritable
from .tidy import in_bodies


def inplace(graph: Graph) -> Graph:
    graph = graph.with_nodes(in_bodies(graph, inplace))
    dead = overwritable(graph)
    return graph.with_nodes(
        node.replace(attrs={"in_place": dead[node][0], **node.attrs}) if dead.get(node) else node
        for node in graph.nodes
    )
