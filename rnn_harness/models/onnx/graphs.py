"""Walks ONNX graphs, whose nodes may hold further graphs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

Graph = Any  # onnx.GraphProto, or a FunctionProto where only its nodes matter
Model = Any  # onnx.ModelProto
Node = Any  # onnx.NodeProto

_SMALL = 1024  # elements. Shape inference has to see the values of such, as of Slice's axes


def is_small(tensor: Any) -> bool:
    return math.prod(tensor.dims) <= _SMALL


def subgraphs(node: Node) -> Iterator[Graph]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def walk(
    graph: Graph, owners: tuple[Node, ...] = (), outer: tuple[Graph, ...] = ()
) -> Iterator[tuple[Node, tuple[Node, ...], tuple[Graph, ...]]]:
    """Every node, with the nodes and the graphs that it lies in, outermost first."""
    scopes = (*outer, graph)
    for node in graph.node:
        yield node, owners, scopes
        for inner in subgraphs(node):
            yield from walk(inner, (*owners, node), scopes)


def stored_in(graph: Graph) -> dict[str, Any]:
    """Its initializers, by name."""
    sparse = {each.values.name: each for each in graph.sparse_initializer}
    return sparse | {each.name: each for each in graph.initializer}


def reads(node: Node) -> set[str]:
    """The names of a node's inputs, and of whatever its graphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {each.name for each in graph.input}.union(
            stored_in(graph), *(inner.output for inner in graph.node)
        )
        names |= {each.name for each in graph.output}.union(*map(reads, graph.node)) - own
    return names - {""}


def running_order(nodes: Sequence[Node]) -> Iterable[int]:
    """The nodes' positions. Some converters leave them unsorted, which runtimes put up with."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    needs = {at: {makers[n] for n in makers.keys() & reads(node)} for at, node in enumerate(nodes)}
    with suppress(CycleError):
        if any(earlier > at for at, own in needs.items() for earlier in own):
            return list(TopologicalSorter(needs).static_order())
    return needs


def ancestry(nodes: Iterable[Node], names: Iterable[str]) -> set[str]:
    """These names, and all that they are computed from."""
    makers = {name: node for node in nodes for name in node.output}
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += reads(makers[name]) if name in makers else ()
    return found
