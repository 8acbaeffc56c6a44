"""How a step carries its states along: what a kernel keeps wide, and can take in chunks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import add
from typing import NamedTuple

import numpy as np

from ..budget.number import Array
from .nodes import REARRANGEMENTS, Node, ancestry, unary
from .paths import PAIRED

MOVES = ("named", "negate", *REARRANGEMENTS)
_CARRYING = ("sum", "product", "blend", "maximum", "through", *MOVES)


class Carry(NamedTuple):
    """A value that passes from one step to the next."""

    before: Node
    after: Node


def source_of(node: Node) -> Node:
    """The node that computed this value, before it was named or moved."""
    while node.op in MOVES and len(node.operands) == 1:
        (node,) = node.operands
    return node


def is_exp(node: Node) -> bool:
    return node.op == "function" and node.detail.name == "exp"


def _cycles(carries: Collection[Carry], passes: Callable[[Node], bool]) -> Iterator[set[Node]]:
    """For each carry, the nodes by which it returns to itself, in however many steps."""
    edges = [(carry.after, carry.before) for carry in carries]
    for node in filter(passes, ancestry(carry.after for carry in carries)):
        edges += [(operand, node) for operand in node.operands]
    for carry in carries:
        yield _reached(carry.before, edges) & _reached(carry.before, (e[::-1] for e in edges))


def _reached(start: Node, edges: Iterable[tuple[Node, Node]]) -> set[Node]:
    following, found, stack = defaultdict(set), set[Node](), [start]
    for first, second in edges:
        following[first].add(second)
    while stack:
        stack += (new := following[stack.pop()] - found)
        found |= new
    return found


def carrying(carries: Collection[Carry]) -> set[Node]:
    """The nodes through which a state lasts, only scaled, added to, compared or moved."""
    return set[Node]().union(*_cycles(carries, lambda node: node.op in _CARRYING))


def decays(carried: set[Node]) -> dict[Node, Node]:
    """Each product that scales a state on its way, with the factor."""
    products = (node for node in carried if node.op in ("product", "blend"))
    return {
        node: node.operands[which ^ 1]
        for node in products
        for which, operand in enumerate(node.operands)
        if operand in carried
    }


def logarithm(factor: Node) -> Node:
    """log|factor|. For an exp that is its argument, even where the exp underflows."""
    if factor.op in MOVES and factor.op != "place":
        return factor.on([logarithm(factor.operands[0])])
    return factor.operands[0] if is_exp(factor) else unary("altered", factor, _log_of_size)


def _log_of_size(array: Array) -> Array:
    return np.asarray(np.log(np.abs(array)))


def degree(roots: list[Node], variables: list[Node], power: Callable[[Node], int]) -> int:
    """The roots' highest degree in the variables. A node raises its operands to its `power`."""
    degrees = dict.fromkeys(variables, 1)
    for node in ancestry(roots, degrees):
        own = [degrees[each] for each in node.operands]
        own = list(map(add, own[::2], own[1::2])) if node.op in PAIRED else own
        degrees[node] = max(own, default=0) * power(node)
    return max((degrees[node] for node in roots), default=0)


def is_linear(carries: Collection[Carry]) -> bool:
    """Whether these states' new values are linear in their old ones."""
    after, before = [carry.after for carry in carries], [carry.before for carry in carries]
    return degree(after, before, lambda node: 2 if node.op in ("function", "maximum") else 1) <= 1


def can_scan(carries: Collection[Carry]) -> bool:
    """Whether some states are linear in themselves, given the others, as an mLSTM's are."""
    cycles = filter(None, _cycles(carries, lambda node: True))
    return any(is_linear([each for each in carries if each.before in cycle]) for cycle in cycles)
