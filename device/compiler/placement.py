"""Finds the weights that can be loaded straight onto the tiles that multiply by them.

A graph input has one layout, and the host may load it in any. So, as with poplibs' createWeights,
the first matmul that takes it as its right operand decides. Any other has to fetch it.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

from ..ir.graph import Graph, Node, Value
from ..ir.ops import Kind, kind_of
from .mapping import Window

Parts = list[tuple[Value, Window]]  # the inputs that a matrix shows, and which part of each


def placeable_operands(graph: Graph) -> dict[Value, Parts]:
    """Right operands that are made of inputs, and between them show each element just once."""
    views = {node.output: node for node in graph.walk() if node.op in ("slice", "concat")}
    matrices = {value for value in graph.inputs if len(value.shape) == 2}
    operands = dict.fromkeys(n.inputs[1] for n in graph.walk() if kind_of(n) is Kind.MATMUL)
    found: dict[Value, Parts] = {}
    for operand in operands:
        if parts := _parts(operand, views, matrices):
            taken = [part for others in (*found.values(), parts) for part in others]
            if not any(a is b and x.overlaps(y) for (a, x), (b, y) in combinations(taken, 2)):
                found[operand] = parts
    while spoilt := _partly_shown(found):
        found = {
            operand: parts
            for operand, parts in found.items()
            if spoilt.isdisjoint(value for value, _ in parts)
        }
    return found


def _partly_shown(found: Mapping[Value, Parts]) -> set[Value]:
    shown: defaultdict[Value, int] = defaultdict(int)
    for parts in found.values():
        for value, window in parts:
            shown[value] += len(window.spans[0]) * len(window.spans[1])
    return {value for value, elements in shown.items() if elements < value.size}


def _parts(value: Value, views: Mapping[Value, Node], matrices: set[Value]) -> Parts:
    """The parts of `matrices` that the value shows; none unless it only slices and joins them."""
    if value in matrices:
        return [(value, Window((range(value.shape[0]), range(value.shape[1])), (0, 0)))]
    if value not in views:
        return []
    node = views[value]
    axis, offset = node.attrs["axis"], -node.attrs.get("start", 0)
    parts: Parts = []
    for source in node.inputs:
        if not (inner := _parts(source, views, matrices)):
            return []
        parts += [(base, window.moved(axis, offset, value.shape[axis])) for base, window in inner]
        offset += source.shape[axis]
    return [(base, window) for base, window in parts if all(window.spans)]
