"""Turns a sum of padded slices into a concatenation, which is only a view.

The gradient of a slice is a padded tensor, so every sliced value gives such a sum. The rewrite
applies where the pieces line up: side by side on one axis, and level on all the others.
"""

from itertools import pairwise
from typing import NamedTuple

from ..ir.graph import Graph, Node, Shape, Value
from .tidy import in_bodies


class _Piece(NamedTuple):
    value: Value
    starts: Shape
    zero: Value

    def span(self, axis: int) -> tuple[int, int]:
        return self.starts[axis], self.starts[axis] + self.value.shape[axis]


def pad_sum(graph: Graph) -> Graph:
    pieces: dict[Value, list[_Piece]] = {}  # for values that are zero outside these pieces
    nodes: list[Node] = []
    for node in in_bodies(graph, pad_sum):
        if node.op == "pad":
            inner, zero = node.inputs
            known = pieces.get(inner, [_Piece(inner, (0,) * len(inner.shape), zero)])
            pieces[node.output] = [_moved(piece, node.attrs["starts"]) for piece in known]
        elif node.op == "add" and all(value in pieces for value in node.inputs):
            joined = [piece for value in node.inputs for piece in pieces[value]]
            if (axis := _axis_of_line(joined)) is not None:
                pieces[node.output] = joined
                nodes += _concatenation(joined, axis, node.output)
                continue
        nodes.append(node)
    return graph.with_nodes(nodes)


def _moved(piece: _Piece, offsets: Shape) -> _Piece:
    return piece._replace(starts=tuple(a + b for a, b in zip(piece.starts, offsets, strict=True)))


def _axis_of_line(pieces: list[_Piece]) -> int | None:
    axes = range(len(pieces[0].starts))
    differing = [axis for axis in axes if len({piece.span(axis) for piece in pieces}) > 1]
    if len(differing) != 1:
        return None
    spans = sorted(piece.span(differing[0]) for piece in pieces)
    overlap = any(before[1] > after[0] for before, after in pairwise(spans))
    return None if overlap else differing[0]


def _concatenation(pieces: list[_Piece], axis: int, total: Value) -> list[Node]:
    """Nodes that define `total` as the pieces in order, with zeros between and around them."""
    pieces = sorted(pieces, key=lambda piece: piece.span(axis))
    first = pieces[0]
    nodes: list[Node] = []

    def resized(name: str, length: int) -> Value:
        shape = (*first.value.shape[:axis], length, *first.value.shape[axis + 1 :])
        return Value(f"{total.name}/{name}", shape, total.type)

    parts = [first.value]
    for before, after in pairwise(pieces):
        if gap := after.span(axis)[0] - before.span(axis)[1]:
            zeros = resized(f"gap{len(parts)}", gap)
            nodes.append(
                Node(zeros.name, "broadcast", [first.zero], [zeros], {"shape": zeros.shape})
            )
            parts.append(zeros)
        parts.append(after.value)
    line = resized("line", sum(part.shape[axis] for part in parts))
    if line.shape == total.shape:
        return [*nodes, Node(total.name, "concat", parts, [total], {"axis": axis})]
    around = {"starts": first.starts, "shape": total.shape}
    return [
        *nodes,
        Node(line.name, "concat", parts, [line], {"axis": axis}),
        Node(total.name, "pad", [line, first.zero], [total], around),
    ]
