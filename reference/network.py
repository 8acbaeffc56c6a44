"""Stacked and bidirectional layers: the reference's entry point."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from .budget.number import Array, Number, join, total
from .budget.precision import Precision
from .cells.cell import Cell, Equations, Numbers
from .cells.gru import Gru
from .cells.lstm import Lstm
from .cells.rnn import Rnn
from .sweep import Sweep

CELLS: dict[str, type[Cell]] = {"rnn": Rnn, "lstm": Lstm, "gru": Gru}
_PER_STEP = ("xw", "gates", "c", "h", "dz")


def free_running(equations: Equations, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Every result of the layer in float64, with no budget and no restarts."""
    with np.errstate(all="ignore"):
        results = _Network(equations, inputs, None, {}, lambda steps: None, Sweep).run()
    return {name: number.value for name, number in results.items()}


def expectations(
    equations: Equations,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    precision: Precision,
    on_steps: Callable[[int], None] = lambda steps: None,
    sweep_type: type[Sweep] = Sweep,
) -> Numbers:
    """What each output should be, and its budget, given the kernel's earlier outputs."""
    with np.errstate(all="ignore"):
        return _Network(equations, inputs, precision, outputs, on_steps, sweep_type).run()


def turn_round(sequence: Array, lengths: Array | None) -> Array:
    """Each row's valid steps in reversed order. The padding stays where it is."""
    if lengths is None:
        return sequence[::-1]
    time, lengths = np.arange(len(sequence))[:, None], np.minimum(lengths, len(sequence))
    source = np.where(time < lengths, lengths - 1 - time, time)
    return np.asarray(sequence[source, np.arange(len(lengths))])


class _Network:
    def __init__(
        self,
        equations: Equations,
        inputs: Mapping[str, Array],
        precision: Precision | None,
        outputs: Mapping[str, Array],
        on_steps: Callable[[int], None],
        sweep_type: type[Sweep],
    ) -> None:
        self.equations, self.precision, self.outputs = equations, precision, outputs
        self.on_steps, self.sweep_type = on_steps, sweep_type
        self.lengths = inputs.get("lengths")
        self.inputs = {name: Number.given(array, precision) for name, array in inputs.items()}
        self.directions = range(len(equations.suffixes[0]))  # the second runs backwards
        self.steps, self.rows = inputs["x"].shape[:2]
        self.width = len(inputs["w_h"])
        self.states = CELLS[equations.cell].states
        self.sweeps: dict[tuple[int, int], Sweep] = {}

    def run(self) -> Numbers:
        levels, x = range(len(self.equations.suffixes)), self.inputs["x"]
        for level in levels:
            outputs = [self._forward(level, direction, x) for direction in self.directions]
            x = join(list(filter(None, outputs)) or [x])
        if self.equations.phase == "fwd":
            return self._gather()
        dy = self.inputs.get("dy")
        for level in reversed(levels):
            dy = total(*(self._backward(level, direction, dy) for direction in self.directions))
        assert dy is not None
        return self._gather() | {"dx": self._padded(dy)}

    def _padded(self, sequence: Number) -> Number:
        """With exact zeros past each row's length."""
        if self.lengths is None:
            return sequence
        return sequence.where((np.arange(self.steps)[:, None] < self.lengths)[..., None])

    def _ordering(self, direction: int) -> Callable[[Array], Array]:
        """From time order to the direction's order, and back."""
        if direction or self.equations.reverse:
            return lambda sequence: turn_round(sequence, self.lengths)
        return lambda sequence: sequence

    def _state(self, name: str, level: int, direction: int) -> Number:
        if name not in self.inputs:
            return Number(np.zeros((1, self.rows, self.width)), None, self.precision)
        index = level * len(self.directions) + direction
        stack = self.inputs[name].map(lambda array: array.reshape(-1, self.rows, self.width))
        return stack[index : index + 1]

    def _forward(self, level: int, direction: int, x: Number) -> Number | None:
        order = self._ordering(direction)
        names = {
            n: n + self.equations.suffixes[level][direction] for n in self.equations.parameters
        }
        weights = {stem: self.inputs[name] for stem, name in names.items() if name in self.inputs}
        observed = {
            name: order(np.split(output, len(self.directions), axis=-1)[direction])
            for name in _PER_STEP
            if (output := self.outputs.get(name + self.equations.trace_suffixes[level])) is not None
        }
        make_cell = partial(CELLS[self.equations.cell], self.equations)
        sweep = self.sweep_type(make_cell, weights, self.lengths, observed, self.on_steps)
        self.sweeps[level, direction] = sweep
        initial = {name: self._state(f"{name}0", level, direction) for name in self.states}
        attention = (
            self.inputs["attention"].map(order)[..., None] if "attention" in self.inputs else None
        )
        gates = "gates" in observed or not self.precision
        feeds_a_layer = level + 1 < len(self.equations.suffixes)
        h = sweep.forward(x.map(order), initial, attention, gates, feeds_a_layer)
        return h and h.map(order)

    def _backward(self, level: int, direction: int, dy: Number | None) -> Number:
        order = self._ordering(direction)
        own_dy = dy and dy.split(len(self.directions))[direction].map(order)
        grads = {name: self._state(f"d{name}_last", level, direction) for name in self.states}
        return self.sweeps[level, direction].backward(own_dy, grads).map(order)

    def _gather(self) -> Numbers:
        """Give the sweeps' results the names and shapes of the whole network's."""
        parts: dict[str, list[Number]] = {}
        for (level, direction), sweep in self.sweeps.items():
            for name, number in sweep.expected.items():
                if name in _PER_STEP or name == "dattention":
                    number = number.map(self._ordering(direction))
                if name in _PER_STEP:
                    name += self.equations.trace_suffixes[level]
                elif name in (f"d{parameter}" for parameter in sweep.weights):
                    name += self.equations.suffixes[level][direction]
                parts.setdefault(name, []).append(number)
        results = {}
        for name, numbers in parts.items():
            if name == "dattention":
                results[name] = self._padded(total(*numbers))[..., 0]
            elif any(name in (f"{state}_last", f"d{state}0") for state in self.states):
                results[name] = join(numbers, axis=0) if len(numbers) > 1 else numbers[0][0]
            else:
                results[name] = join(numbers)
        return results
