"""What compiling produces."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..ir.formats import Array
from ..ir.graph import Graph, Node, Value
from .mapping import TileMapping
from .planner import Plan
from .targets import Target

StepKind = Literal["sync", "exchange", "compute"]


class Step(NamedTuple):
    kind: StepKind
    name: str
    cycles: int
    tiles: int


class Repeat(NamedTuple):
    name: str
    times: int
    steps: "list[Step | Repeat]"

    @property
    def cycles(self) -> int:
        return self.times * sum(step.cycles for step in self.steps)


@dataclass
class Program:
    graph: Graph
    target: Target
    # Stored values, and results computed in place: for those, which tile computes each element.
    mappings: dict[Value, TileMapping] = field(default_factory=dict)
    # For values without memory of their own, the stored values whose elements they show.
    aliases: dict[Value, tuple[Value, ...]] = field(default_factory=dict)
    plans: dict[Node, Plan] = field(default_factory=dict)
    # For each node, the inputs that an exchange brings to its tiles. The rest are already there.
    exchanged: dict[Node, frozenset[int]] = field(default_factory=dict)
    temporaries: dict[Node, Array] = field(default_factory=dict)  # bytes on each tile
    steps: list[Step | Repeat] = field(default_factory=list)
    # Only faults.py sets these: (node, tile) pairs that miss their exchange, and broken tiles.
    missed_exchanges: frozenset[tuple[Node, int]] = frozenset()
    corrupt_tiles: frozenset[int] = frozenset()

    @property
    def cycles(self) -> int:
        return sum(step.cycles for step in self.steps)

    def owns_memory(self, value: Value) -> bool:
        return value in self.mappings and value not in self.aliases

    def storage(self, value: Value) -> tuple[Value, ...]:
        return self.aliases.get(value, (value,))
