"""The stepwise reference: runs a cell over each level and direction of a layer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ..budget.number import Array, Number, Numbers, join, total
from ..budget.precision import Precision
from ..tape.nodes import Shape
from ..tape.overrides import Override, Reversal, Value
from ..tape.self_products import reuse
from ..tape.tape import Misfit, Signature, Step, Tape, tape_of
from .int8 import Quantiser, others
from .int8_sweep import Replay
from .narrowed_states import narrowed_finals
from .sweep import Sweep, Timing
from .wide_states import rounded


class Equations(NamedTuple):
    """A cell, and how the tensors of a layer of it are named."""

    cell: Step
    phase: str
    state_shapes: tuple[Shape, ...]  # for each of the cell's states, of one row
    parameters: tuple[str, ...]  # the stems of all that the cell can have
    sequences: tuple[str, ...] = ("x",)  # likewise; above level 0, the first is the output below
    suffixes: tuple[tuple[str, ...], ...] = (("",),)  # of parameters, by level and direction
    trace_suffixes: tuple[str, ...] = ("",)  # for each level
    reverse: bool = False
    empty_rows: str = "keep"  # or "zero": where a row of no steps leaves its states
    quantiser: Quantiser | None = None  # of x and h, if the weights are integers

    def exact(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return free_running(self, inputs)

    def expectations(
        self,
        inputs: Mapping[str, Array],
        precision: Precision,
        outputs: Mapping[str, Array] = {},
        on_progress: Callable[[float], None] = lambda share: None,
        overrides: Sequence[Override] = (),
    ) -> Numbers:
        """A value of each step, such as a state, is a result only if it is among the `outputs`."""
        sweeps = sum(map(len, self.suffixes)) * (1 if self.phase == "fwd" else 2)
        steps = sweeps * len(inputs[self.sequences[0]])
        with np.errstate(all="ignore"):
            found = _Network(
                self, inputs, precision, outputs, lambda n: on_progress(n / steps), overrides
            ).run()
            if precision.narrow_digits:
                found = _with_wide_states(self, inputs, outputs, found)
        return found


def free_running(
    equations: Equations, inputs: Mapping[str, Array], overrides: Sequence[Override] = ()
) -> dict[str, Array]:
    """Every result of the layer in float64, with no budget and no restarts."""
    with np.errstate(all="ignore"):
        results = _Network(equations, inputs, None, {}, lambda steps: None, overrides).run()
    return {name: number.value for name, number in results.items()}


def _with_wide_states(
    equations: Equations, inputs: Mapping[str, Array], outputs: Mapping[str, Array], found: Numbers
) -> Numbers:
    """Only the final states and the gradients of the initial ones have to come back wide."""
    states = equations.cell.states
    wide = {pattern.format(state) for state in states for pattern in ("{}_last", "d{}0")}
    found = {name: each if name in wide else rounded(each) for name, each in found.items()}
    forgetting = [Value(f"{state}_before", lambda before, _: 0 * before) for state in states]
    without_memory = partial(free_running, equations._replace(phase="fwd"), inputs, forgetting)
    tape = first_tape(equations, inputs)
    return found | dict(narrowed_finals(tape, found, outputs, without_memory))


def first_tape(equations: Equations, inputs: Mapping[str, Array]) -> Tape:
    """The lowest level's tape. Overrides can use its names and paths for every level."""
    sequences = {name: inputs[name] for name in equations.sequences if name in inputs}
    return _tape(equations, sequences, _parameters(equations, inputs, 0, 0), ())


def turn_round(sequence: Array, lengths: Array | None) -> Array:
    """Each row's valid steps in reversed order. The padding stays where it is."""
    if lengths is None:
        return sequence[::-1]
    time, lengths = np.arange(len(sequence))[:, None], np.minimum(lengths, len(sequence))
    source = np.where(time < lengths, lengths - 1 - time, time)
    return np.asarray(sequence[source, np.arange(len(lengths))])


def _parameters(
    equations: Equations, inputs: Mapping[str, Array], level: int, direction: int
) -> dict[str, Array]:
    names = {stem: stem + equations.suffixes[level][direction] for stem in equations.parameters}
    return {stem: inputs[name] for stem, name in names.items() if name in inputs}


def _tape(
    equations: Equations,
    sequences: Mapping[str, Array],
    parameters: Mapping[str, Array],
    overrides: Sequence[Override],
) -> Tape:
    signature = Signature(
        tuple((name, array.shape[2:]) for name, array in sequences.items()),
        tuple(zip(equations.cell.states, equations.state_shapes, strict=True)),
        tuple((name, array.shape) for name, array in parameters.items()),
    )
    tape = tape_of(equations.cell, signature)
    return tape.overridden(overrides) if overrides else tape


def _reused(number: Number, times: int) -> Number:
    """Multiplies the variance of a value whose one error a step uses several times."""
    if times == 1 or number.variance is None:
        return number
    return Number(number.value, times * number.variance, number.precision, bound=number.bound)


class _Network:
    def __init__(
        self,
        equations: Equations,
        inputs: Mapping[str, Array],
        precision: Precision | None,
        outputs: Mapping[str, Array],
        on_steps: Callable[[int], None],
        overrides: Sequence[Override],
    ) -> None:
        self.equations, self.inputs, self.outputs = equations, inputs, outputs
        self.precision, self.on_steps, self.overrides = precision, on_steps, overrides
        self.lengths, cell = inputs.get("lengths"), equations.cell
        self.levels = range(len(equations.suffixes))
        self.directions = range(len(equations.suffixes[0]))  # the second runs backwards
        self.steps, self.rows = inputs[equations.sequences[0]].shape[:2]
        self.per_step = {*cell.states, cell.output, *cell.traces}
        self.sweeps: dict[tuple[int, int], Sweep] = {}

    def run(self) -> Numbers:
        first = self.equations.sequences[0]
        sequences = {n: self._given(n) for n in self.equations.sequences if n in self.inputs}
        for level in self.levels:
            outputs = [self._forward(level, direction, sequences) for direction in self.directions]
            sequences[first] = join(list(filter(None, outputs)) or [sequences[first]])
        for override in self.overrides:
            if not any(sweep.tape.has(override) for sweep in self.sweeps.values()):
                raise Misfit(f"the cell has no node for {override}")
        if self.equations.phase == "fwd":
            return self._gather()
        dy = self._given("dy") if "dy" in self.inputs else None
        shares: dict[str, list[Number]] = {name: [] for name in sequences}
        for level in reversed(self.levels):
            shares[first] = []
            for direction in self.directions:
                for name, share in self._backward(level, direction, dy).items():
                    shares[name].append(share)
            dy = total(*shares[first])
        assert dy
        shares[first] = [dy]
        return self._gather() | {f"d{n}": self._padded(total(*each)) for n, each in shares.items()}

    def _given(self, name: str) -> Number:
        return Number.given(self.inputs[name], self.precision)

    def _padded(self, sequence: Number) -> Number:
        """Returns the sequence with exact zeros past each row's length."""
        if self.lengths is None:
            return sequence
        valid = np.arange(self.steps)[:, None] < self.lengths
        return sequence.where(valid.reshape(valid.shape + (1,) * (sequence.value.ndim - 2)))

    def _ordering(self, direction: int, back: bool = False) -> Callable[[Array], Array]:
        """A function that puts a sequence from time order into the direction's, or `back`."""
        if not (direction or self.equations.reverse):
            return lambda sequence: sequence
        for override in self.overrides:
            if isinstance(override, Reversal):
                source = np.argsort(override.times, axis=0) if back else override.times
                return itemgetter((source, np.arange(self.rows)))
        return lambda sequence: turn_round(sequence, self.lengths)

    def _states(self, pattern: str, level: int, direction: int) -> Numbers:
        index, found = level * len(self.directions) + direction, {}
        for state, own in zip(self.equations.cell.states, self.equations.state_shapes, strict=True):
            name, shape = pattern.format(state), (1, self.rows, *own)
            found[state] = Number(np.zeros(shape), None, self.precision)
            if name in self.inputs:
                stack = self.inputs[name].reshape(-1, *shape)
                found[state] = Number.given(stack[index], self.precision)
            if self.equations.empty_rows == "zero" and self.lengths is not None:
                # Such a row only hands its state on, and that state's gradient back.
                found[state] = found[state].where(self.lengths.reshape(-1, *[1] * len(own)) > 0)
        return found

    def _forward(self, level: int, direction: int, sequences: Numbers) -> Number | None:
        equations, order = self.equations, self._ordering(direction)
        parameters = _parameters(equations, self.inputs, level, direction)
        observed = {
            name: order(np.split(output, len(self.directions), axis=-1)[direction])
            for name in self.per_step
            if (output := self.outputs.get(name + equations.trace_suffixes[level])) is not None
        }
        times = order(np.broadcast_to(np.arange(self.steps)[:, None], (self.steps, self.rows)))
        lengths = np.full(self.rows, self.steps) if self.lengths is None else self.lengths
        lengths = np.minimum(lengths, self.steps).astype(int)
        ordered = {name: number.map(order) for name, number in sequences.items()}
        initial = self._states("{}0", level, direction)
        if equations.quantiser:
            backwards = bool(direction or equations.reverse)
            replay = Replay(
                equations.quantiser, parameters, times, lengths, backwards, self.precision
            )
            ordered = self._products(replay, level, direction, ordered, observed.get("h"))
            parameters = others(parameters)
        values = {name: number.value for name, number in ordered.items()}
        tape = _tape(equations, values, parameters, self.overrides)
        feeds_a_layer = level + 1 < len(self.levels)
        with_dy = feeds_a_layer or "dy" in self.inputs
        self.sweeps[level, direction] = sweep = Sweep(
            tape,
            None if equations.phase == "fwd" else tape.backward(with_dy),
            {name: Number.given(array, self.precision) for name, array in parameters.items()},
            observed,
            Timing(times, lengths, direction, self.on_steps),
            self.precision,
        )
        if level:
            first = equations.sequences[0]
            ordered[first] = _reused(ordered[first], reuse(tape, first))
        result = sweep.forward(ordered, initial, feeds_a_layer)
        return result and result.map(self._ordering(direction, back=True))

    def _products(
        self, replay: Replay, level: int, direction: int, sequences: Numbers, h: Array | None
    ) -> Numbers:
        """The sequences of a cell that is given x·w_x and h·w_h. `h` is the kernel's own.

        An h that stays hidden could have been quantised to anything, after its first near tie.
        """
        x, initial = sequences["x"].value, self._states("{}0", level, direction)
        if self.precision and level:
            below = "h" + self.equations.trace_suffixes[level - 1]
            x = x if below in self.outputs else np.full_like(x, np.nan)
        if "h0" in self.inputs:  # even an empty row's, which can count towards the range
            stack = self.inputs["h0"].reshape(-1, *initial["h"].value.shape)
            initial["h"] = Number.given(stack[level * len(self.directions) + direction], None)
        xw, h0 = replay.of_x(x), initial["h"].value
        if not self.precision:
            shapes = {"x": xw.value, "hw": xw.value}
            tape = _tape(self.equations, shapes, others(replay.parameters), self.overrides)
            h = replay.free_running(tape, xw, initial)
        elif h is None:
            h = np.full((self.steps, *h0.shape[1:]), np.nan)
        return {"x": xw, "hw": replay.of_h(h0, h.astype(np.float64))}

    def _backward(self, level: int, direction: int, dy: Number | None) -> Numbers:
        order = self._ordering(direction)
        own_dy = dy and dy.split(len(self.directions))[direction].map(order)
        final = self._states("d{}_last", level, direction)
        found = self.sweeps[level, direction].backward(own_dy, final, self.equations.phase != "bwd")
        if level:  # the gradient has a term for each factor, and they err alike
            first = self.equations.sequences[0]
            found[first] = _reused(found[first], reuse(self.sweeps[level, direction].tape, first))
        back = self._ordering(direction, back=True)
        return {name: gradient.map(back) for name, gradient in found.items()}

    def _gather(self) -> Numbers:
        """Give the sweeps' results the names and shapes of the whole network's."""
        by_step: dict[str, list[Number]] = {}
        by_sweep: dict[str, list[Number]] = {}
        results = {}
        for (level, direction), sweep in self.sweeps.items():
            for name, number in sweep.expected.items():
                if name in self.per_step:
                    name += self.equations.trace_suffixes[level]
                    back = self._ordering(direction, back=True)
                    by_step.setdefault(name, []).append(number.map(back))
                elif name in (f"d{parameter}" for parameter in sweep.tape.parameters):
                    results[name + self.equations.suffixes[level][direction]] = number
                else:
                    by_sweep.setdefault(name, []).append(number.flattened())
        results |= {name: join(numbers) for name, numbers in by_step.items()}
        for name, numbers in by_sweep.items():
            results[name] = join(numbers, axis=0) if len(numbers) > 1 else numbers[0][0]
        return results
