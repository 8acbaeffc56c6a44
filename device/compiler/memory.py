"""Each tile's peak of live bytes."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from ..ir.formats import Array
from ..ir.graph import Graph, Node, Value
from . import costs
from .program import Program

Fit = Literal["fits", "marginal", "does-not-fit"]
MARGINAL_SHARE = 0.9


class Memory:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.peaks = np.zeros(program.target.tiles, np.int64)
        self._in_use = np.zeros_like(self.peaks)
        # A moment is the running of one node. A value is live from one moment until another.
        self._moments: list[Node | None] = []
        self._born: dict[Value, int] = {}
        self._freed: dict[Value, int] = {}
        self._peak_moment = np.zeros_like(self.peaks)  # for each tile, an index into _moments
        self._allocate(program.graph.inputs)  # inputs stay, so that the program can run again
        self._record(None)
        self._walk(program.graph)
        self.peaks[self.peaks > 0] += costs.RESERVED_BYTES

    @property
    def fullest_tile(self) -> int:
        return int(self.peaks.argmax())

    @property
    def fit(self) -> Fit:
        capacity = self._program.target.bytes_per_tile
        if capacity is None or self.peaks.max() <= MARGINAL_SHARE * capacity:
            return "fits"
        return "marginal" if self.peaks.max() <= capacity else "does-not-fit"

    def contents(self, tile: int) -> list[tuple[str, int]]:
        """The names and bytes of what the tile holds at its peak, largest first."""
        moment = self._peak_moment[tile]
        items = [
            (value.name, self._bytes(value))
            for value, born in self._born.items()
            if born <= moment < self._freed.get(value, len(self._moments))
        ]
        node = self._moments[moment]
        if node and node in self._program.temporaries:
            items.append((f"temporaries of {node.name}", self._program.temporaries[node]))
        here = [(name, int(sizes[tile])) for name, sizes in items if tile < len(sizes)]
        here = [item for item in here if item[1]]
        here += [("reserved", costs.RESERVED_BYTES)] if here else []
        return sorted(here, key=lambda item: -item[1])

    def _bytes(self, value: Value) -> Array:
        return self._program.mappings[value].counts * value.type.bytes

    def _allocate(self, values: Iterable[Value]) -> None:
        for value in values:
            if self._program.owns_memory(value):
                sizes = self._bytes(value)
                self._in_use[: len(sizes)] += sizes
                self._born[value] = len(self._moments)

    def _free(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self._born and value not in self._freed:
                sizes = self._bytes(value)
                self._in_use[: len(sizes)] -= sizes
                self._freed[value] = len(self._moments)

    def _record(self, node: Node | None) -> None:
        demand = self._in_use.copy()
        if node and node in self._program.temporaries:
            temporaries = self._program.temporaries[node]
            demand[: len(temporaries)] += temporaries
        self._peak_moment[demand > self.peaks] = len(self._moments)
        np.maximum(self.peaks, demand, out=self.peaks)
        self._moments.append(node)

    def _walk(self, graph: Graph) -> None:
        """Play the graph's nodes, freeing each result after its last use. A body plays once."""
        storage = self._program.storage
        last_use = {
            stored: node
            for node in graph.nodes
            for value in (*node.reads, *node.outputs)
            for stored in storage(value)
            if stored in graph.producers
        }
        results = {stored for value in graph.outputs for stored in storage(value)}
        dying: dict[Node, list[Value]] = {}
        for stored, node in last_use.items():
            if stored not in results:
                dying.setdefault(node, []).append(stored)
        for node in graph.nodes:
            self._allocate(node.outputs)
            if node.body:
                self._allocate(node.body.inputs)
                self._record(node)
                self._walk(node.body)
                self._free([*node.body.inputs, *node.body.producers])
            elif node in self._program.exchanged or not node.inputs:
                self._record(node)
            self._free(dying.get(node, ()))
