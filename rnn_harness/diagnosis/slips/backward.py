"""Proposes slips in the backward step. Of two with the same effect, the first is named."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ...reference.budget.activations import ACTIVATIONS, Activation, Squashing
from ...reference.tape import nodes
from ...reference.tape.gradients import through
from ...reference.tape.nodes import Node, ancestry
from ...reference.tape.overrides import (
    Arriving,
    Change,
    Gradient,
    Position,
    Rule,
    Saved,
    Scope,
    Summed,
    Way,
    selected,
)
from ...reference.tape.paths import PAIRED
from ...reference.tape.tracing import Traced
from ...spec.findings import Kind
from ...spec.tensors import Array
from .step_graph import COMMON_ACTIVATIONS, Edge, Proposal, StandIn, StepGraph, proposal

Share = Callable[[Way], Traced | None]
Holds = Callable[[Position], Array]
_ENDS: dict[str, Holds] = {
    "first": lambda at: at.step == 0,
    "last": lambda at: at.remaining == 0,
}
# Slopes that are one keystroke from the right one, in terms of the result.
_MISWRITTEN: dict[str, dict[str, Callable[[Traced], Any]]] = {
    "tanh": {
        "1 - y": lambda y: 1 - y,
        "1 + y²": lambda y: 1 + y * y,
        "(1 - y)²": lambda y: (1 - y) * (1 - y),
        "y²": lambda y: y * y,
    },
    "sigmoid": {"y": lambda y: y, "1 - y": lambda y: 1 - y, "y·(1 + y)": lambda y: y * (1 + y)},
}
_MOST_TERMS = 5  # of a gradient, for every subset of them to be tried
_NEAREST_GRADIENTS = 2


def backward_slips(step: StepGraph) -> Iterator[Proposal]:
    for propose in (_carries, _slopes, _paths, _terms, _saved, _gate_blocks, _sums):
        yield from propose(step)


def _unless(holds: Holds) -> Change:
    return lambda value, scope: selected(scope.where(lambda at: ~holds(at), value), value)


_nothing = _unless(lambda at: at.step >= 0)


def _negated(value: Traced, scope: Scope) -> Any:
    return -value


def _carries(step: StepGraph) -> Iterator[Proposal]:
    """Slips in the gradients that arrive from the step after, and from dy."""
    states = list(step.tape.carries)
    for state in states:
        lost = _unless(lambda at: at.remaining > 0)
        yield proposal("carry-lost", Arriving(state, _nothing), state=state)
        yield proposal("carry-lost", Arriving(state, lost), state=state)
        yield proposal("carry-negated", Arriving(state, _negated), state=state)
        for name in (f"d{state}_after", f"d{state}"):
            stale = Gradient(f"{state}_before", partial(_plus, name))
            yield proposal("carry-not-cleared", stale, state=state, stale=name)
    yield proposal("dy-lost", Arriving(None, _nothing))
    yield proposal("dy-negated", Arriving(None, _negated))
    yield proposal("dy-once", Arriving(None, _unless(lambda at: at.remaining > 0)))
    for end, holds in _ENDS.items():
        skipped = (Arriving(name, _unless(holds)) for name in (None, *states))
        yield proposal("step-skipped", *skipped, end=end)


def _plus(name: str, gradient: Traced, scope: Scope) -> Any:
    return gradient + scope[name]


def _on(step: StepGraph, edges: Sequence[Edge], kind: Kind, share: Share, **words: str) -> Proposal:
    owners = [step.owners(edge) for edge in edges]
    found = proposal(kind, *(Rule(edge.path, share) for edge in edges), **words)
    return found._replace(only_for=frozenset().union(*owners)) if all(owners) else found


def _slopes(step: StepGraph) -> Iterator[Proposal]:
    """Slips in one function's slope, and in all of its kind, which may share a helper."""
    alike: dict[Activation, list[Edge]] = defaultdict(list)
    for edge in step.functions:
        f, y, z = edge.node.detail, step.words[edge.node], step.words[edge.operand]
        alike[f].append(edge)
        call = f"{y} = {f.name}({z})" if edge.node in step.names else y
        yield from _slope_formulas(step, [edge], call)
        # tanh's and sigmoid's slopes come from the result, and the others from the argument.
        right = step.named(edge.node) if isinstance(f, Squashing) else edge.operand
        for other in step.stand_ins(right, among=step.activated):
            share = partial(_slope_at, f, other)
            words = {"call": call, "wrong": other.words, "right": step.words[right]}
            yield _on(step, [edge], "slope-misread", share, **words)
    for f, edges in alike.items():
        if len(edges) > 1:
            yield from _slope_formulas(step, edges, f"every {f.name}")


def _slope_formulas(step: StepGraph, edges: list[Edge], call: str) -> Iterator[Proposal]:
    f, on = edges[0].node.detail, partial(_on, step, edges, call=call)
    yield on("slope-zero", lambda way: None)
    yield on("slope-missing", lambda way: way.gradient)
    if len(edges) > 1:  # or else it is one gradient that has the wrong sign
        yield on("slope-negated", lambda way: -way.usual)
    yield on("slope-of-result", lambda way: _sloped(f, way, way.result, _applied(f, way.result)))
    if isinstance(f, Squashing):
        yield on("slope-of-argument", lambda way: _sloped(f, way, way.operand, way.operand))
    for name in COMMON_ACTIVATIONS:
        if (other := ACTIVATIONS[name]) is not f:
            for from_argument in (False, True) if isinstance(other, Squashing) else (False,):
                yield on("slope-of-other", partial(_other_slope, other, from_argument), other=name)
    for formula, slope in _MISWRITTEN.get(f.name, {}).items():
        yield on("slope-miswritten", partial(_miswritten, slope), formula=formula)


def _applied(f: Activation, z: Traced) -> Traced:
    return Traced(nodes.unary("function", z.node, f))


def _sloped(f: Activation, way: Way, z: Traced, y: Traced) -> Traced:
    return Traced(through(f, way.gradient.node, z.node, y.node))


def _slope_at(f: Activation, other: StandIn, way: Way) -> Traced:
    value = other.read(way.result, way.scope)
    return _sloped(f, way, value, value if isinstance(f, Squashing) else _applied(f, value))


def _other_slope(f: Activation, from_argument: bool, way: Way) -> Traced:
    return _sloped(f, way, way.operand, _applied(f, way.operand) if from_argument else way.result)


def _miswritten(slope: Callable[[Traced], Any], way: Way) -> Any:
    return way.gradient * slope(way.result)


def _paths(step: StepGraph) -> Iterator[Proposal]:
    for edge in step.functions:
        yield _on(step, [edge], "gradient-negated", lambda w: -w.usual, name=step.words[edge.node])
    for edge in reversed(step.edges):
        if edge.node.op != "function":
            yield from _of_path(step, edge)


def _of_path(step: StepGraph, edge: Edge) -> Iterator[Proposal]:
    node, operand = edge.node, edge.operand
    on = partial(_on, step, [edge], node=step.words[node], operand=step.words[operand])
    yield on("path-dropped", lambda way: None)
    yield on("path-negated", lambda way: -way.usual)
    if node.op in PAIRED:
        right, others = step.words[edge.factor], list(step.factor_stand_ins(edge.factor))
        if node.op != "matmul":
            yield on("path-lacks-factor", lambda way: way.gradient, right=right)
            others.append(step.stand_in(node))
        elif edge.factor.static and len(set(edge.factor.shape)) == 1:
            yield on("path-not-transposed", _untransposed, right=right)
        for other in others:
            share = partial(_with_factor, other)
            yield on("path-wrong-factor", share, right=right, wrong=other.words)
    if node.op in ("product", "blend") and not operand.static:
        yield on("path-lacks-gradient", lambda way: 0.0 * way.gradient + way.factor)
    if node.op in PAIRED or operand.static:
        for name in _gradients_upstream(step, edge):
            yield on("path-wrong-gradient", partial(_with_gradient, name), wrong=name)
    for term, gate in step.gates_of_terms(node):  # in a + r·b, b's gradient may reach a too
        if term is not operand:
            scaled = partial(_times, step.stand_in(gate))
            yield on("path-extra-factor", scaled, wrong=step.words[gate])


def _untransposed(way: Way) -> Any:
    return way.gradient @ way.factor


def _with_factor(other: StandIn, way: Way) -> Traced:
    assert way.factor is not None
    return Traced(way.usual.node.on([way.gradient.node, other.read(way.factor, way.scope).node]))


def _with_gradient(name: str, way: Way) -> Traced:
    usual, other = way.usual.node, StandIn(name, name).read(way.gradient, way.scope)
    if usual is way.gradient.node:
        return other
    return Traced(usual.on([other.node, usual.operands[1]]))


def _times(gate: StandIn, way: Way) -> Any:
    return way.usual * gate.read(way.usual, way.scope)


def _gradients_upstream(step: StepGraph, edge: Edge) -> list[str]:
    """Names the gradients that the node's own comes from, and a state's gradient on arrival."""
    node = edge.node
    after = (n for n in step.names.values() if n is not step.named(node) and node in ancestry([n]))
    nearest = [f"d{n.detail}" for n in after if n.shape == node.shape][:_NEAREST_GRADIENTS]
    carried = (
        f"d{name}_after" for name, c in step.tape.carries.items() if c.before is edge.operand
    )
    return [*nearest, *carried]


def _terms(step: StepGraph) -> Iterator[Proposal]:
    """Slips that lose several terms of a gradient at once, as `=` in place of `+=` does."""
    into: dict[Node, list[Edge]] = defaultdict(list)
    for edge in step.edges:
        into[edge.operand].append(edge)
    for operand, edges in into.items():
        for count in range(2, len(edges)) if len(edges) <= _MOST_TERMS else ():
            for lost in combinations(edges, count):
                terms = " and ".join(step.words[edge.node] for edge in lost)
                words = {"operand": step.words[operand], "terms": terms}
                yield _on(step, lost, "terms-lost", lambda way: None, **words)


def _saved(step: StepGraph) -> Iterator[Proposal]:
    """Slips in loading a saved value, which every use of that value shares."""
    loads = [(name, each) for name, each in step.tape.named.items() if each in step.kept]
    for name, node in loads:
        for other in step.stand_ins(node, among=()):
            yield proposal("misread", Saved(name, other.read), right=name, wrong=other.words)
    for state in step.tape.carries:
        unset = Saved(f"{state}_before", _unless(_ENDS["first"]))
        yield proposal("initial-unread", unset, state=state)
        for parameter in step.tape.parameters:
            only = unset._replace(only_for=parameter)
            found = proposal("initial-unsummed", only, state=state, parameter=parameter)
            yield found._replace(only_for=frozenset([parameter]))
    gates = [(name, node) for name, node in loads if node in step.activated]
    for (a, first), (b, second) in combinations(gates, 2):
        swaps = Saved(a, step.stand_in(second).read), Saved(b, step.stand_in(first).read)
        yield proposal("loads-swapped", *swaps, first=a, second=b)
    for result, edge in step.activated.items():
        yield from _recomputed(step, result, edge)


def _recomputed(step: StepGraph, result: Node, function: Edge) -> Iterator[Proposal]:
    """The backward pass often computes a function of a state again, and may take the old state."""
    uses = [e for e in step.edges if e.node.op in ("product", "blend") and e.factor is result]
    f = function.node.detail
    for before, after in step.tape.carries.values():
        if function.operand is after:
            old = step.stand_in(before)
            rules = [Rule(e.path, partial(_times_function, f, old)) for e in uses]
            rules.append(Rule(function.path, partial(_slope_from, f, old)))
            right, wrong = (f"{f.name}({step.words[each]})" for each in (after, before))
            yield proposal("misread", *rules, right=right, wrong=wrong)


def _times_function(f: Activation, z: StandIn, way: Way) -> Any:
    return way.gradient * _applied(f, z.read(way.gradient, way.scope))


def _slope_from(f: Activation, z: StandIn, way: Way) -> Traced:
    value = z.read(way.operand, way.scope)
    return _sloped(f, way, value, _applied(f, value))


def _gate_blocks(step: StepGraph) -> Iterator[Proposal]:
    """Slips in which a loop over the gates leaves one out."""
    for name, weights in step.tape.parameters.items():
        if len(weights.shape) == 2 and step.has_gates(weights):
            for gate in step.gates:
                lacking = Saved(name, partial(step.without_gate, gate))
                yield proposal("gate-not-sent-back", lacking, parameter=name, gate=gate)


def _sums(step: StepGraph) -> Iterator[Proposal]:
    """Slips in a parameter's sum. Unlike the listed guesses, they follow each row's own steps."""
    for name in step.tape.parameters:
        found = []
        for end, holds in _ENDS.items():
            short = Summed(name, partial(_opposite, holds))
            found.append(proposal("sum-short", short, parameter=name, end=end))
            found.append(proposal("sum-overwritten", Summed(name, holds), parameter=name, end=end))
        last_row = Summed(name, lambda at: at.row == at.row.max())
        found.append(proposal("sum-of-last-row", last_row, parameter=name))
        yield from (each._replace(only_for=frozenset([name])) for each in found)


def _opposite(holds: Holds, at: Position) -> Array:
    return np.logical_not(holds(at))
