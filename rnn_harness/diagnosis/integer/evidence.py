"""Judges an integer LSTM's calls by a reference that makes the mistake in question."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import cast

import numpy as np

from ...reference.budget.number import Numbers
from ...reference.integer.intervals import Interval, exactly, widened
from ...reference.integer.lstm import BITS, IntegerLstm, Values
from ...spec.tensors import Array
from ...verdict.expected import precision_of, reference_of
from ..evidence import Evidence
from ..hypothesis import Edges, Guess, Hypothesis

_ROUNDING_OF_FACTORS = 0.01  # steps
_EARLY_STEPS = 2, 16


@dataclass(frozen=True)
class Mistaken(IntegerLstm):
    """A hypothesis gives its own fields as `quantiser`. Places are the keys of BITS."""

    zero_points: Mapping[tuple[str, str], int] = field(default_factory=dict)  # factors, by use
    wraps: Collection[str] = ()
    unsaturated: Collection[str] = ()
    truncates: Collection[str] = ()
    towards_zero: bool = False  # as a division truncates; a shift does so downwards
    edges: Edges | None = None

    def zero_point(self, name: str, use: str, given: Values) -> Array:
        return super().zero_point(name, use, given) * self.zero_points.get((name, use), 1)

    def saturated(self, place: str, values: Interval) -> Interval:
        if place not in self.wraps:
            return values if place in self.unsaturated else super().saturated(place, values)
        half = 2 ** (BITS[place] - 1)
        turns, rest = np.divmod(values + half, 2 * half)
        anything = widened(np.zeros_like(values), half)
        return np.where(turns[0] == turns[1], rest - half, anything)

    def rescaled(self, place: str, values: Interval, factor: Array | float) -> Interval:
        if place not in self.truncates:
            return super().rescaled(place, values, factor)
        results = widened(values * factor, _ROUNDING_OF_FACTORS)
        return np.trunc(results) if self.towards_zero else np.floor(results)

    def narrowed(
        self, c: Interval, output: Interval, h: Interval, seen: Array, given: Values
    ) -> Interval:
        return c if "h" in self.truncates else super().narrowed(c, output, h, seen, given)

    def entering(
        self, step: int, h: Interval, c: Interval, given: Values
    ) -> tuple[Interval, Interval]:
        previous = step + (1 if self.reverse else -1)
        if not (self.edges and 0 <= previous < len(self.edges.after)):
            return h, c
        states = {"h": h, "c": c}
        zeros = {"h": self.zero_point("h", "wiped", given), "c": np.zeros(1)}
        for name in self.edges.states:
            fresh = given[f"{name}0"] if self.edges.damage == "initial" else zeros[name]
            fresh = exactly(np.broadcast_to(fresh, states[name].shape[1:]))
            states[name] = np.where(self.edges.after[previous], fresh, states[name])
        return states["h"], states["c"]


class IntegerEvidence(Evidence):
    def expectations(self, hypothesis: Hypothesis) -> Numbers:
        declared = asdict(cast(IntegerLstm, reference_of(hypothesis.layer)))
        lstm = Mistaken(**declared, **hypothesis.quantiser, edges=hypothesis.edges)
        return lstm.expectations(hypothesis.inputs, precision_of(self.case), hypothesis.outputs)

    def ruled_out(self, hypothesis: Hypothesis, by_values: bool = False) -> bool:
        """Judges one wrong row, as far as its first wrong step. Most guesses fail sooner."""
        layer, symptom = hypothesis.layer, self.symptom
        if not self.kind.per_step or layer.batch_size != symptom.layer.batch_size:
            return self.fails(hypothesis)
        wrong = symptom.wrong[:: -1 if symptom.layer.reverse else 1]
        turn, row, _ = np.argwhere(wrong)[0].tolist()
        steps = layer.sequence_size
        counts = [count for count in _EARLY_STEPS if count <= turn] + [turn + 1]
        windows = (slice(steps - n, steps) if layer.reverse else slice(0, n) for n in counts)
        outputs = {name: a for name, a in hypothesis.outputs.items() if name in ("h", "c")}
        by_step = hypothesis._replace(outputs=outputs)
        return any(self.fails(by_step.cropped([row], window)) for window in windows)

    def fits(self, guess: Guess) -> bool:
        return not self.ruled_out(guess.apply(self.symptom.call)) and self.holds(guess)
