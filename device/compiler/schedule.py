"""Puts the steps of a graph's nodes in order, sharing exchanges where it can."""

from collections.abc import Sequence

import numpy as np

from ..ir.graph import Node, Value
from . import costs
from .program import Program, Repeat, Step


class Schedule:
    """The steps of one graph. A small exchange costs little beyond its sync and setup, so it joins
    the one before it if its data are ready by then. They wait in the receiving tiles' memory.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self.steps: list[Step | Repeat] = []
        self._latest: int | None = None  # where the last exchange is, just after its sync
        self._since: list[Node] = []  # the nodes that have computed since then
        self._written: set[Value] = set()

    def add(self, node: Node, steps: Sequence[Step | Repeat]) -> None:
        for step in steps:
            if isinstance(step, Repeat) or step.kind == "exchange":
                self._latest = None if isinstance(step, Repeat) else len(self.steps)
                self._since, self._written = [], set()
            self.steps.append(step)
        if node.body:
            self._latest = None
        self._since.append(node)
        self._written.update(*map(self._program.storage, node.outputs))

    def add_local(self, node: Node, steps: Sequence[Step]) -> None:
        """Adds an elementwise or row-wise node, whose exchange may join the one before."""
        if steps and steps[0].kind == "sync" and self._joined(node, steps[0], steps[1]):
            steps = steps[2:]
        self.add(node, steps)

    def _joined(self, node: Node, sync: Step, exchange: Step) -> bool:
        program, moving = self._program, exchange.cycles - costs.EXCHANGE_SETUP_CYCLES
        sources = (program.storage(node.inputs[which]) for which in program.exchanged[node])
        ready = all(map(self._written.isdisjoint, sources))
        if self._latest is None or not ready or moving > costs.EXCHANGE_SETUP_CYCLES:
            return False
        earlier_sync, earlier = self.steps[self._latest - 1 : self._latest + 1]
        assert isinstance(earlier_sync, Step) and isinstance(earlier, Step)
        tiles = max(earlier.tiles, exchange.tiles)
        self.steps[self._latest - 1 : self._latest + 1] = (
            earlier_sync._replace(cycles=max(earlier_sync.cycles, sync.cycles), tiles=tiles),
            earlier._replace(cycles=earlier.cycles + moving, tiles=tiles),
        )
        for waited_for in self._since:
            held = np.zeros(tiles, np.int64)
            for sizes in (program.temporaries.get(waited_for, ()), program.temporaries[node]):
                held[: len(sizes)] += np.asarray(sizes, np.int64)
            program.temporaries[waited_for] = held
        return True
