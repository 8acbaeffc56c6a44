"""One cell's passes over time, restarting each step from the kernel's own values.

Restarting keeps a chaotic recurrence from amplifying rounding, and makes the first failing step
the faulty one. Whatever the kernel did not return carries its budget on from step to step.
Each row's valid steps come first here; network.py reorders them for the reverse direction.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from .budget.number import Array, Assembly, Number, join, total
from .budget.products import Matrix, sum_over_time, times
from .cells.cell import Cell, Numbers
from .drift import Drift

_ELEMENTS_AT_ONCE = 2**15  # steps are judged in spans that fit the processor's cache


class _Checker:
    """The `Check` for the steps in `span`."""

    def __init__(self, observed: Mapping[str, Array], span: slice) -> None:
        self.observed, self.span = observed, span
        self.expected: Numbers = {}

    def __call__(self, name: str, expected: Number, columns: slice | None = None) -> Number:
        if columns is None:
            self.expected[name] = expected
        if name not in self.observed:
            return expected
        return expected.restarted(self.observed[name][self.span, :, columns or slice(None)])


class _Timeline(defaultdict[str, Assembly]):
    """Collects spans of steps, by name."""

    def __init__(self, steps: int) -> None:
        super().__init__(lambda: Assembly(steps))

    def add(self, span: slice, numbers: Numbers) -> None:
        for name, number in numbers.items():
            self[name][span] = number

    def joined(self) -> Numbers:
        return {name: self.pop(name).whole for name in list(self)}


class Sweep:
    """`expected` gathers what the kernel should have returned, under one-layer names."""

    def __init__(
        self,
        make_cell: Callable[[Numbers], Cell],
        weights: Numbers,
        lengths: Array | None,
        observed: Mapping[str, Array],
        on_steps: Callable[[int], None],
    ) -> None:
        self.make_cell, self.lengths = make_cell, lengths
        self.observed, self.on_steps = observed, on_steps
        self.expected: Numbers = {}
        self.use_weights(weights)

    def use_weights(self, weights: Numbers) -> None:
        self.weights, self.cell = weights, self.make_cell(weights)
        self.w_x = Matrix(weights["w_x"], self.cell.w_h.gates) if "w_x" in weights else None

    def forward(
        self, x: Number, initial: Numbers, attention: Number | None, gates: bool, need_output: bool
    ) -> Number | None:
        """Every step's output, if that is needed. `initial` holds the states, as (1, B, O)."""
        steps = len(x.value)
        self.alive = None
        if self.lengths is not None:
            self.alive = (np.arange(steps)[:, None] < self.lengths)[..., None]
        self.x = x.where(self.alive)
        whole = _Checker(self.observed, slice(None))
        self.inputs = {"xw": whole("xw", times(self.x, self.w_x)) if self.w_x else self.x}
        if attention:
            self.inputs["attention"] = attention.where(self.alive)

        equations = self.cell.equations
        expected, kept = _Timeline(steps), _Timeline(steps)
        self.spans: list[Numbers] = []  # what the backward pass needs
        for checker, now in self._forward_spans(initial):
            expected.add(checker.span, checker.expected)
            if gates and equations.cell_order:
                expected.add(checker.span, {"gates": self.cell.in_order(now)})
            if need_output:
                kept.add(checker.span, {"h": now["h"]})
            if equations.phase != "fwd":
                self.spans.append(now)
            self.on_steps(len(now["h"].value))
        per_step = whole.expected | expected.joined()
        self.expected |= {name: number.where(self.alive) for name, number in per_step.items()}
        for name, start in initial.items():
            self.expected[f"{name}_last"] = self._at_last_step(per_step[name], start)
        del self.inputs["xw"]
        return kept.joined()["h"].where(self.alive) if need_output else None

    def _forward_spans(self, state: Numbers) -> Iterator[tuple[_Checker, Numbers]]:
        steps, rows, width = self.inputs["xw"].value.shape
        all_visible = all(name in self.observed for name in state)
        length = max(1, _ELEMENTS_AT_ONCE // (rows * width)) if all_visible else 1
        start = 0
        while start < steps:
            span = slice(start, min(steps, start + length))
            checker = _Checker(self.observed, span)
            before = {f"{name}_before": self._before(name, state[name], span) for name in state}
            inputs = {name: number[span] for name, number in self.inputs.items()}
            now = self.cell.forward(inputs | before, checker)
            states = (*before.values(), *(now[name] for name in state))
            if length > 1 and not all(each.budget.max() < np.inf for each in states):
                length = 1  # an overflow or a NaN bears on the steps after it, so take them singly
                continue
            yield checker, now | before
            state = {name: now[name][-1:] for name in state}
            start = span.stop

    def _before(self, name: str, first: Number, span: slice) -> Number:
        """The state that enters each step of the span."""
        if span.stop - span.start == 1:
            return first
        return join([first, first.observed(self.observed[name][span][:-1])], axis=0)

    def _at_last_step(self, states: Number, initial: Number) -> Number:
        if self.lengths is None:
            return states[-1:]
        last = states[np.maximum(self.lengths - 1, 0), np.arange(len(self.lengths))][None]
        return last.where((self.lengths > 0)[:, None], initial)

    def backward(self, dy: Number | None, grads: Numbers) -> Number:
        """The gradient of x. `grads` holds those of the final states."""
        hidden = "dz" not in self.observed
        drift = Drift(self.cell) if hidden and self.x.precision else None
        expected, results, operands = (_Timeline(len(self.x.value)) for _ in range(3))
        for span, now in self._steps_backwards(operands):
            alive = None if self.alive is None else self.alive[span]
            entering = grads | {"h": total(grads["h"], dy and dy[span].where(alive))}
            if drift:
                entering = drift.floored(entering, alive)
                drift.step_back(now)
            checker = _Checker(self.observed, span)
            found = self.cell.backward(now, entering, checker)
            grads = {name: found.pop(name).where(alive, grads[name]) for name in grads}
            if not hidden:
                expected.add(span, checker.expected)
            results.add(span, found)
            self.on_steps(1)
        per_step = {name: number.where(self.alive) for name, number in results.joined().items()}
        dz = per_step.pop("dz")
        self.expected |= per_step | {f"d{name}0": number for name, number in grads.items()}
        self.expected["dz"] = dz if hidden else expected.joined()["dz"].where(self.alive)
        if self.cell.equations.phase != "bwd":
            steps = {name: each.where(self.alive) for name, each in operands.joined().items()}
            gradients = self.weight_gradients(steps, dz, hidden)
            self.expected |= {f"d{name}": number for name, number in gradients.items()}
        return times(dz, self.w_x.T).where(self.alive) if self.w_x else dz

    def _steps_backwards(self, operands: _Timeline) -> Iterator[tuple[slice, Numbers]]:
        """Each step's saved values. A span is dropped once used, but for its `operands`."""
        step = len(self.x.value)
        while self.spans:
            saved = self.spans.pop()
            if self.cell.equations.phase != "bwd":
                span = slice(step - len(saved["h"].value), step)
                operands.add(span, {name: saved[name] for name in self.cell.operands})
            for index in reversed(range(len(saved["h"].value))):
                step -= 1
                now = {name: number[index : index + 1] for name, number in saved.items()}
                now |= {name: number[step : step + 1] for name, number in self.inputs.items()}
                yield slice(step, step + 1), now

    def weight_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
        gradients = self.cell.recurrent_gradients(steps, dz, hidden)
        if self.w_x:
            gradients["w_x"] = sum_over_time(self.x, dz, hidden)
        if self.cell.b:
            gradients["b"] = sum_over_time(None, dz, hidden)
        return gradients
