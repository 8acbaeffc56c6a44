"""Finds the tiles behind an element, by running the program on labels in place of numbers."""

from bisect import bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np

from ..compiler.program import Program
from ..ir.formats import Array, Rounder
from ..ir.graph import Node, Value
from ..ir.ops import Kind, kind_of
from .interpreter import Engine


class Origin(NamedTuple):
    tile: int  # computed the element
    helpers: tuple[int, ...]  # other tiles that worked on it, back to the matmuls of its step


class OriginEngine(Engine):
    """A handle labels each element with the stored value and position where it was made."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, Rounder())
        self._values = list(program.mappings)
        self._starts = np.cumsum([0, *(value.size for value in self._values)]).tolist()
        self._start_of = dict(zip(self._values, self._starts, strict=False))
        self._producers = {v: node for node in program.graph.walk() for v in node.outputs}
        bodies = [loop.body.nodes for loop in program.graph.walk() if loop.body]
        self._earlier = {node: set(body[:i]) for body in bodies for i, node in enumerate(body)}
        self._operands: dict[Node, list[Array]] = {}
        self._owners: dict[Value, Array] = {}
        self.handles = {value: self._buffer(value) for value in program.graph.inputs}

    def _buffer(self, value: Value) -> Array:
        return np.asarray(np.arange(value.size).reshape(value.shape) + self._start_of[value])

    def _place(self, value: Value, data: Array) -> Array:
        return self._buffer(value)

    def _read(self, handle: Array) -> Array:
        return handle

    def _compute(self, node: Node, operands: list[Array], step: int) -> Array:
        if node not in self._operands:
            self.handles[node.output] = self._buffer(node.output)
        self._operands[node] = operands
        return self.handles[node.output]

    def trace(self, label: int) -> Origin:
        """Explain one element of what `run` returned."""
        tiles: dict[int, None] = {}
        seen, queue = {label}, deque([(label, True)])
        while queue:
            current, in_step = queue.popleft()
            value, position = self._locate(current)
            node = self._producers.get(value)
            if tiles and not (node and node.inputs):
                continue  # an input or a constant: no tile computed it
            if value not in self._owners:
                self._owners[value] = self.program.mappings[value].owners()
            tile = int(self._owners[value][position])
            tiles[tile] = None
            if node is None or node not in self._operands:
                continue
            if plan := self.program.plans.get(node):
                first = tile - tile % plan.depth
                tiles |= dict.fromkeys(range(first, first + plan.depth))
            # Without matmuls, the search ends where the step begins.
            bounded = plan or (not self.program.plans and node in self._earlier)
            for source in sorted(self._sources(node, position) - seen):
                same_step = in_step and self._earlier_in_body(source, node)
                # One step can chain matmuls, as a GRU's does. Earlier steps involve every tile.
                if same_step or not bounded:
                    seen.add(source)
                    queue.append((source, same_step))
        tile, *helpers = tiles
        return Origin(tile, tuple(sorted(helpers)))

    def _locate(self, label: int) -> tuple[Value, int]:
        value = self._values[bisect_right(self._starts, label) - 1]
        return value, label - self._start_of[value]

    def _sources(self, node: Node, position: int) -> set[int]:
        index = np.unravel_index(position, node.output.shape)
        if node in self.program.plans:
            return set(self._operands[node][0][index[0]].tolist())
        needed = index[:-1] if kind_of(node) is Kind.ROWWISE else index
        return {int(s) for handle in self._operands[node] for s in np.ravel(handle[needed])}

    def _earlier_in_body(self, label: int, node: Node) -> bool:
        producer = self._producers.get(self._locate(label)[0])
        return producer in self._earlier.get(node, ())
