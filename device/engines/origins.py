"""Finds the tiles behind an element, by running the program on labels in place of numbers."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from ..formats import Array, Rounder
from ..graph import Node, Value
from ..ops import Kind, kind_of
from ..program import Program
from .interpreter import Engine


class Origin(NamedTuple):
    tile: int  # computed the element
    helpers: tuple[int, ...]  # other tiles that worked on it, back to and including its matmuls


class OriginEngine(Engine):
    """A handle labels each element with the stored value and position where it was made."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, Rounder())
        self._values = list(program.mappings)
        self._starts = np.cumsum([0, *(value.size for value in self._values)]).tolist()
        self._start_of = dict(zip(self._values, self._starts, strict=False))
        self._producers = {v: node for node in program.graph.walk() for v in node.outputs}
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
        seen, queue = {label}, [label]
        while queue:
            current = queue.pop(0)
            value = self._values[bisect_right(self._starts, current) - 1]
            position = current - self._start_of[value]
            node = self._producers.get(value)
            if tiles and not (node and node.inputs):
                continue  # an input or a constant: no tile computed it
            if value not in self._owners:
                self._owners[value] = self.program.mappings[value].owners()
            tile = int(self._owners[value][position])
            tiles[tile] = None
            if node and (plan := self.program.plans.get(node)):
                first = tile - tile % plan.depth
                tiles |= dict.fromkeys(range(first, first + plan.depth))
            elif node in self._operands:
                index = np.unravel_index(position, value.shape)
                needed = index[:-1] if kind_of(node) is Kind.ROWWISE else index
                sources = {int(s) for h in self._operands[node] for s in np.ravel(h[needed])}
                queue += sorted(sources - seen)
                seen |= sources
        tile, *helpers = tiles
        return Origin(tile, tuple(sorted(helpers)))
