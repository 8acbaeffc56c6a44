"""Runs the plan for all tiles at once. A handle is the value's numbers."""

import numpy as np

from ..compiler.planner import Plan
from ..compiler.program import Program
from ..ir.formats import Array, Rounder
from ..ir.graph import Node, Value
from ..ir.ops import evaluate
from .interpreter import Engine
from .matmul import MatmulArithmetic

_PARTIALS_AT_ONCE = 2**17  # keeps a stack of partial sums within the processor's cache
_LEAST_ROWS = 32  # BLAS is slow on fewer


class VectorisedEngine(Engine):
    def __init__(self, program: Program, rounder: Rounder) -> None:
        super().__init__(program, rounder)
        # Weights are the same at every step, so each matmul keeps its last right operand, split.
        self._split_right: dict[Node, tuple[Array, Array]] = {}
        graph = program.graph
        kept = {*graph.inputs, *graph.outputs}
        self._last_use = {
            value: node
            for node in graph.nodes
            for value in (*node.outputs, *node.reads)
            if value not in kept
        }

    def _place(self, value: Value, data: Array) -> Array:
        return data

    def _read(self, handle: Array) -> Array:
        return handle.copy()

    def _buffer(self, value: Value) -> Array:
        return np.empty(value.shape, np.float32)

    def _release(self, node: Node) -> None:
        for value in (*node.outputs, *node.reads):
            if self._last_use.get(value) is node:
                self.handles.pop(value, None)
        for inner in (node, *node.body.walk()) if node.body else ():
            if inner.body:  # a slice would keep its whole history alive
                for value in (*inner.body.inputs, *inner.body.producers):
                    self.handles.pop(value, None)
        self._split_right.clear()

    def _compute(self, node: Node, operands: list[Array], step: int) -> Array:
        if plan := self.program.plans.get(node):
            return self._matmul(node, plan, operands[0], operands[1], step)
        result = evaluate(node, operands, self.rounder, step)
        if (overwritten := node.in_place) is None:
            return result
        operands[overwritten][...] = result
        return operands[overwritten]

    def _matmul(self, node: Node, plan: Plan, left: Array, right: Array, step: int) -> Array:
        """Only the inner split affects the arithmetic, so tiles that share one share a call."""
        if node not in self._split_right or self._split_right[node][0] is not right:
            self._split_right[node] = right, _split_inner(right, plan)
        right = self._split_right[node][1]
        arithmetic = MatmulArithmetic(node, plan, self.rounder, step)
        rows, columns = node.output.shape
        result = np.empty((rows, columns), np.float32)
        band = max(_LEAST_ROWS, _PARTIALS_AT_ONCE // (len(right) * columns))
        for start in range(0, rows, band):
            stop = min(rows, start + band)
            elements = None
            if self.rounder.stochastic:
                elements = np.arange(start * columns, stop * columns).reshape(-1, columns)
            blocks = _split_inner(left[start:stop].T, plan).swapaxes(1, 2)
            sums = arithmetic.partial_sums(blocks, right, elements)
            result[start:stop] = arithmetic.reduce(sums, elements)
        return result


def _split_inner(matrix: Array, plan: Plan) -> Array:
    """Cut the first axis into the plan's blocks, in float64, filling the last block with zeros."""
    inner, width = matrix.shape
    if spare := -inner % plan.block_inner:
        blocks = np.zeros((inner + spare, width))
        blocks[:inner] = matrix
    else:
        blocks = matrix.astype(np.float64)
    return blocks.reshape(-1, plan.block_inner, width)
