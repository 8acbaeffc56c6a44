"""Derives the step back: how a gradient passes from a node to each of its operands."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..budget.activations import ACTIVATIONS, Activation, Softmax, Squashing
from . import nodes
from .nodes import Node

Read = Callable[[Node], Node]  # what the backward pass takes a forward value to be


def passed_back(node: Node, which: int, gradient: Node, read: Read) -> Node:
    """One operand's share, before `gathered` sums it to that operand's shape."""
    operand = node.operands[which]
    match node.op:
        case "negate":
            return nodes.unary("negate", gradient)
        case "product" | "blend":
            return nodes.multiply(gradient, read(node.operands[which ^ 1]))
        case "function":
            return through(node.detail, gradient, read(operand), read(node))
        case "maximum":  # a kernel selects, as it does for relu
            wins = nodes.elementwise("wins", read(operand), read(node.operands[which ^ 1]))
            return nodes.elementwise("through", gradient, wins, detail=ACTIVATIONS["relu"])
        case "matmul" if which == 0:
            weights = nodes.transpose(read(node.operands[1].operands[0]), (1, 0))
            return nodes.matmul(gradient, weights, runs=_blocks(gradient))
        case "matmul":
            return Node("over_time", [gradient, read(node.operands[0])], operand.shape, None, True)
        case "kept":  # its detail says that it keeps where the mask is 0
            opposite = bool(node.detail) != bool(which)
            return nodes.elementwise("kept", gradient, node.operands[1], detail=opposite)
        case "reduce":
            return nodes.broadcast(gradient, operand.shape)
        case "reshape":
            return nodes.reshape(gradient, operand.shape)
        case "transpose":
            return nodes.transpose(gradient, np.argsort(node.detail).tolist())
        case "slice":
            axis, part = node.detail
            return nodes.placed([gradient], axis, [part], operand.shape[axis])
        case "place":
            axis, parts, _ = node.detail
            return nodes.sliced(gradient, axis, parts[which])
    return gradient


def through(function: Activation, gradient: Node, z: Node, y: Node) -> Node:
    """The gradient at z, given y = function(z) and the gradient at y."""
    if function is ACTIVATIONS["identity"]:
        return gradient
    if isinstance(function, Softmax):
        along = nodes.reduced(nodes.multiply(y, gradient), [len(y.shape) - 1])
        return nodes.multiply(y, nodes.add(gradient, nodes.unary("negate", along)))
    # A slope that follows from y spares keeping z.
    slope = nodes.elementwise(
        "slope", y if isinstance(function, Squashing) else z, y, detail=function
    )
    return nodes.elementwise("through", gradient, slope, detail=function)


def _blocks(gradient: Node) -> int:
    """How many gates lie side by side in this gradient."""
    while gradient.op == "named":
        (gradient,) = gradient.operands
    return len(gradient.operands) if gradient.op == "place" else 1


def gathered(share: Node, operand: Node) -> Node:
    """Sums a share over the axes that its operand was broadcast along, and a parameter's time."""
    spread = [axis for axis, size in enumerate(operand.shape) if size == 1]
    share = nodes.broadcast(nodes.reduced(share, spread), operand.shape)
    if operand.static and not share.static:
        return Node("over_time", [share], operand.shape, None, True)
    return share


def total_of(shares: Sequence[Node]) -> Node:
    terms: list[Node] = []
    for share in shares:
        for at, term in enumerate(terms):
            both = _side_by_side(term, share) or _contrast(term, share) or _contrast(share, term)
            if both:
                terms[at] = both
                break
        else:
            terms.append(share)
    return nodes.add(*terms)


def _side_by_side(a: Node, b: Node) -> Node | None:
    """Joins the gradients of two slices that do not overlap, which need no adding."""
    if not (a.op == b.op == "place" and a.detail[0] == b.detail[0]):
        return None
    axis, parts = a.detail[0], a.detail[1] + b.detail[1]
    uses = np.zeros(a.shape[axis], int)
    for part in parts:
        uses[part] += 1
    return nodes.placed(a.operands + b.operands, axis, parts, len(uses)) if uses.max() < 2 else None


def _contrast(a: Node, b: Node) -> Node | None:
    """Recognises g·x - g·y, as a blend gives, in which the error of g counts only once."""
    if a.op == "product" and b.op == "negate" and (other := b.operands[0]).op == "product":
        (g, x), (same, y) = a.operands, other.operands
        if g is same:
            return nodes.elementwise("contrast", g, x, y)
    return None


def differentiate(
    forward: Sequence[Node],
    seeds: Mapping[Node, Sequence[Node]],
    sources: Sequence[Node],
    share_of: Callable[[Node, int, Node], Node | None],
    finish: Callable[[Node, Node], Node],
) -> dict[Node, Node]:
    """The gradient of every node that lies between the `sources` and the `seeds`.

    `share_of` acts as `passed_back`. `finish` gets each node with its whole gradient.
    """
    moving = set(sources)
    for node in forward:
        if moving.intersection(node.operands) and node.op != "zero":
            moving.add(node)
    shares = defaultdict(list, {node: list(each) for node, each in seeds.items()})
    gradients = {}
    for node in reversed(forward):
        if shares[node]:
            gradients[node] = gradient = finish(node, total_of(shares[node]))
            for which, operand in enumerate(node.operands):
                if operand in moving and (share := share_of(node, which, gradient)):
                    shares[operand].append(gathered(share, operand))
    return gradients
