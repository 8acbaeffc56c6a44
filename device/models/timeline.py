"""How a batch of sequences is laid out on the device.

Inside the graph a sequence is a matrix, with the rows of step 0 first, then those of step 1.
A padded batch has every row at every step. A packed one is sorted by length, longest first, so
the rows still alive at a step are always the first ones, and the others take no work.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.builder import Builder
from ..ir.formats import Array
from ..ir.graph import Shape, Value
from ..ir.permutation import Permutation


class Stretch(NamedTuple):
    """Consecutive steps that have the same rows."""

    first_step: int
    steps: int
    rows: int
    first_row: int

    def part(self, skip: int, steps: int) -> "Stretch":
        return Stretch(self.first_step + skip, steps, self.rows, self.first_row + skip * self.rows)


class Padded:
    def __init__(self, steps: int, rows: int, batch_first: bool) -> None:
        self.by_time, self.batch_first = (steps, rows), batch_first
        # The leading axes of a sequence, for the host.
        self.outer_shape: Shape = (rows, steps) if batch_first else (steps, rows)
        self.stretches = [Stretch(0, steps, rows, 0)]

    def _turned(self, g: Builder, sequence: Value) -> Value:
        return g.transpose(sequence, (1, 0, 2)) if self.batch_first else sequence

    def enter(self, g: Builder, sequence: Value) -> Value:
        return g.rows(self._turned(g, sequence))

    def leave(self, g: Builder, matrix: Value) -> Value:
        return self._turned(g, g.reshape(matrix, (*self.by_time, matrix.shape[1])))

    def enter_state(self, g: Builder, state: Value) -> Value:
        return state

    def leave_state(self, g: Builder, state: Value) -> Value:
        return state

    def leave_emitted(self, matrix: Array) -> Array:
        sequence = matrix.reshape(*self.by_time, -1)
        return sequence.swapaxes(0, 1) if self.batch_first else sequence


class Packed:
    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = np.array(lengths)
        self.outer_shape: Shape = (sum(lengths),)
        self.by_length = Permutation("by_length", lambda: np.argsort(-self.lengths, stable=True))
        self.by_time = Permutation("by_time", self._rows_by_time)
        self.stretches: list[Stretch] = []
        step, row, alive = 0, 0, len(lengths)
        for length, ending in sorted(Counter(lengths).items()):
            if length:
                self.stretches.append(Stretch(step, length - step, alive, row))
            step, row, alive = length, row + (length - step) * alive, alive - ending

    def _rows_by_time(self) -> Array:
        offsets = (np.cumsum(self.lengths) - self.lengths)[self.by_length.indices]
        return np.concatenate(
            [
                np.add.outer(np.arange(first, first + steps), offsets[:rows]).ravel()
                for first, steps, rows, _ in self.stretches
            ]
        )

    def enter(self, g: Builder, sequence: Value) -> Value:
        return g.permute(sequence, self.by_time)

    def leave(self, g: Builder, matrix: Value) -> Value:
        return g.permute(matrix, self.by_time.inverse)

    def enter_state(self, g: Builder, state: Value) -> Value:
        return g.permute(state, self.by_length)

    def leave_state(self, g: Builder, state: Value) -> Value:
        return g.permute(state, self.by_length.inverse)

    def leave_emitted(self, matrix: Array) -> Array:
        return matrix[self.by_time.inverse.indices]


Timeline = Padded | Packed
