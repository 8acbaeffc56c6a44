"""Which of a graph's values are computed from which. Shapes do not count."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from .structure import Branch, Graph, Loop, Nature, Operator, walk


class Edge(NamedTuple):
    source: str
    result: str
    operator: Operator
    nature: Nature = Nature.MOVE
    back: bool = False  # into a loop's next turn

    @property
    def moves(self) -> bool:
        return self.nature is Nature.MOVE

    @property
    def mixes(self) -> bool:
        return self.nature.mixes

    @property
    def length(self) -> int:
        """A fused layer's initial state is nearer to its own final state than to any other."""
        if self.nature is Nature.LAYER:
            return 1 if (self.source, self.result) in self.operator.states else 2
        return 0 if self.moves else 1


Through = Callable[[Edge], bool]


def only_moves(edge: Edge) -> bool:
    return edge.moves and not edge.back


class Flow:
    def __init__(self, graph: Graph) -> None:
        self.leaving: defaultdict[str, list[Edge]] = defaultdict(list)
        self.entering: defaultdict[str, list[Edge]] = defaultdict(list)
        for operator, _ in walk(graph):
            for edge in _edges(operator):
                if edge.source and edge.result:
                    self.leaving[edge.source].append(edge)
                    self.entering[edge.result].append(edge)

    def after(self, names: Iterable[str], through: Through = lambda edge: True) -> dict[str, int]:
        """These values and all that they reach, each with the arithmetic on the shortest way."""
        return _distances(names, self.leaving, lambda edge: edge.result, through)

    def before(self, names: Iterable[str], through: Through = lambda edge: True) -> dict[str, int]:
        return _distances(names, self.entering, lambda edge: edge.source, through)

    def arithmetic(self, names: Iterable[str], through: Through = lambda edge: True) -> list[Edge]:
        """The edges on which these values are computed with, rather than moved."""
        edges = (edge for name in names for edge in self.leaving[name])
        return [edge for edge in edges if not edge.moves and through(edge)]


def _distances(
    names: Iterable[str],
    edges: Mapping[str, list[Edge]],
    end: Callable[[Edge], str],
    through: Through,
) -> dict[str, int]:
    found = dict.fromkeys(names, 0)
    pending = deque(found)
    while pending:
        name = pending.popleft()
        for edge in filter(through, edges.get(name, ())):
            if (distance := found[name] + edge.length) < found.get(end(edge), distance + 1):
                found[end(edge)] = distance
                pending.appendleft(end(edge)) if edge.moves else pending.append(end(edge))
    return found


def _edges(operator: Operator) -> Iterator[Edge]:
    def moved(sources: Iterable[str], results: Iterable[str], back: bool = False) -> list[Edge]:
        return [Edge(*ends, operator, back=back) for ends in zip(sources, results, strict=False)]

    if isinstance(operator, Loop):
        inner, new = operator.body.inputs[2:], operator.body.outputs[1:]
        yield from moved(operator.inputs[2:], inner)
        yield from moved(new, inner, back=True)
        yield from moved(new, operator.outputs)
    elif isinstance(operator, Branch):
        for block in operator.blocks:
            yield from moved(block.outputs, operator.outputs)
        yield from (Edge(operator.inputs[0], n, operator, Nature.JUMP) for n in operator.outputs)
    elif operator.nature is not Nature.SHAPE:
        for source, result in product(operator.inputs, operator.outputs):
            yield Edge(source, result, operator, operator.nature)
