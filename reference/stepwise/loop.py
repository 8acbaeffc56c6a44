"""Runs the nodes that need the step before, one step at a time, on bare arrays.

A long sequence spends its time here, so all that can be done for many steps at once is done first.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from ..budget.drift import Advance
from ..budget.number import Array, Number
from ..budget.operations import OPERATIONS, along, placed
from ..tape import nodes
from ..tape.nodes import Node, ancestry
from .evaluation import evaluate


class Loop:
    def __init__(
        self, results: Sequence[Node], entering: Sequence[Node], known: Collection[Node]
    ) -> None:
        """A step gets its `results` from the `entering` values and from `known` ones."""
        given, simpler = {*known, *entering}, dict[Node, Node]()
        self.varying = set(entering)
        for node in ancestry(results, given):
            simpler[node] = self._simplified(node.on([simpler.get(n, n) for n in node.operands]))
            self.varying.add(simpler[node])
        results = [simpler.get(node, node) for node in results]
        needed = ancestry(results, given)
        steps = [node for node in needed if node in self.varying]
        self.factors = [node for node in needed if node not in self.varying]  # for a whole span
        self.fed = _operands(needed, results).difference(needed, entering)
        self.read = list(_operands(steps, results) - self.varying)
        # A step's values stand in one list, in this order.
        places = {node: at for at, node in enumerate([*entering, *self.read, *steps])}
        self.program = [(_bare(node), [places[n] for n in node.operands]) for node in steps]
        self.results = [places[node] for node in results]

    def _simplified(self, node: Node) -> Node:
        """Takes the known terms of a sum together, and the known factors of a chain of products."""
        varying = [each for each in node.operands if each in self.varying]
        known = [each for each in node.operands if each not in self.varying]
        match node.op, varying:
            case "named", [value]:
                return value
            case "sum", _ if len(known) > 1:
                return node.on([*varying, nodes.add(*known)])
            case "contrast", [factor] if factor is node.operands[0]:
                gap = nodes.add(known[0], nodes.unary("negate", known[1]))
                return self._simplified(nodes.multiply(factor, gap))
            case "product" | "through", [value]:
                # A scaled value has its factor last, as this very case leaves it.
                if value.op == "product" and value.operands[1] not in self.varying:
                    value, factor = value.operands
                    return nodes.multiply(value, nodes.multiply(factor, *known))
                return nodes.multiply(value, *known)
        return node

    def over(
        self, steps: int, values: Mapping[Node, Any], cast: Callable[[Array], Array]
    ) -> Advance:
        """The step, for a span that has these known `values`."""
        plain = {
            n: values[n] if n.op == "matrix" else Number(cast(values[n].value)) for n in self.fed
        }
        evaluate(self.factors, plain)
        by_step = [_each_step(node, plain[node], steps) for node in self.read]

        def advance(at: int, entering: Sequence[Array]) -> list[Array]:
            now = [*entering, *[each[at] for each in by_step]]
            for operation, operands in self.program:
                now.append(operation(*[now[place] for place in operands]))
            return [now[place] for place in self.results]

        return advance


def _operands(steps: Iterable[Node], results: Iterable[Node]) -> set[Node]:
    return {*results, *(operand for node in steps for operand in node.operands)}


def _each_step(node: Node, value: Any, steps: int) -> Any:
    if node.static:
        return [value if node.op == "matrix" else value.value] * steps
    return value.value[:, None]


def _bare(node: Node) -> Callable[..., Array]:
    """The commonest operations need no Numbers."""
    match node.op, len(node.operands):
        case "sum", 2:
            return np.add
        case "product" | "through", 2:
            return np.multiply
        case "slice", _:
            return itemgetter(along(*node.detail))
        case "place", _:
            return lambda *pieces: placed(node.detail, pieces)
    return partial(_on_arrays, OPERATIONS[node.op], node.detail)


def _on_arrays(operation: Callable[..., Number], detail: Any, *operands: Any) -> Array:
    return operation(detail, *[Number(a) if type(a) is np.ndarray else a for a in operands]).value
