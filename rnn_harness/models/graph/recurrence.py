"""Finds the states that a graph carries, and the operators that compute them.

It knows no cells. A state is any value that is carried on, that depends on the model's inputs, and
that more is done with than adding to it. So a counter, a total and a buffer of results are none.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...host.resources import memory_limit
from .flow import Edge, Flow, Through, only_moves
from .pairing import Pairing, find_pairs, stated_pairs
from .structure import Branch, Graph, Loop, Nature, Operator, Port, is_count, walk

MOST_OPERATORS, MOST_WEIGHTS, MOST_NESTED = 20_000, 100_000_000, 16
_BYTES_A_WEIGHT = 80  # exact and sampled in float64, and the runtime's copies


class State(NamedTuple):
    old: str  # an input of the model, or of a loop's body
    new: str  # an output, likewise
    loop: Loop | None = None
    final: str = ""  # the loop's own output


@dataclass
class Recurrence:
    graph: Graph
    flow: Flow
    pairing: Pairing
    states: list[State]
    stated: bool  # by --state

    @property
    def spelled_out(self) -> bool:
        """Whether some state is not the business of fused layers alone."""
        return self.stated or not all(map(self._is_fused, self.states))

    @property
    def worth_running(self) -> bool:
        """A fused layer is judged by itself, which shows little of a model that takes a frame a
        call: the layer takes one step, or it needs the products that make its input of the frame.
        """
        steps = (edge.operator.one_step for s in self.states for edge in self._readers(s))
        fed = self._takes_frames and any(each.nature is Nature.PRODUCT for each in self.operators)
        known = all(each.compute or isinstance(each, Branch | Loop) for each in self.operators)
        return self.spelled_out or ((fed or any(steps)) and known and not self.excess)

    @property
    def _takes_frames(self) -> bool:
        """Whether its results have no open axis but the states' rows, as a sequence's would."""

        def most_open(names: Iterable[str]) -> int:
            shapes = (self.graph.ports[name].shape or () for name in names)
            return max(sum(not isinstance(size, int) for size in shape) for shape in shapes)

        pairs = self.pairing.pairs
        return bool(pairs) and most_open(self.graph.outputs) <= most_open(pairs.values())

    @property
    def cells(self) -> list[State]:
        """The states that are computed from themselves in plain operators, as a cache is not."""
        return list(filter(self._feeds_itself, self.states))

    @property
    def operators(self) -> list[Operator]:
        """All that the states are computed by, in the order of the file."""
        sources = self.flow.before(state.new for state in self.states)
        return [each for each, _ in walk(self.graph) if not sources.keys().isdisjoint(each.outputs)]

    @property
    def readouts(self) -> list[str]:
        """The outputs that alone show what is computed from some state, as from a cache."""
        found: dict[str, None] = {}
        for state in self.states:
            computed = self.flow.after(edge.result for edge in self._readers(state))
            if not any(each.new in computed for each in self.states):
                found |= dict.fromkeys(name for name in self.graph.outputs if name in computed)
        return list(found)

    @property
    def excess(self) -> str:
        """The limit that the graph is past, if there is one."""
        depths = [len(owners) for _, owners in walk(self.graph)]
        limits = {
            "operators": (len(depths), MOST_OPERATORS),
            "levels of branches and loops": (max(depths, default=0), MOST_NESTED),
            "weights": (self.graph.weights, MOST_WEIGHTS),
            "weights for this computer's memory": (
                self.graph.weights,
                memory_limit() // _BYTES_A_WEIGHT,
            ),
        }
        past = (
            f"{n:,} {what}, and the limit is {most:,}"
            for what, (n, most) in limits.items()
            if n > most
        )
        return next(past, "")

    def _readers(self, state: State) -> list[Edge]:
        return self.flow.arithmetic(self.flow.after([state.old], only_moves))

    def _is_fused(self, state: State) -> bool:
        bypassed = state.new in self.flow.after([state.old], only_moves)
        return not bypassed and all(edge.nature is Nature.LAYER for edge in self._readers(state))

    def _feeds_itself(self, state: State) -> bool:
        olds = {each.old for each in self.states}
        fresh = self.flow.after(name for name in self.graph.inputs if name not in olds)
        kept = self.flow.before([state.new], only_moves)
        # Once a cache is joined with what is new, it is read as any input is.
        own = self.flow.after(
            [state.old], lambda e: only_moves(e) and not (e.result in kept and e.result in fresh)
        )
        results = (edge.result for edge in self.flow.arithmetic(own, _is_plain))
        return state.new in self.flow.after(results, _is_plain)


def _is_plain(edge: Edge) -> bool:
    return edge.nature is not Nature.LAYER and not edge.back


def find_recurrence(graph: Graph, stated: Sequence[str] = ()) -> Recurrence:
    """`stated` has the values of --state."""
    flow = Flow(graph)
    pairing = stated_pairs(graph, stated) if stated else find_pairs(graph, flow)
    fed = [name for name in graph.optional if name in pairing.pairs.values()]
    explicit = bool(stated and pairing.pairs.keys() - graph.kept.keys())
    states = [State(old, new) for new, old in pairing.pairs.items()]
    if not explicit:
        frames = flow.after(name for name in graph.inputs if name not in pairing.pairs.values())
        states = [each for each in states if each.new in frames and _is_used(flow, each)]
    if not states:
        pairing = pairing._replace(pairs=dict(graph.kept))
    elif fed:
        graph = replace(graph, inputs=[*graph.inputs, *fed])
    for loop in (each for each, _ in walk(graph) if isinstance(each, Loop)):
        states += _carried(graph, flow, loop)
    return Recurrence(graph, flow, pairing, states, explicit)


def _carried(graph: Graph, flow: Flow, loop: Loop) -> Iterator[State]:
    varying, inner = flow.after(graph.inputs), {each for each, _ in walk(loop.body)}

    def moves(edge: Edge) -> bool:
        return edge.moves and edge.operator in inner

    for old, new, final in zip(
        loop.body.inputs[2:], loop.body.outputs[1:], loop.outputs, strict=False
    ):
        state, dtype = State(old, new, loop, final), graph.ports.get(old, Port(old)).dtype
        fresh = flow.before([new], moves).keys() - flow.after([old], moves).keys()
        used = _is_used(flow, state, lambda edge: edge.operator in inner)
        if used and not is_count(dtype) and not fresh.isdisjoint(varying):
            yield state


def _is_used(flow: Flow, state: State, inside: Through = lambda edge: True) -> bool:
    edges = flow.arithmetic(flow.after([state.old], inside), inside)
    kept = flow.before([state.new], only_moves)
    only_updated = all(edge.nature is Nature.PLAIN and edge.result in kept for edge in edges)
    return len({edge.operator for edge in edges}) > 1 or not only_updated
