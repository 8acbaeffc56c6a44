"""Runs one cell over time."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from ..compiler.costs import ceil_div
from ..ir.graph import Value
from .blueprint import Blueprint
from .cell import DeviceCell
from .timeline import Stretch

_ROWS_PER_WEIGHT_UPDATE = 512  # enough that storing and adding up the results costs little


def steps_per_checkpoint(steps: int) -> int:
    """About √steps, which balances the checkpoints against the states rebuilt from one of them."""
    return max(8, math.isqrt(steps))


def _steps_per_update(spec: Blueprint, weights: Mapping[str, Value]) -> int:
    """How many steps share a weight-gradient matmul inside the backward pass; 0 for one after it.

    As in poplibs, it goes inside only if the gates' gradients would outgrow the weights.
    """
    weight_rows = sum(weights[name].shape[0] for name in ("w_x", "w_h") if name in weights)
    if spec.sequence_size * spec.batch_size < weight_rows:
        return 0
    return int(ceil_div(_ROWS_PER_WEIGHT_UPDATE, spec.batch_size))


class Recurrence:
    """Builds a cell's loops. If rows have lengths, `sequences` also holds the mask `alive`."""

    def __init__(self, cell: DeviceCell, sequences: Mapping[str, Value], reverse: bool) -> None:
        self.g, self.cell, self.reverse = cell.g, cell, reverse
        self.sequences = cell.prepare(sequences)
        spec = cell.spec
        self.group = spec.steps_per_wu if spec.phase in ("wu", "all") else 0
        self.recompute = cell.checkpointed and spec.phase != "fwd"
        if cell.checkpointed:
            self.group = steps_per_checkpoint(spec.sequence_size) if self.recompute else 0
        elif self.group is None:
            self.group = _steps_per_update(spec, cell.weights)

    def run(
        self, stretches: Sequence[Stretch], state: list[Value], keep_output: bool
    ) -> tuple[list[Value], Value | None]:
        """The final state, and every step's output if it is to stay on the device."""
        g = self.g
        self.keep_output = keep_output
        parts = [part for stretch in stretches for part in self._in_groups(stretch)]
        outputs = {}
        # A masked row keeps its state until its first valid step, so in reverse each row starts
        # from its own end without any reordering.
        for stretch, group in reversed(parts) if self.reverse else parts:
            alive = [g.slice(value, 0, 0, stretch.rows) for value in state]
            alive, histories = self._loop(stretch, group, alive)
            if stretch.rows < state[0].shape[0]:
                resting = [g.slice(value, 0, stretch.rows, value.shape[0]) for value in state]
                alive = [g.concat(pair, axis=0) for pair in zip(alive, resting, strict=True)]
            state = alive
            outputs[stretch] = histories
        rows = [g.rows(history) for stretch, _ in parts for history in outputs[stretch]]
        return state, g.concat(rows, axis=0) if keep_output else None

    def _in_groups(self, stretch: Stretch) -> list[tuple[Stretch, int]]:
        """Whole groups of steps that share a weight update or a checkpoint, and then the rest."""
        if not self.group or stretch.steps <= self.group:
            return [(stretch, 0)]
        spare = stretch.steps % self.group
        whole = stretch.steps - spare
        remainder = [(stretch.part(whole, spare), 0)] if spare else []
        return [(stretch.part(0, whole), self.group), *remainder]

    def _loop(
        self, stretch: Stretch, group: int, state: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        g, (first_step, steps, rows, first_row) = self.g, stretch
        leading = (steps // group, group, rows) if group else (steps, rows)
        sequences = [
            g.reshape(
                g.slice(whole, 0, first_row, first_row + steps * rows), (*leading, whole.shape[1])
            )
            for whole in self.sequences.values()
        ]
        over_steps = partial(g.loop, self._step, reverse=self.reverse, recompute=self.recompute)
        if not group:
            return over_steps(state, sequences, first=first_step)
        # Differentiating a loop of loops interleaves weight updates with the backward pass.
        return g.loop(
            over_steps,
            state,
            sequences,
            reverse=self.reverse,
            first=first_step,
            stride=group,
            batch_weights=False,
        )

    def _step(self, state: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        g, now = self.g, dict(zip(self.sequences, slices, strict=True))
        alive = now.get("alive")
        # A finished row computes on zeros. On its frozen state it could overflow, and the
        # backward pass would multiply that infinity by its zero gradient.
        entering = [g.select(alive, value, None) for value in state] if alive else state
        updated, output = self.cell.step(now, entering)
        if alive:
            output = g.select(alive, output, None)
            updated = [g.select(alive, new, old) for new, old in zip(updated, state, strict=True)]
        if self.cell.emits_output:
            g.emit(self.cell.output + self.cell.tag, output)
        return updated, [output] if self.keep_output else []
