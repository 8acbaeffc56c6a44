"""The graph of a whole recurrent layer: stacked, bidirectional, forward and backward."""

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
        self.g, self.spec = g, spec
        self.timeline: Timeline = (
            Packed(spec.packed_lengths)
            if spec.packed_lengths
            else Padded(spec.sequence_size, spec.batch_size)
        )
        self.directions = ("", "_reverse") if spec.bidirectional else ("",)
        self.gate_width = max(1, len(spec.cell_order)) * spec.output_size
        self.parameters: dict[str, Value] = {}
        self.sequences: dict[str, Value] = {}
        self.initial: dict[str, Value] = {}
        self.results: dict[str, Value] = {}

        sequences = self._sequence_inputs()
        starts = {name: self._initial_states(name) for name in CELLS[spec.cell].states}
        finals: list[list[Value]] = []
        for level in range(spec.num_layers):
            keep_output = spec.output_all_sequence or level < spec.num_layers - 1
            outputs = []
            for direction in self.directions:
                state = [each[len(finals)] for each in starts.values()]
                state, output = self._direction(level, direction, sequences, state, keep_output)
                finals.append(state)
                outputs += [output] if output else []
            if keep_output:
                sequences["x"] = g.concat(outputs, axis=1)
        if spec.output_all_sequence:
            self.results["h"] = self.timeline.leave(g, sequences["x"])
        for name, states in zip(starts, zip(*finals, strict=True), strict=True):
            joined = g.concat([self.timeline.leave_state(g, state) for state in states], axis=0)
            self.results[f"{name}_last"] = g.reshape(joined, self.initial[f"{name}0"].shape)

    def _sequence_inputs(self) -> dict[str, Value]:
        g, spec = self.g, self.spec
        widths = {"x": spec.input_size if spec.input_weights else self.gate_width}
        if spec.with_attention:
            widths["attention"] = 1
        for name, width in widths.items():
            self.sequences[name] = g.input(
                name, (*self.timeline.outer_shape, width), spec.data_type
            )
        rows = {name: self.timeline.enter(g, value) for name, value in self.sequences.items()}
        if not spec.masked:
            return rows
        alive = g.input("alive", (spec.sequence_size * spec.batch_size, 1), spec.data_type)
        # By selection: multiplying would let a NaN in the padding into the weight gradients.
        return {name: g.select(alive, value, None) for name, value in rows.items()} | {
            "alive": alive
        }

    def _initial_states(self, name: str) -> list[Value]:
        g, spec = self.g, self.spec
        count = spec.num_layers * len(self.directions)
        shape = (*([count] if count > 1 else []), spec.batch_size, spec.output_size)
        whole = self.initial[f"{name}0"] = g.input(f"{name}0", shape, spec.data_type)
        return [self.timeline.enter_state(g, part) for part in g.split(g.rows(whole), count, 0)]

    def _direction(
        self,
        level: int,
        direction: str,
        sequences: Mapping[str, Value],
        state: list[Value],
        keep_output: bool,
    ) -> tuple[list[Value], Value | None]:
        g, spec = self.g, self.spec
        suffix = (f"_l{level}" if level else "") + direction
        shapes: dict[str, tuple[int, ...]] = {}
        if level or spec.input_weights:
            shapes["w_x"] = (sequences["x"].shape[1], self.gate_width)
        shapes["w_h"] = (spec.output_size, self.gate_width)
        for bias in ("b", "b_h") if spec.reset_after else ("b",):
            if bias not in spec.omit:
                shapes[bias] = (self.gate_width,)
        weights = {
            name: g.input(name + suffix, shape, spec.data_type) for name, shape in shapes.items()
        }
        self.parameters |= {value.name: value for value in weights.values()}
        with g.named(f"forward{suffix}"):
            cell = CELLS[spec.cell](g, spec, weights, f"/{level}/{direction}")
            recurrence = Recurrence(cell, sequences, reverse=spec.reverse or bool(direction))
            return recurrence.run(self.timeline.stretches, state, keep_output)

    def collect(self, emitted: Mapping[str, Array]) -> dict[str, Array]:
        """Name what the cells emitted: directions side by side, and `_l0`... below the top."""
        tensors: dict[str, list[Array]] = {}
        for label in sorted(emitted):
            name, level, _ = label.split("/")
            if int(level) < self.spec.num_layers - 1:
                name += f"_l{level}"
            tensors.setdefault(name, []).append(self.timeline.leave_emitted(emitted[label]))
        return {name: np.concatenate(parts, axis=-1) for name, parts in tensors.items()}


class LayerGraph(NamedTuple):
    graph: Graph
    forward: Forward
    output_names: tuple[str, ...]

    def feed(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Every input of the graph: absent ones as zeros, and lengths as a mask."""
        spec, fed = self.forward.spec, dict(inputs)
        if spec.masked:
            fed["alive"] = np.arange(spec.sequence_size)[:, None] < inputs["lengths"]
        return {v.name: fed.get(v.name, np.broadcast_to(0, v.shape)) for v in self.graph.inputs}

    def collect(self, results: Results) -> dict[str, Array]:
        tensors = self.forward.collect(results.emitted)
        tensors |= zip(self.output_names, results.outputs, strict=True)
        if "dattention" in tensors:
            tensors["dattention"] = tensors["dattention"][..., 0]
        return tensors


def build_layer(spec: Blueprint) -> LayerGraph:
    g = Builder()
    forward = Forward(g, spec)
    results = dict(forward.results)
    if spec.phase != "fwd":
        seeds = {
            value: g.input("dy" if name == "h" else f"d{name}", value.shape, value.type)
            for name, value in results.items()
        }
        wrt = forward.sequences | forward.initial
        if spec.ignore_input_gradient:
            del wrt["x"]
        if spec.phase != "bwd":
            wrt |= forward.parameters
        with g.named("backward"):
            found = gradients(g, seeds, list(wrt.values()), spec.accumulators_type)
        results |= {f"d{name}": gradient for name, gradient in zip(wrt, found, strict=True)}
    return LayerGraph(g.finish(list(results.values())), forward, tuple(results))
