"""Carries out the parts of a story that change the reference's equations from within."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np

from ...data.datasets import to_data_type
from ...reference.budget.number import Number
from ...reference.cells.cell import Numbers
from ...reference.network import turn_round
from ...reference.sweep import Sweep
from ...spec.tensors import Array
from .story import Chunks, Seams, Story


def sweep_of(story: Story) -> type[Sweep]:
    """For one run of the reference, which makes a sweep for each direction in turn."""
    if story.seams:
        return _with_seams(story, story.seams)
    if story.chunks:
        return _in_chunks(story, story.chunks)
    return _in_place(story.in_place) if story.in_place else story.sweep


def _with_seams(story: Story, seams: Seams) -> type[Sweep]:
    directions = cycle(range(story.layer.directions))
    time = np.arange(story.layer.sequence_size)[:, None]

    class Seamed(Sweep):
        def forward(self, x: Number, initial: Numbers, *rest: Any, **more: Any) -> Number | None:
            direction = next(directions)
            after = seams.after[..., direction, None]
            turned = direction > 0 or story.layer.reverse
            self.after = turn_round(after, self.lengths) if turned else after
            # In reverse, a short row's first step comes after its padding.
            first = (after & (time == story.lengths)[..., None]).any(axis=0) & turned
            self.ahead = np.concatenate([first[None], self.after[:-1]])
            self.initial = initial
            return super().forward(x, initial, *rest, **more)

        def befallen(self, name: str, state: Number, marked: Array) -> Number:
            if name not in seams.states or seams.fate == "no-gradient" or not marked.any():
                return state
            if seams.fate == "zero":
                return state.where(~marked)
            other = self.initial[name] if seams.fate == "initial" else _narrowed(state, seams.fate)
            return state.where(~marked, other)

        def _before(self, name: str, first: Number, span: slice) -> Number:
            return self.befallen(name, super()._before(name, first, span), self.ahead[span])

        def _forward_spans(self, state: Numbers) -> Iterator[tuple[Any, Numbers]]:
            for checker, now in super()._forward_spans(state):
                for name in seams.states if seams.shown else ():
                    marked = self.after[checker.span]
                    checker.expected[name] = self.befallen(name, checker.expected[name], marked)
                    now[name] = self.befallen(name, now[name], marked)
                yield checker, now

        def _steps_backwards(self, operands: Any) -> Iterator[tuple[slice, Numbers]]:
            whole = self.cell.backward

            def cut(*arguments: Any) -> Numbers:
                found = whole(*arguments)
                return found | {name: found[name].where(~marked) for name in seams.states}

            for span, now in super()._steps_backwards(operands):
                marked = self.ahead[span]
                setattr(self.cell, "backward", cut if marked.any() else whole)  # noqa: B010
                yield span, now

    return Seamed


def _narrowed(state: Number, data_type: str) -> Number:
    """Rounded, not merely given a wider budget, which would excuse any small error.

    Only where the budget spans a tie may the kernel have rounded either way.
    """
    low, high = (
        to_data_type(state.value + side * state.threshold, data_type).astype(np.float64)
        for side in (-1, 1)
    )
    rounded = Number((low + high) / 2, state.rough(np.square((high - low) / 2)), state.precision)
    return rounded.where(np.isfinite(high - low), state)


def _in_chunks(story: Story, chunks: Chunks) -> type[Sweep]:
    time = np.arange(story.layer.sequence_size)[:, None]
    chunk, within = np.divmod(time, chunks.size)
    turn = (chunk * chunks.size - within) * (1 if chunks.inside else -1)
    turn = np.where(time < story.lengths, turn, np.inf)
    # For each of the kernel's turns, the turn at which a correct reversal takes that step.
    order = np.argsort(turn_round(turn, story.lengths), axis=0, kind="stable")
    rows, undo = np.arange(order.shape[1]), np.argsort(order, axis=0)
    turned = cycle((False, True) if story.layer.bidirectional else (True,))

    def there(sequence: Array) -> Array:
        return np.asarray(sequence[order, rows])

    def back(sequence: Array) -> Array:
        return np.asarray(sequence[undo, rows])

    class Chunked(Sweep):
        def forward(
            self, x: Number, initial: Numbers, attention: Number | None, *rest: Any, **more: Any
        ) -> Number | None:
            if not next(turned):
                return super().forward(x, initial, attention, *rest, **more)
            self.observed = {name: there(array) for name, array in self.observed.items()}
            attention = attention and attention.map(there)
            h = super().forward(x.map(there), initial, attention, *rest, **more)
            for name in self.expected.keys() - {f"{state}_last" for state in initial}:
                self.expected[name] = self.expected[name].map(back)
            return h and h.map(back)

    return Chunked


def _in_place(block: int) -> type[Sweep]:
    class InPlace(Sweep):
        def use_weights(self, weights: Numbers) -> None:
            super().use_weights(weights)
            at_once, units = self.cell.forward, len(weights["w_h"].value)

            def from_unit(start: int, new: Numbers, old: Numbers) -> Numbers:
                later = {n: np.arange(x.value.shape[-1]) % units >= start for n, x in new.items()}
                return {name: x.where(later[name], old.get(name)) for name, x in new.items()}

            def block_by_block(now: Numbers, check: Any) -> Numbers:
                found: Numbers = {}
                expected: Numbers = {}
                for start in range(0, units, block):
                    h = from_unit(start, {"h": now["h_before"]}, found)["h"]
                    found = from_unit(start, at_once(now | {"h_before": h}, check), found)
                    expected = from_unit(start, check.expected, expected)
                check.expected = expected
                return found

            setattr(self.cell, "forward", block_by_block)  # noqa: B010

    return InPlace
