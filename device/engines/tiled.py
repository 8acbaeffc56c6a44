"""Runs the program one tile at a time. A handle is the address of each element.

A tile computes from its own memory and from what an exchange delivered. Where the schedule has
no exchange for an operand, elements held elsewhere simply do not arrive.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ..compiler.planner import Plan
from ..compiler.program import Program
from ..ir.formats import Array, Rounder
from ..ir.graph import Node, Value
from ..ir.ops import Kind, evaluate, kind_of
from .interpreter import Engine
from .matmul import MatmulArithmetic


class TiledEngine(Engine):
    def __init__(self, program: Program, rounder: Rounder) -> None:
        super().__init__(program, rounder)
        words = np.zeros(program.target.tiles, np.int64)
        for value, mapping in program.mappings.items():
            if program.owns_memory(value):
                words[: len(mapping.counts)] += mapping.counts
        # Tile t's memory is the words from _bounds[t] up to _bounds[t + 1].
        self._bounds = np.concatenate([[0], np.cumsum(words)])
        self._memory = np.zeros(self._bounds[-1], np.float32)
        self._addresses: dict[Value, Array] = {}
        self._shares: dict[Value, dict[int, Array]] = {}  # each tile's elements, by flat position
        free = self._bounds[:-1].copy()
        for value, mapping in program.mappings.items():
            by_tile = np.split(np.argsort(mapping.owners(), stable=True), np.cumsum(mapping.counts))
            self._shares[value] = {tile: own for tile, own in enumerate(by_tile) if own.size}
            if not program.owns_memory(value):
                continue
            addresses = np.empty(value.size, np.int64)
            for tile, own in self._shares[value].items():
                addresses[own] = free[tile] + np.arange(own.size)
                free[tile] += own.size
            self._addresses[value] = addresses.reshape(value.shape)

    def _place(self, value: Value, data: Array) -> Array:
        self._memory[self._addresses[value]] = data
        return self._addresses[value]

    def _read(self, handle: Array) -> Array:
        return self._memory[handle]

    def _buffer(self, value: Value) -> Array:
        return self._addresses[value]

    def _copy(self, sources: Sequence[Array], destinations: Sequence[Array]) -> None:
        in_flight = [self._memory[source] for source in sources]
        for words, destination in zip(in_flight, destinations, strict=True):
            self._memory[destination] = words

    def _assign(self, values: Sequence[Value], sources: Sequence[Array]) -> list[Array]:
        buffers = [self._addresses[value] for value in values]
        self._copy(sources, buffers)
        return buffers

    def _fetch(self, node: Node, tile: int, operand: int, addresses: Array) -> Array:
        """What the tile sees of an operand: its own words, and others' only if delivered."""
        words, program = self._memory[addresses], self.program
        if operand not in program.exchanged[node] or (node, tile) in program.missed_exchanges:
            words[(addresses < self._bounds[tile]) | (addresses >= self._bounds[tile + 1])] = 0
        return words

    def _as_computed_on(self, tile: int, results: Array) -> Array:
        if tile in self.program.corrupt_tiles:  # its lowest exponent bit is stuck the wrong way
            return (results.view(np.uint32) ^ np.uint32(1 << 23)).view(np.float32)
        return results

    def _compute(self, node: Node, operands: list[Array], step: int) -> Array:
        result = node.output
        if plan := self.program.plans.get(node):
            finished = self._matmul(node, plan, operands[0], operands[1], step)
        else:
            finished = self._local(node, operands, step)
        # Stores come last, as the exchange has ended before any tile starts to compute.
        overwritten = 0 if node.op == "accumulate" else node.in_place
        addresses = self._addresses[result] if overwritten is None else operands[overwritten]
        for tile, words in finished.items():
            self._memory[addresses.ravel()[self._shares[result][tile]]] = words.ravel()
        return addresses

    def _local(self, node: Node, operands: list[Array], step: int) -> dict[int, Array]:
        by_rows = kind_of(node) is Kind.ROWWISE
        width = node.output.shape[-1]
        tables = [handle.reshape((-1, handle.shape[-1]) if by_rows else -1) for handle in operands]
        finished = {}
        for tile, elements in self._shares[node.output].items():
            needed = elements
            if by_rows:
                elements, needed = elements.reshape(-1, width), elements[::width] // width
            local = [self._fetch(node, tile, i, table[needed]) for i, table in enumerate(tables)]
            words = evaluate(node, local, self.rounder, step, elements)
            finished[tile] = self._as_computed_on(tile, words) if operands else words
        return finished

    def _matmul(
        self, node: Node, plan: Plan, left: Array, right: Array, step: int
    ) -> dict[int, Array]:
        arithmetic = MatmulArithmetic(node, plan, self.rounder, step)
        rows, inner, columns = plan.matmul[:3]
        positions = np.arange(rows * columns).reshape(rows, columns)
        finished = {}
        blocks = product(_cuts(rows, plan.block_rows), _cuts(columns, plan.block_columns))
        for block, (m, n) in enumerate(blocks):
            team = range(block * plan.depth, (block + 1) * plan.depth)
            partials = []
            for split, k in enumerate(_cuts(inner, plan.block_inner)):
                a = self._fetch(node, team[split], 0, left[m, k]).astype(np.float64)
                b = self._fetch(node, team[split], 1, right[k, n]).astype(np.float64)
                sums = arithmetic.partial_sums(a[None], b[None], positions[m, n], split)
                partials.append(self._as_computed_on(team[split], sums).ravel())
            # A second exchange gives each tile of the team every partial sum of its own elements.
            in_flight, start = np.stack(partials), 0
            for tile in team:
                if (elements := self._shares[node.output].get(tile)) is not None:
                    received = in_flight[:, start : start + elements.size]
                    if (node, tile) in self.program.missed_exchanges:
                        received = np.where(np.array(team)[:, None] == tile, received, 0)
                    finished[tile] = arithmetic.reduce(received, elements)
                    start += elements.size
        return finished


def _cuts(length: int, block: int) -> list[slice]:
    return [slice(start, start + block) for start in range(0, length, block)]
