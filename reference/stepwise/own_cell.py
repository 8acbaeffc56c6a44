"""The reference of a user's cell: its equations, with allowances that our own cells do not need."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..budget.number import Array, Number, Numbers
from ..budget.precision import LIMITS, SCAN_ROUNDOFF, Limits, Precision
from .network import Equations


def own_cell_precision(declared: Precision, data_type: str, scans: bool) -> Precision:
    """If the states' type is narrower than the data's, any value may have passed through it."""
    data, state = declared.data, declared.state
    state = state._replace(roundoff=max(state.roundoff, SCAN_ROUNDOFF if scans else 0))
    worst = Limits._make(map(max, data, state))._replace(largest=min(data.largest, state.largest))
    digits = round(-math.log2(LIMITS[data_type].roundoff)) if state.roundoff < data.roundoff else 0
    return declared._replace(data=worst, state=state, narrow_digits=digits, scans=scans)


class OwnCell(NamedTuple):
    equations: Equations
    row_axes: Mapping[str, int]  # of each output that has rows, counted from the end

    def exact(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self.equations.exact(inputs)

    def expectations(
        self,
        inputs: Mapping[str, Array],
        precision: Precision,
        outputs: Mapping[str, Array] = {},
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Numbers:
        expected = self.equations.expectations(inputs, precision, outputs, on_progress)
        expected |= dict(self._too_wide(inputs, precision, outputs, expected))
        if precision.scans:
            expected |= dict(self._spread_over_chunks(outputs, expected))
        return expected

    def _too_wide(
        self,
        inputs: Mapping[str, Array],
        precision: Precision,
        outputs: Mapping[str, Array],
        expected: Numbers,
    ) -> Iterator[tuple[str, Number]]:
        """Gives a huge but finite budget to values that only rounding leaves unjudged.

        Rounding may bring a divisor to zero. That is no overflow, as a run without it shows.
        """
        lost = {
            name: ~np.isfinite(number.budget) & ~np.isnan(number.value) & np.isfinite(outputs[name])
            for name, number in expected.items()
            if name in outputs
        }
        if not any(each.any() for each in lost.values()):
            return
        formats: dict[str, Any] = {
            name: getattr(precision, name)._replace(roundoff=0.0)
            for name in ("data", "state", "partials", "accumulators")
        }
        fine = precision._replace(**formats, operand_roundoff=0, activation_error=0, scans=False)
        for name, exact in self.equations.expectations(inputs, fine, outputs).items():
            if name in lost and (wide := lost[name] & np.isfinite(exact.budget)).any():
                anything = np.full_like(exact.budget, precision.data.largest**2)
                yield name, Number(exact.value, anything, precision).where(wide, expected[name])

    def _spread_over_chunks(
        self, outputs: Mapping[str, Array], expected: Numbers
    ) -> Iterator[tuple[str, Number]]:
        """Lets a row that rightly has a NaN or an infinity show one at any step.

        A chunk masks its later steps with zeros, which those survive. A NaN must still reach what
        depends on it.
        """
        axes = {name: axis for name, axis in self.row_axes.items() if name in outputs}

        def rows_with(found: Callable[[Number], Array]) -> Array:
            by_row = (np.moveaxis(found(expected[name]), axis, 0) for name, axis in axes.items())
            return np.asarray(np.any([a.reshape(len(a), -1).any(axis=1) for a in by_row], axis=0))

        for name, axis in axes.items():
            if (wild := ~np.isfinite(outputs[name])).any():
                number, shape = expected[name], (-1, *[1] * (-1 - axis))
                nan = rows_with(lambda each: np.isnan(each.value)).reshape(shape)
                excused = nan | rows_with(lambda each: np.isinf(each.budget)).reshape(shape)
                reached = wild & nan & ~nan.all()  # counts as checked, if other rows can be too
                value = np.where(reached, np.nan, number.value)
                number = Number(value, number.budget, number.precision, bound=number.bound)
                yield name, number.unjudged(wild & excused & ~np.isnan(value))
