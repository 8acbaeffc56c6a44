"""Proposes slips in the forward step. Of two with the same effect, the first is named."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

from ...reference.budget.activations import ACTIVATIONS, Activation
from ...reference.tape import nodes
from ...reference.tape.nodes import Node, ancestry
from ...reference.tape.overrides import Computed, Scope, Value
from ...reference.tape.tracing import Traced
from .step_graph import (
    COMMON_ACTIVATIONS,
    Edge,
    Proposal,
    StandIn,
    StepGraph,
    complement,
    complement_of,
    earlier,
    proposal,
)

Edit = Callable[[Traced, Scope], Traced | None]  # of an operand; None leaves it out
_MOST_TERMS = 5  # of a sum, for every pair of them to be tried


def forward_slips(step: StepGraph) -> Iterator[Proposal]:
    for edge in reversed(step.edges):
        if not complement_of(edge.node):  # that is tried as a factor
            yield from _of_operand(step, edge)
    for node in dict.fromkeys(edge.node for edge in step.edges):
        yield from _of_two_terms(step, node)
        for term, gate in step.gates_of_terms(node):
            scaled = partial(_all_scaled, node.operands.index(term), step.stand_in(gate))
            words = {"node": step.words[node], "gate": step.words[gate]}
            yield proposal("all-scaled", Computed(step.labels[node], scaled), **words)
    for edge in step.functions:
        on = partial(proposal, node=step.words[edge.node], right=edge.path.function)
        yield on("function-missing", Computed(edge.path.node, _argument))
        if edge.path.function == "sigmoid":
            inverted = Computed(edge.path.node, complement)
            yield proposal("gate-inverted", inverted, node=step.words[edge.node])
        for name in COMMON_ACTIVATIONS:
            if (other := ACTIVATIONS[name]) is not edge.node.detail:
                wrong = Computed(edge.path.node, partial(_through, other))
                yield on("function-wrong", wrong, wrong=name)
    for state in step.tape.carries:
        stuck = Value(f"{state}_before", StandIn(state, f"{state}_initial").read)
        yield proposal("state-stuck", stuck, state=state)
        late = Value(f"{state}_before", StandIn(state, change=earlier).read)
        yield proposal("state-late", late, state=state)
    for name, parameter in step.tape.parameters.items():
        negated = Value(name, lambda value, _: -value)
        yield proposal("parameter-negated", negated, parameter=name)
        for block in step.gates if step.has_gates(parameter) else ():
            lacking = Value(name, partial(step.without_gate, block))
            yield proposal("gate-lacks", lacking, parameter=name, gate=block)
    for a, b in combinations(step.functions, 2):
        if a.node.shape == b.node.shape and a.node not in ancestry([b.node]):
            reads = ((e.path.node, step.stand_in(z.operand).read) for e, z in ((a, b), (b, a)))
            swaps = (Computed(at, partial(_edited, "function", 0, read)) for at, read in reads)
            first, second = step.words[a.node], step.words[b.node]
            yield proposal("arguments-swapped", *swaps, first=first, second=second)


def _of_operand(step: StepGraph, edge: Edge) -> Iterator[Proposal]:
    node, operand, which = edge.node, edge.operand, edge.path.which
    words = {"node": step.words[node], "right": step.words[operand]}

    def edited(edit: Edit) -> Computed:
        return Computed(edge.path.node, partial(_edited, node.op, which, edit))

    if node.op == "sum" or (node.op == "blend" and which % 2):
        term = words["right"]
        term = f"{step.bracketed(edge.factor)} * {term}" if node.op == "blend" else term
        dropped = edited(lambda value, _: 0.0 * value if node.op == "blend" else None)
        yield proposal("term-dropped", dropped, node=words["node"], term=term)
        negated = edited(lambda value, _: -value)
        yield proposal("term-negated", negated, node=words["node"], term=term)
    if node.op in ("product", "blend"):
        yield proposal("factor-missing", edited(lambda value, _: None), **words)
    if node.op != "sum":
        # A value cannot stand in for one that it is computed from.
        later = {step.labels[each] for each in step.kept if node in ancestry([each])}
        others = list(step.factor_stand_ins(operand))
        if node.op == "product" and operand in step.activated:  # as in a cell with coupled gates
            gates = (gate for gate in step.activated if gate is not operand)
            others += [StandIn(f"1 - {step.words[g]}", step.labels[g], complement) for g in gates]
        for other in others:
            if other.label not in later:
                yield proposal("operand-wrong", edited(other.read), wrong=other.words, **words)


def _of_two_terms(step: StepGraph, node: Node) -> Iterator[Proposal]:
    """Drops or negates a pair of terms, since a kernel may hold a product and its bias as one."""
    count = len(node.operands) if node.op == "sum" else 0
    for pair in combinations(range(count), 2) if 2 < count <= _MOST_TERMS else ():
        term = " + ".join(step.words[node.operands[which]] for which in pair)
        on, label = partial(proposal, node=step.words[node], term=term), step.labels[node]
        yield on("term-dropped", Computed(label, partial(_scaled_terms, pair, 0.0)))
        yield on("term-negated", Computed(label, partial(_scaled_terms, pair, -1.0)))


def _scaled_terms(some: Sequence[int], factor: float, total: Traced, scope: Scope) -> Traced:
    terms = enumerate(map(Traced, total.node.operands))
    return Traced(nodes.add(*((factor * t if at in some else t).node for at, t in terms)))


def _edited(op: str, which: int, edit: Edit, node: Traced, scope: Scope) -> Traced:
    operands: list[Node | None] = list(node.node.operands)
    new = edit(Traced(node.node.operands[which]), scope)
    operands[which] = None if new is None else new.node
    if op == "blend":  # its two weights need no longer add up to 1
        return Traced(nodes.add(_product(operands[:2]), _product(operands[2:])))
    left = list(filter(None, operands))
    result = node.node.on(left) if len(left) > 1 or new is not None else left[0]
    return Traced(nodes.broadcast(result, node.node.shape))


def _all_scaled(scaled: int, gate: StandIn, total: Traced, scope: Scope) -> Any:
    terms = list(total.node.operands)
    term = Traced(terms.pop(scaled))
    return term + gate.read(term, scope) * Traced(nodes.add(*terms))


def _product(factors: Sequence[Node | None]) -> Node:
    first, *others = filter(None, factors)
    return nodes.multiply(first, *others) if others else first


def _through(f: Activation, node: Traced, scope: Scope) -> Traced:
    return Traced(nodes.unary("function", node.node.operands[0], f))


def _argument(node: Traced, scope: Scope) -> Traced:
    return Traced(node.node.operands[0])
