"""Names the nodes that a step recorded, and finds the sums and blends with their own budget."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations, product

from . import nodes
from .nodes import Node, ancestry, rewriter


def with_names(recorded: Mapping[str, Node]) -> dict[str, Node]:
    """Puts a `named` node after each of these, and makes one sum of each chain of additions.

    A kernel may add the terms of a + b + c in any order.
    """
    uses = Counter(each for node in ancestry(recorded.values()) for each in node.operands)
    named: dict[str, Node] = {}

    def change(old: Node, new: Node) -> Node:
        if new.op == "sum":
            terms: list[Node] = []
            for was, term in zip(old.operands, new.operands, strict=True):
                terms += term.operands if term.op == "sum" and uses[was] == 1 else [term]
            new = _blend(terms) or new.on(terms)
        for name in (name for name, node in recorded.items() if node is old):
            new = named[name] = nodes.unary("named", new, name)
        return new

    rewritten = rewriter(change)
    for node in recorded.values():
        rewritten(node)
    return {name: named[name] for name in recorded}


def _blend(terms: Sequence[Node]) -> Node | None:
    """w·a + (1 - w)·b, in which the error of w counts only once."""
    if len(terms) == 2 and all(term.op == "product" for term in terms):
        for first, second in permutations(terms):
            for (w, a), (rest, b) in product(*(permutations(t.operands) for t in (first, second))):
                if _is_one_minus(rest, w):
                    return nodes.elementwise("blend", w, a, rest, b)
    return None


def _is_one_minus(rest: Node, weight: Node) -> bool:
    if rest.op != "sum" or len(rest.operands) != 2:
        return False
    one, minus = rest.operands
    one = one.operands[0] if one.op == "reshape" else one
    negated = minus.op == "negate" and minus.operands[0] is weight
    return negated and one.op == "constant" and bool((one.detail == 1).all())
