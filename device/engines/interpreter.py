"""The walk through a program's nodes and loops, which every engine shares."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..compiler.program import Program
from ..ir.formats import Array, Rounder
from ..ir.graph import Graph, Node, Value
from ..ir.ops import OPS, Kind


class Results(NamedTuple):
    outputs: list[Array]  # in the order of the graph's outputs
    emitted: dict[str, Array]  # by label: the rows of every step, in the order of time


class Engine(ABC):
    """Holds a *handle* for each value: an array of the value's shape.

    What a handle contains is the engine's choice (the numbers themselves, or their addresses).
    Views rearrange handles, so they work alike for all.
    """

    def __init__(self, program: Program, rounder: Rounder) -> None:
        self.program = program
        self.rounder = rounder
        self.handles: dict[Value, Array] = {}
        self.on_iteration: Callable[[], None] = lambda: None
        self._emitted: defaultdict[str, dict[int, Array]] = defaultdict(dict)

    @abstractmethod
    def _place(self, value: Value, data: Array) -> Array:
        """Copy the host's data to the device."""

    @abstractmethod
    def _read(self, handle: Array) -> Array:
        """Copy to the host."""

    @abstractmethod
    def _compute(self, node: Node, operands: list[Array], step: int) -> Array:
        """Run an elementwise, row-wise or matmul node."""

    @abstractmethod
    def _buffer(self, value: Value) -> Array:
        """Room for a stored value that a loop fills."""

    def _copy(self, sources: Sequence[Array], destinations: Sequence[Array]) -> None:
        """Copy all sources at once, in one exchange. By default, handles are the data."""
        for source, destination in zip(sources, destinations, strict=True):
            destination[...] = source

    def _assign(self, values: Sequence[Value], sources: Sequence[Array]) -> list[Array]:
        """Give stored values the contents of the sources, and return their handles."""
        return list(sources)

    def _release(self, node: Node) -> None:  # noqa: B027
        """Called after each node outside loops."""

    def load(self, inputs: Mapping[str, Array]) -> None:
        """Put the given inputs on the device, by name. They must already be in their types."""
        for value in self.program.graph.inputs:
            if value.name in inputs:
                data = np.array(inputs[value.name], np.float32, order="C").reshape(value.shape)
                self.handles[value] = self._place(value, data)

    def run(self) -> Results:
        """Run the program on whatever the device's memory holds."""
        graph = self.program.graph
        with np.errstate(all="ignore"):  # overflow and NaN are results like any other
            for node in graph.nodes:
                self._execute(node, 0)
                self._release(node)
        emitted = {}
        while self._emitted:
            label, steps = self._emitted.popitem()
            emitted[label] = np.concatenate([steps[step] for step in sorted(steps)])
        return Results([self._read(self.handles[value]) for value in graph.outputs], emitted)

    def _execute(self, node: Node, step: int) -> None:
        handles, op = self.handles, OPS[node.op]
        operands = [handles[value] for value in node.inputs]
        if op.kind is Kind.VIEW:
            handles[node.outputs[0]] = op.function(operands, node.attrs)
        elif node.body:
            self._loop(node, node.body, operands, step)
        elif op.kind is Kind.EMIT:
            self._emitted[node.attrs["label"]][step] = self._read(operands[0])
        else:
            handles[node.outputs[0]] = self._compute(node, operands, step)

    def _loop(self, node: Node, body: Graph, operands: list[Array], outer_step: int) -> None:
        count, order = node.attrs["carried"], range(node.attrs["steps"])
        finals, sequences = node.outputs[:count], operands[count:]
        histories = [self._buffer(value) for value in node.outputs[count:]]
        state = self._assign(finals, operands[:count])
        for index in reversed(order) if node.attrs["reverse"] else order:
            slices = self._assign(body.inputs[count:], [whole[index] for whole in sequences])
            self.handles.update(zip(body.inputs, state + slices, strict=True))
            step = outer_step + node.attrs["first"] + index * node.attrs["stride"]
            for inner in body.nodes:
                self._execute(inner, step)
            results = [self.handles[value] for value in body.outputs]
            # Histories first: they may record the very state that is about to be replaced.
            self._copy(results[count:], [history[index] for history in histories])
            state = self._assign(finals, results[:count])
            self.on_iteration()
        # A final state is no alias of where it came from: either may yet be overwritten in place.
        kept = [self._buffer(value) for value in finals]
        self._copy(state, kept)
        self.handles.update(zip(node.outputs, kept + histories, strict=True))


def iterations(graph: Graph) -> int:
    """How often one run calls `on_iteration`."""
    return sum(
        node.attrs["steps"] * (1 + iterations(node.body)) for node in graph.nodes if node.body
    )
