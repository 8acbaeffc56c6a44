"""The LSTM of LiteRT, TFLite Micro and CMSIS-NN: int8 x, weights and h, and an int16 cell.

Every value is an interval, in steps of its own scale. Each step starts from the kernel's own h, and
from its c if it shows that. A hidden c is carried along, and narrowed by each h.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from ..budget.number import Array, Number, Numbers
from ..budget.precision import Precision
from ..cells.lstm import PEEPHOLES
from .intervals import (
    Interval,
    either,
    exactly,
    holds,
    integers_in,
    matmul,
    product,
    rescaled,
    widened,
)

Values = Mapping[str, Array]

SUM_SCALE = 2.0**-12  # of a gate's pre-activation, Q3.12, which so ends at ±8
GATE_SCALE = 2.0**-15  # of an activation's result, Q0.15
CELL_EXPONENTS = range(-15, -8)  # c's scale is a power of two, and LiteRT has a tanh for these
# The largest errors of gemmlowp's functions over every int16, in steps of GATE_SCALE. The table of
# TFLite Micro and CMSIS-NN is closer: 1.1 and 2.5.
SIGMOID_ERROR, TANH_ERROR = 6.4, 12.1
# The places at which a value saturates, and the width of each.
BITS = {"x part": 16, "h part": 16, "sum": 16, "peephole": 16, "c": 16, "hidden": 8, "h": 8}
_HALF_A_STEP = 0.501  # with room for the rescale's first rounding, which is far smaller for h


@dataclass(frozen=True)
class IntegerLstm:
    cell_order: tuple[str, ...]
    cell_clip: float
    coupled_gate: str | None
    reverse: bool
    activation_error: float = 0.0  # declared by the kernel, on top of the libraries'
    saturates_h_part: bool = False  # before it is added, as TFLite Micro does and LiteRT does not
    mirrors_hidden: bool = False  # LiteRT negates its zero point, which moves where it saturates

    def exact(self, inputs: Values, rounds: bool = True) -> dict[str, Array]:
        """The results with exact activations, where only the stored values round, if any do."""
        results = _Ideal(**asdict(self), rounds=rounds).sweep(inputs, {})
        return {name: interval.mean(axis=0) for name, interval in results.items()}

    def expectations(
        self,
        inputs: Values,
        precision: Precision,
        outputs: Mapping[str, Array] = {},
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Numbers:
        """A kernel keeps to one library's way to saturate, so the one that fits best is taken."""

        def misses(results: Mapping[str, Interval]) -> int:
            return sum(
                int(np.sum(~holds(results[n], outputs[n]))) for n in results.keys() & outputs
            )

        lstm = replace(self, activation_error=precision.activation_error)
        others = [replace(lstm, saturates_h_part=True)]
        others += [replace(lstm, mirrors_hidden=True)] if "w_p" in inputs else []
        results = lstm.sweep(inputs, outputs)
        for other in others:
            if misses(results):
                results = min(results, other.sweep(inputs, outputs), key=misses)
        on_progress(1)
        # The budget ends halfway between the last right integer and the first wrong one.
        return {
            name: Number((least + most) / 2, None, precision, bound=(most - least + 1) / 2)
            for name, (least, most) in results.items()
        }

    def sweep(self, inputs: Values, shown: Values) -> dict[str, Interval]:
        given = {name: np.asarray(array, np.float64) for name, array in inputs.items()}
        steps, rows, _ = given["x"].shape
        width, blocks = given["w_h"].shape
        given.setdefault("h0", np.zeros((rows, width)) + given["h_zero_point"])
        given.setdefault("c0", np.zeros((rows, blocks // 4)))
        h, c = exactly(given["h0"]), exactly(given["c0"])
        results = {"h": np.empty((2, steps, *h.shape[1:])), "c": np.empty((2, steps, *c.shape[1:]))}
        x_parts = self._rescaled_product("x", exactly(given["x"]), given, given.get("b", 0))
        x_parts = self.saturated("x part", x_parts)
        for step in range(steps)[:: -1 if self.reverse else 1]:
            h, c = self.entering(step, h, c, given)
            h_part = self._rescaled_product("h", h, given)
            if self.saturates_h_part:
                h_part = self.saturated("h part", h_part)
            sums = np.split(self.saturated("sum", x_parts[:, step] + h_part), 4, axis=-1)
            z = dict(zip(self.cell_order, sums, strict=True))
            results["c"][:, step] = c = self._cell(z, c, given)
            if "c" in shown:
                c = exactly(shown["c"][step])
            output = self._gate("output", z, c, given)
            h = self._output(output, c, given)
            results["h"][:, step] = allowed = self.saturated("h", h)
            if "h" in shown and not ("c" in shown or "w_p" in given):
                c = self.narrowed(c, output, h, shown["h"][step], given)
            h = exactly(shown["h"][step]) if "h" in shown else allowed
        return results | {"h_last": h, "c_last": c}

    def _rescaled_product(
        self, name: str, values: Interval, given: Values, bias: Array | int = 0
    ) -> Interval:
        """x·w_x + b or h·w_h. The sums are exact, and each gate has its own factor."""
        sums = matmul(values - self.zero_point(name, "read", given), given[f"w_{name}"]) + bias
        factors = given[f"{name}_scale"] * given[f"w_{name}_scale"] / SUM_SCALE
        return self.rescaled("sum", sums, np.repeat(factors, sums.shape[-1] // 4))

    def _gate(self, gate: str, z: Mapping[str, Interval], c: Interval, given: Values) -> Interval:
        if gate == self.coupled_gate:  # LiteRT's 1 is a step short
            least, most = self._gate("input" if gate == "forget" else "forget", z, c, given)
            rest = 1 / GATE_SCALE - np.array([most, least])
            return self.either(rest, rest - 1)
        total = z[gate]
        if "w_c" in given:
            row = PEEPHOLES.index(gate)
            factor = given["c_scale"] * given["w_c_scale"][row] / SUM_SCALE
            peep = self.rescaled("sum", np.sort(c * given["w_c"][row], axis=0), factor)
            total = self.saturated("peephole", total + peep)
        sigmoid = (1 + np.tanh(total * SUM_SCALE / 2)) / 2
        return self._inexact(sigmoid / GATE_SCALE, SIGMOID_ERROR).clip(0, 1 / GATE_SCALE)

    def _tanh(self, values: Interval) -> Interval:
        results = self._inexact(np.tanh(values) / GATE_SCALE, TANH_ERROR)
        return results.clip(-1 / GATE_SCALE, 1 / GATE_SCALE)

    def _inexact(self, values: Interval, error: float) -> Interval:
        return self.either(values, widened(values, error + self.activation_error / GATE_SCALE))

    def _cell(self, z: Mapping[str, Interval], c: Interval, given: Values) -> Interval:
        """f·c + i·g. The libraries round each product, and a kernel may round just their sum."""
        scale = given["c_scale"].item()
        kept = product(self._gate("forget", z, c, given), c)
        added = product(self._gate("input", z, c, given), self._tanh(z["cell"] * SUM_SCALE))
        added *= GATE_SCALE / scale
        apart = self.rescaled("c", kept, GATE_SCALE) + self.rescaled("c", added, GATE_SCALE)
        c = self.saturated("c", self.either(self.rescaled("c", kept + added, GATE_SCALE), apart))
        if not self.cell_clip:  # CMSIS-NN always has one, so it stops a step short of int16's end
            return self.either(c, np.where(c == -(2**15), c + 1, c))
        limit = self.cell_clip / scale  # which the libraries truncate, and hold in an int16
        rounded, truncated = np.floor(limit + 0.5), min(np.floor(limit), 2**15 - 1)
        return self.either(c.clip(-rounded, rounded), c.clip(-truncated, truncated))

    def _output(self, output: Interval, c: Interval, given: Values) -> Interval:
        """o·tanh(c), perhaps projected, before it saturates."""
        name = "hidden" if "w_p" in given else "h"
        values = product(output, self._tanh(c * given["c_scale"]))
        values = self.rescaled(name, values, GATE_SCALE**2 / given[f"{name}_scale"])
        if "w_p" in given:
            hidden = self.saturated(name, values + self.zero_point(name, "written", given))
            sums = matmul(hidden - self.zero_point(name, "read", given), given["w_p"])
            factor = given["hidden_scale"] * given["w_p_scale"] / given["h_scale"]
            values = self.rescaled("h", sums, factor)
        return np.asarray(values + self.zero_point("h", "written", given))

    def narrowed(
        self, c: Interval, output: Interval, h: Interval, seen: Array, given: Values
    ) -> Interval:
        """The part of c that could have given the h that was seen. It undoes `_output`."""
        steps = widened(exactly(seen - self.zero_point("h", "written", given)), _HALF_A_STEP)
        inverse = 1 / np.maximum(output[::-1], GATE_SCALE)
        squashed = product(steps * given["h_scale"] / GATE_SCALE**2, inverse)
        squashed = self._inexact(squashed, TANH_ERROR) * GATE_SCALE
        with np.errstate(divide="ignore"):
            possible = integers_in(np.arctanh(squashed.clip(-1, 1)) / given["c_scale"])
        # An h that is wrong, or may have saturated, says nothing of c.
        telling = holds(h, seen) & (h[0] >= -128) & (h[1] <= 127)
        return np.where(telling, np.sort(possible.clip(c[0], c[1]), axis=0), c)

    # The scheme's rules. The ideal layer, and a diagnosis, replace some of them.

    def rescaled(self, place: str, values: Interval, factor: Array | float) -> Interval:
        return rescaled(values, factor)

    def saturated(self, place: str, values: Interval) -> Interval:
        return values.clip(-(2 ** (BITS[place] - 1)), 2 ** (BITS[place] - 1) - 1)

    def either(self, ideal: Interval, other: Interval) -> Interval:
        return either(ideal, other)

    def zero_point(self, name: str, use: str, given: Values) -> Array:
        mirrored = self.mirrors_hidden and name == "hidden"
        return given[f"{name}_zero_point"] * (-1 if mirrored else 1)

    def entering(
        self, step: int, h: Interval, c: Interval, given: Values
    ) -> tuple[Interval, Interval]:
        """The states with which a step begins."""
        return h, c


@dataclass(frozen=True)
class _Ideal(IntegerLstm):
    """The scheme's saturations around exact arithmetic. Every interval is a single value."""

    rounds: bool = True

    def rescaled(self, place: str, values: Interval, factor: Array | float) -> Interval:
        return np.rint(values * factor) if self.rounds and place != "sum" else values * factor

    def either(self, ideal: Interval, other: Interval) -> Interval:
        return ideal
