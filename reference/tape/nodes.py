"""What a tape is made of: nodes, each an operation on earlier ones.

    given       a value from outside, by name
    constant    an array
    named       its operand, under a name
    previous    a node's value one step earlier; zero at the first step
    sum  negate  product  function  maximum  reduce  matmul
    zero        exact zeros, for each step and row of its operand
    blend       w·a + (1 - w)·b
    slice  place  reshape  transpose  broadcast     rearrangements, which round nothing
    matrix      a parameter, made ready for matmul

and only on the way back, or in overrides:

    slope  through      a function's derivative, and a gradient times that
    wins                the derivative of a maximum
    contrast            g·a - g·b
    over_time           a parameter's gradient: the sum over all steps and rows
    mask  kept  altered  rebudgeted

budget/operations.py gives each its value and its budget.
"""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import accumulate, count
from operator import attrgetter
from typing import Any

import numpy as np

Shape = tuple[int, ...]
REARRANGEMENTS = ("slice", "place", "reshape", "transpose", "broadcast")
_serials = count()


class Node:
    """`shape` leaves out the steps and the rows. A `static` node is the same for all of them."""

    __slots__ = ("detail", "op", "operands", "serial", "shape", "static")

    def __init__(
        self,
        op: str,
        operands: Sequence["Node"],
        shape: Shape,
        detail: Any = None,
        static: bool | None = None,
    ) -> None:
        self.op, self.operands, self.shape, self.detail = op, tuple(operands), shape, detail
        self.static: bool = all(each.static for each in operands) if static is None else static
        self.serial = next(_serials)

    def on(self, operands: Sequence["Node"]) -> "Node":
        """The same operation on other operands."""
        if tuple(operands) == self.operands:
            return self
        static = True if self.op == "over_time" else None
        return Node(self.op, operands, self.shape, self.detail, static)


def ancestry(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they need, operands first. It stops short of `known` nodes."""
    found, stack = set(), list(roots)
    while stack:
        if (node := stack.pop()) not in found and node not in known:
            found.add(node)
            stack += node.operands
    return sorted(found, key=attrgetter("serial"))


def rewriter(change: Callable[[Node, Node], Node]) -> Callable[[Node], Node]:
    """Maps nodes to a new graph. `change` gets the old node, and its copy on the new operands."""
    done: dict[Node, Node] = {}

    def rewritten(root: Node) -> Node:
        for node in ancestry([root], done):
            if node not in done:  # `change` may have asked for it meanwhile
                done[node] = change(node, node.on([done[each] for each in node.operands]))
        return done[root]

    return rewritten


def given(name: str, shape: Shape, static: bool = False) -> Node:
    return Node("given", (), shape, name, static)


def constant(value: Any) -> Node:
    array = np.array(value, np.float64)
    return Node("constant", (), array.shape, array)


def unary(op: str, node: Node, detail: Any = None) -> Node:
    return Node(op, [node], node.shape, detail)


def elementwise(op: str, *operands: Node, detail: Any = None) -> Node:
    if len(shapes := {each.shape for each in operands}) == 1:
        return Node(op, operands, shapes.pop(), detail)
    rank = max(map(len, shapes))
    aligned = [reshape(each, (1,) * (rank - len(each.shape)) + each.shape) for each in operands]
    return Node(op, aligned, np.broadcast_shapes(*(each.shape for each in aligned)), detail)


def add(*terms: Node) -> Node:
    return terms[0] if len(terms) == 1 else elementwise("sum", *terms)


def multiply(a: Node, b: Node) -> Node:
    return elementwise("product", a, b)


def reshape(node: Node, shape: Shape) -> Node:
    return node if shape == node.shape else Node("reshape", [node], shape, shape)


def transpose(node: Node, axes: Sequence[int]) -> Node:
    return Node("transpose", [node], tuple(node.shape[axis] for axis in axes), tuple(axes))


def broadcast(node: Node, shape: Shape) -> Node:
    return node if shape == node.shape else Node("broadcast", [node], shape, shape)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def sliced(node: Node, axis: int, part: slice) -> Node:
    whole = range(node.shape[axis])
    if whole[part] == whole:
        return node
    return Node("slice", [node], with_size(node.shape, axis, len(whole[part])), (axis, part))


def placed(pieces: Sequence[Node], axis: int, parts: Sequence[slice], size: int) -> Node:
    """Each piece in its own part of the axis, and zeros elsewhere."""
    shape = with_size(pieces[0].shape, axis, size)
    return Node("place", pieces, shape, (axis, tuple(parts), shape))


def joined(pieces: Sequence[Node], axis: int) -> Node:
    if len(pieces) == 1:
        return pieces[0]
    stops = list(accumulate(piece.shape[axis] for piece in pieces))
    return placed(pieces, axis, list(map(slice, [0, *stops], stops)), stops[-1])


def reduced(node: Node, axes: Sequence[int]) -> Node:
    """The node's sum over the axes, which stay with a size of 1."""
    if math.prod(node.shape[axis] for axis in axes) == 1:
        return node
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape))
    return Node("reduce", [node], shape, tuple(axes))


def matmul(x: Node, weights: Node, runs: int = 1) -> Node:
    """`runs` counts the blocks of rows whose terms may share a sign."""
    matrix = unary("matrix", weights, runs)
    return Node("matmul", [x, matrix], (*x.shape[:-1], weights.shape[1]))
