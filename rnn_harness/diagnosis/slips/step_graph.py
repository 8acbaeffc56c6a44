"""A cell's step as its tape shows it: the places where a slip can happen, and words for them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...reference.tape import nodes
from ...reference.tape.nodes import Node, ancestry
from ...reference.tape.overrides import Override, Scope, altered, previous, selected
from ...reference.tape.paths import Path, labels, paths
from ...reference.tape.tape import Misfit
from ...reference.tape.tracing import Traced, traced
from ...spec.findings import Finding, Kind
from ..hypothesis import Hypothesis

COMMON_ACTIVATIONS = ("tanh", "sigmoid", "relu")
_LONGEST_OPERAND = 40  # characters


class Proposal(NamedTuple):
    slip: Finding
    overrides: tuple[Override, ...]
    only_for: frozenset[str] = frozenset()  # the parameters, if no other gradient is affected


def proposal(kind: Kind, *overrides: Override, **words: object) -> Proposal:
    return Proposal(Finding(kind, **words), overrides)


class Edge(NamedTuple):
    """An operation, and one of its operands."""

    node: Node
    path: Path

    @property
    def operand(self) -> Node:
        return self.node.operands[self.path.which]

    @property
    def factor(self) -> Node:
        return self.node.operands[self.path.which ^ 1]


class StandIn(NamedTuple):
    """What a kernel may have read in place of a value."""

    words: str
    label: str | None = None  # None stands for the right value
    change: Callable[[Traced, Scope], Any] = lambda value, scope: value

    def read(self, right: Traced, scope: Scope) -> Traced:
        value = right if self.label is None else scope[self.label]
        if _extents(value.node) != _extents(right.node):  # the levels of a stack differ
            raise Misfit(f"{self.words} has another shape")
        return traced(self.change(Traced(nodes.reshape(value.node, right.node.shape)), scope))


def earlier(value: Traced, scope: Scope) -> Traced:
    """Returns the previous step's value. The first step has none, and takes its own."""
    return selected(scope.where(lambda at: at.step == 0, value), value, previous(value))


def complement(value: Traced, scope: Scope) -> Any:
    return 1 - value


class StepGraph:
    def __init__(self, hypothesis: Hypothesis) -> None:
        self.tape = tape = hypothesis.tape
        self.gates, self.labels = hypothesis.layer.cell_order, tape.labels
        self.units = hypothesis.layer.output_size
        self.words = labels(list(self.labels), dict(self._equal_parts()), _LONGEST_OPERAND)
        self.edges = [Edge(*each) for each in paths(self.labels, tape.sources)]
        self.names = {n.operands[0]: n for n in self.labels if n.op == "named"}
        self.functions = [edge for edge in self.edges if edge.path.function]
        self.activated = {self.named(edge.node): edge for edge in self.functions}
        factors = [e.factor for e in self.edges if e.node.op == "product"]
        states = [node for carry in tape.carries.values() for node in carry]
        # What a kernel keeps for each step, and so may mix up.
        kept = map(_viewed, (*states, *self.activated, *factors))
        self.kept = [n for n in dict.fromkeys(kept) if not (n.static or complement_of(n))]

    def _equal_parts(self) -> Iterator[tuple[Node, str]]:
        """Yields names for slices, which stay the same while a suite shrinks the layer."""
        for node in (node for node in self.labels if node.op == "slice"):
            axis, part = node.detail
            size, width = node.operands[0].shape[axis], node.shape[axis]
            (at, offset), (count, rest) = divmod(part.indices(size)[0], width), divmod(size, width)
            if not (offset or rest):
                gated = (count, width) == (len(self.gates), self.units)
                yield node, self.gates[at] if gated else f"part {at + 1} of {count}"

    def has_gates(self, parameter: Node) -> bool:
        return parameter.shape[-1:] == (len(self.gates) * self.units,)

    def without_gate(self, gate: str, parameter: Traced, scope: Scope) -> Traced:
        others = np.repeat([each != gate for each in self.gates], self.units)
        return altered(parameter, lambda blocks: blocks * others)

    def named(self, node: Node) -> Node:
        return self.names.get(node, node)

    def stand_in(self, node: Node) -> StandIn:
        return StandIn(self.words[node], self.labels[node])

    def stand_ins(self, right: Node, among: Iterable[Node]) -> Iterator[StandIn]:
        """Yields the value's neighbours in time, its pre-activation, and the others of its size."""
        if right.static:
            return
        right = _viewed(right)
        twins = [a if b is right else b for b, a in self.tape.carries.values() if right in (b, a)]
        argument = [self.activated[right].operand] if right in self.activated else []
        others = (node for node in among if _extents(node) == _extents(right) and node is not right)
        yield from map(self.stand_in, dict.fromkeys([*twins, *argument, *others]))
        for change in () if twins else (earlier, lambda value, _: previous(value)):
            yield StandIn(f"the previous step's {self.bracketed(right)}", change=change)

    def factor_stand_ins(self, right: Node) -> Iterator[StandIn]:
        if gate := complement_of(right):
            yield StandIn(self.words[gate], change=complement)
            yield StandIn(f"1 + {self.words[gate]}", self.labels[gate], lambda value, _: 1 + value)
        elif _viewed(right) in self.activated:
            yield StandIn(f"1 - {self.words[right]}", change=complement)
        yield from self.stand_ins(right, among=self.kept)

    def gates_of_terms(self, node: Node) -> Iterator[tuple[Node, Node]]:
        """Yields each term of a sum that a gate scales, with that gate."""
        for term in node.operands if node.op == "sum" else ():
            if term.op == "product":
                yield from ((term, each) for each in term.operands if each in self.activated)

    def bracketed(self, node: Node) -> str:
        words = self.words[node]
        return f"({words})" if " " in words and words[-1] != ")" else words

    def owners(self, edge: Edge) -> frozenset[str]:
        """Returns the parameters that the operand is computed from, if it needs nothing else."""
        behind = ancestry([edge.operand]) if edge.operand.static else []
        return frozenset(node.detail for node in behind if node.op == "given")


def complement_of(node: Node) -> Node | None:
    """Returns u, if the node is 1 - u."""
    if node.op == "sum" and len(node.operands) == 2:
        one, minus = map(_viewed, node.operands)
        if one.op == "constant" and minus.op == "negate" and (one.detail == 1).all():
            return minus.operands[0]
    return None


def _viewed(node: Node) -> Node:
    """Returns the node without the axes that were added for broadcasting."""
    while node.op == "reshape" and _extents(node) == _extents(node.operands[0]):
        (node,) = node.operands
    return node


def _extents(node: Node) -> list[int]:
    return [size for size in node.shape if size != 1]
