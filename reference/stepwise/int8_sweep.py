"""One sweep of a dynamic int8 layer: the two products that its cell takes in place of weights.

Each row's valid steps come first here, as in sweep.py.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..budget.number import Array, Number, Numbers
from ..budget.precision import Precision
from ..tape.nodes import ancestry
from ..tape.tape import Tape
from .evaluation import Values, evaluate
from .int8 import Quantiser, Range, Weights, others, product, range_of_h, range_of_x


class Replay(NamedTuple):
    quantiser: Quantiser
    parameters: Mapping[str, Array]
    times: Array  # for each step and row, its index in the sequence
    lengths: Array
    backwards: bool
    precision: Precision | None

    def of_x(self, x: Array) -> Number:
        span = range_of_x(self.quantiser, x[self.times, np.arange(x.shape[1])], self.lengths)
        if self.quantiser.x_by_step:
            span = Range(span.low[self.times, 0], span.high[self.times, 0])
        return product(self.quantiser, x, span, self._weights("w_x"), self.precision)

    def of_h(self, h0: Array, h: Array) -> Number:
        """`h` holds each step's result, with NaN for what the kernel does not show."""
        alive = np.arange(len(h))[:, None] < self.lengths
        entering = np.concatenate([h0, np.where(alive[..., None], h, 0)[:-1]])
        together = self._together()  # which is its own inverse
        span = range_of_h(self.quantiser, entering[together], alive)
        span = Range(span.low[together], span.high[together])
        return product(self.quantiser, entering, span, self._weights("w_h"), self.precision)

    def free_running(self, tape: Tape, xw: Number, initial: Numbers) -> Array:
        """Each step's h, where there is no kernel's to go on from."""
        rows, together = np.arange(len(self.lengths)), self._together()[0]
        statics: Values = {
            tape.parameters[name]: Number.given(array, None)[None, None]
            for name, array in others(self.parameters).items()
        }
        nodes = ancestry([carry.after for carry in tape.carries.values()], tape.sources)
        statics |= {n: Number(n.detail[None, None]) for n in nodes if not n.operands}
        nodes, weights = [node for node in nodes if node.operands], self._weights("w_h")
        states = {name: number.value for name, number in initial.items()}
        h = np.zeros((len(together), *states["h"].shape[1:]))
        for turn in range(len(h))[:: -1 if self._by_time else 1]:
            step, alive = together[turn], (turn < self.lengths)[None]
            seen = np.where((turn <= self.lengths)[:, None], states["h"], 0)
            span = range_of_h(self.quantiser, seen, alive)
            values = statics | {
                tape.sequences["x"]: xw[step, rows][None],
                tape.sequences["hw"]: product(self.quantiser, seen, span, weights, None),
                **{c.before: Number(states[n]) for n, c in tape.carries.items()},
            }
            evaluate(nodes, values)
            for name, carry in tape.carries.items():
                states[name] = np.where(alive[..., None], values[carry.after].value, states[name])
            h[step, rows] = states["h"][0]
        return h

    @property
    def _by_time(self) -> bool:
        """Going backwards over packed rows, a shorter one joins in later."""
        return self.quantiser.packs and self.backwards

    def _together(self) -> tuple[Array, Array]:
        """An index that puts the steps that the kernel computes at once side by side."""
        steps = np.indices(self.times.shape)[0]
        return self.times if self._by_time else steps, np.arange(len(self.lengths))

    def _weights(self, stem: str) -> Weights:
        return Weights.among(self.parameters, stem)
