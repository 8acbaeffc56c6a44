"""The graph of a whole recurrent layer: stacked, bidirectional, forward and backward."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..autodiff.gradients import gradients
from ..engines.interpreter import Results
from ..ir.builder import Builder
from ..ir.formats import Array
from ..ir.graph import Graph, Value
from .blueprint import Blueprint
from .cells import CELLS
from .recurrence import Recurrence
from .timeline import Packed, Padded, Timeline


class Forward:
    """Adds the forward pass to a builder. Inputs and results have the harness's names."""

    def __init__(self, g: Builder, spec: Blueprint) -> None:
        self.g, self.spec, self.cell = g, spec, CELLS[spec.cell]
        self.timeline: Timeline = (
            Packed(spec.packed_lengths)
            if spec.packed_lengths
            else Padded(spec.sequence_size, spec.batch_size, spec.batch_first)
        )
        self.levels, self.directions = len(spec.suffixes), len(spec.suffixes[0])
        self.parameters: dict[str, Value] = {}
        self.sequences: dict[str, Value] = {}
        self.initial: dict[str, Value] = {}
        self.results: dict[str, Value] = {}

        sequences = self._sequence_inputs()
        starts = {
            name: self._initial_states(name, math.prod(shape), sequences.get("alive"))
            for name, shape in spec.state_shapes.items()
        }
        finals: list[list[Value]] = []
        for level in range(self.levels):
            keep_output = spec.output_all_sequence or level < self.levels - 1
            outputs = []
            for direction in range(self.directions):
                state = [each[len(finals)] for each in starts.values()]
                state, output = self._direction(level, direction, sequences, state, keep_output)
                finals.append(state)
                outputs += [output] if output else []
            if keep_output:
                sequences["x"] = g.concat(outputs, axis=1)
        if spec.output_all_sequence:
            self.results[self.cell.output] = self.timeline.leave(g, sequences["x"])
        for name, states in zip(starts, zip(*finals, strict=True), strict=True):
            joined = g.concat([self.timeline.leave_state(g, state) for state in states], axis=0)
            self.results[f"{name}_last"] = g.reshape(joined, self.initial[f"{name}0"].shape)

    def _sequence_inputs(self) -> dict[str, Value]:
        g, spec = self.g, self.spec
        for name, shape in spec.sequence_shapes.items():
            self.sequences[name] = g.input(
                name, (*self.timeline.outer_shape, math.prod(shape)), spec.data_type
            )
        rows = {name: self.timeline.enter(g, value) for name, value in self.sequences.items()}
        if not spec.masked:
            return rows
        alive = g.input("alive", (spec.sequence_size * spec.batch_size, 1), spec.data_type)
        # By selection: multiplying would let a NaN in the padding into the weight gradients.
        masked = {name: g.select(alive, value, None) for name, value in rows.items()}
        return masked | {"alive": alive}

    def _initial_states(self, name: str, width: int, alive: Value | None) -> list[Value]:
        g, spec = self.g, self.spec
        count = self.levels * self.directions
        shape = (*([count] if count > 1 else []), spec.batch_size, width)
        whole = self.initial[f"{name}0"] = g.input(f"{name}0", shape, spec.state_type)
        states = [self.timeline.enter_state(g, part) for part in g.split(g.rows(whole), count, 0)]
        if spec.empty_rows == "keep":
            return states
        # An empty row ends as it starts. Packed, such rows come last.
        if alive:
            return [g.select(g.slice(alive, 0, 0, spec.batch_size), s, None) for s in states]
        rows = self.timeline.stretches[0].rows
        return [g.pad(g.slice(s, 0, 0, rows), (0, 0), s.shape) for s in states]

    def _direction(
        self,
        level: int,
        direction: int,
        sequences: Mapping[str, Value],
        state: list[Value],
        keep_output: bool,
    ) -> tuple[list[Value], Value | None]:
        g, spec = self.g, self.spec
        suffix = spec.suffixes[level][direction]
        shapes = {stem: shape for (stem, own), shape in spec.parameters.items() if own == suffix}
        weights = {n: g.input(n + suffix, shape, spec.data_type) for n, shape in shapes.items()}
        self.parameters |= {value.name: value for value in weights.values()}
        with g.named(f"forward{suffix}"):
            cell = self.cell(g, spec, weights, f"/{level}/{direction}")
            recurrence = Recurrence(cell, sequences, reverse=spec.reverse or bool(direction))
            return recurrence.run(self.timeline.stretches, state, keep_output)

    def differentiate(self, seeds: Mapping[Value, Value]) -> dict[str, Value]:
        """Add the backward pass, and return the gradients that the phase asks for."""
        spec, wrt = self.spec, self.sequences | self.initial
        if spec.ignore_input_gradient:
            del wrt["x"]
        if spec.phase != "bwd":
            wrt |= self.parameters
        # As in poplibs, the tiles hold one step's operands at a time, unless steps are grouped.
        at_once = spec.batch_size if spec.steps_per_wu is None else None
        found = gradients(self.g, seeds, list(wrt.values()), spec.accumulators_type, at_once)
        return {f"d{name}": gradient for name, gradient in zip(wrt, found, strict=True)}

    def collect(self, emitted: Mapping[str, Array]) -> dict[str, Array]:
        """Name what the cells emitted, with the directions side by side."""
        tensors: dict[str, list[Array]] = {}
        for label in sorted(emitted):
            name, level, _ = label.split("/")
            name += self.spec.trace_suffixes[int(level)]
            tensors.setdefault(name, []).append(self.timeline.leave_emitted(emitted[label]))
        return {name: np.concatenate(parts, axis=-1) for name, parts in tensors.items()}


class LayerGraph(NamedTuple):
    graph: Graph
    forward: Forward
    output_names: tuple[str, ...]
    streamed: tuple[str, ...] = ()  # results that are emitted whole, and not kept on the device

    def feed(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Every input of the graph: absent ones as zeros, and lengths as a mask."""
        spec, fed = self.forward.spec, dict(inputs)
        if spec.masked:
            fed["alive"] = np.arange(spec.sequence_size)[:, None] < inputs["lengths"]
        return {v.name: fed.get(v.name, np.broadcast_to(0, v.shape)) for v in self.graph.inputs}

    def collect(self, results: Results) -> dict[str, Array]:
        emitted = dict(results.emitted)
        tensors = {name: emitted.pop(name) for name in self.streamed}
        tensors |= self.forward.collect(emitted)
        tensors |= zip(self.output_names, results.outputs, strict=True)
        shapes = self.forward.spec.result_shapes
        return {
            name: flat.reshape(*flat.shape[:-1], *shapes[name]) if name in shapes else flat
            for name, flat in tensors.items()
        }


def build_layer(spec: Blueprint) -> LayerGraph:
    g = Builder()
    forward = Forward(g, spec)
    results = dict(forward.results)
    if spec.phase != "fwd":
        output = forward.cell.output
        seeds = {
            value: g.input("dy" if name == output else f"d{name}", value.shape, value.type)
            for name, value in results.items()
        }
        with g.named("backward"):
            results |= forward.differentiate(seeds)
    return LayerGraph(g.finish(list(results.values())), forward, tuple(results))
