"""Linear attention's reference: a layer's inputs in, its expected results out."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ..budget.number import Array, Number, Numbers, join
from ..budget.precision import Precision
from . import recurrence
from .arrays import STATES, Arrays, Steps
from .sampled_budget import Problem, variances

_PART = 2**16  # values of state at once; more leave the cache, and fewer cost more in calls


class Attention(NamedTuple):
    """The inputs show the rule: a gated one has `g`, and a delta rule has `beta`."""

    phase: str = "fwd"
    empty_rows: str = "keep"

    def exact(self, inputs: Mapping[str, Array]) -> Arrays:
        def of_part(part: Arrays, share: float) -> Numbers:
            problem = self._problem(part)
            exact = _exact(problem, part, lambda steps: None)
            return {n: Number(_as_given(n, each, problem, part)) for n, each in exact.items()}

        return {name: each.value for name, each in _in_parts(of_part, inputs).items()}

    def expectations(
        self,
        inputs: Mapping[str, Array],
        precision: Precision,
        outputs: Mapping[str, Array] = {},
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Numbers:
        """A kernel shows no state but the last, so nothing restarts from its `outputs`."""
        steps = len(inputs["k"]) * (2 if self.phase == "fwd" else 4)  # for values and variances

        def of_part(part: Arrays, share: float) -> Numbers:
            return self._numbers(part, precision, lambda n: on_progress(share * n / steps))

        return _in_parts(of_part, inputs)

    def _numbers(
        self, inputs: Arrays, precision: Precision, on_steps: Callable[[float], None]
    ) -> Numbers:
        problem = self._problem(inputs)
        exact = _exact(problem, inputs, on_steps)
        spread = variances(problem, exact, precision, on_steps)
        sound, found = np.array(True), {}
        for name in list(exact):
            value = _as_given(name, exact.pop(name), problem, inputs)
            # A kernel spreads an overflow or a NaN over its own chunks, wherever those lie.
            sound = sound & np.isfinite(spread[name]).all(axis=(-3, -2, -1), keepdims=True)
            variance = np.where(sound, spread.pop(name), np.nan)
            variance = _as_given(name, variance, problem, inputs, power=2)
            found[name] = _number(name, value, variance, precision, inputs.get("lengths"))
        return found

    def _problem(self, inputs: Mapping[str, Array]) -> Problem:
        (steps, rows, heads, width), value_shape = inputs["k"].shape, inputs["v"].shape[2:]
        lengths = inputs.get("lengths", np.full(rows, steps))
        alive = (np.arange(steps) < lengths[:, None])[:, None, None, :, None]

        def sequence(name: str) -> Array:
            """An input with this package's axes, and zeros in the padding."""
            array = np.asarray(inputs[name], np.float64)
            array = array.reshape(steps, rows, heads, array.shape[2] // heads, -1)
            return np.where(alive, np.ascontiguousarray(np.moveaxis(array, 0, -2)), 0)

        def state(name: str) -> Array:
            shape = (rows, heads, value_shape[0] // heads, width, value_shape[1])
            array = np.float64(inputs[name]).reshape(shape) if name in inputs else np.zeros(shape)
            return array if self.empty_rows == "keep" else np.where(alive[..., :1, :], array, 0)

        q, k, v = map(sequence, "qkv")
        g = sequence("g") if "g" in inputs else np.zeros((*v.shape[:-1], 1))
        beta = sequence("beta") if "beta" in inputs else None
        dy = None
        if self.phase != "fwd":
            absent = np.zeros(np.broadcast_shapes(q[..., :1].shape, v.shape))
            dy = sequence("dy") if "dy" in inputs else absent
        given = Steps(q / math.sqrt(width), k, v, g, beta)
        return Problem(given, alive.astype(np.float64), state("s0"), dy, state("ds_last"))


def _in_parts(work: Callable[[Arrays, float], Numbers], inputs: Mapping[str, Array]) -> Numbers:
    """Key heads are independent. `work` gets a few as a layer's rows, and their share of all."""
    _, rows, heads, width = inputs["k"].shape
    count, widest = rows * heads, max(inputs["q"].shape[2], inputs["v"].shape[2]) // heads
    most = max(1, _PART // (widest * width * inputs["v"].shape[-1]))
    names = inputs.keys() & {*Steps._fields, "dy", "s0", "ds_last"}
    apart = {name: _with_rows(count, name, inputs[name]) for name in names}
    if "lengths" in inputs:
        apart["lengths"] = np.repeat(inputs["lengths"], heads)
    parts = []
    for start in range(0, count, most):
        span = slice(start, start + most)
        part = {n: each[:, span] if _row_axis(n) else each[span] for n, each in apart.items()}
        with np.errstate(all="ignore"):
            parts.append(work(part, min(most, count - start) / count))
    found = {}
    for name in list(parts[0]):
        whole = join([part.pop(name) for part in parts], _row_axis(name))
        found[name] = whole.map(partial(_with_rows, rows, name))
    return found


def _row_axis(name: str) -> int:
    return 0 if name in (*STATES, "s0", "ds_last", "lengths") else 1


def _with_rows(rows: int, name: str, array: Array) -> Array:
    """The same heads in the same order, as so many rows."""
    axis = _row_axis(name)
    return array.reshape(*array.shape[:axis], rows, -1, *array.shape[axis + 2 :])


def _exact(
    problem: Problem, inputs: Mapping[str, Array], on_steps: Callable[[int], None]
) -> Arrays:
    y, starts, s_last = recurrence.forward(problem.steps, problem.s0, on_steps)
    exact = {"y": y, "s_last": s_last}
    if problem.dy is not None:
        by_step, ds0 = recurrence.backward(
            problem.steps, starts, problem.dy, problem.ds_last, on_steps
        )
        for name, gradients in zip(Steps._fields, zip(*by_step, strict=True), strict=True):
            if name in inputs:
                exact[f"d{name}"] = np.concatenate(gradients, axis=-2)
        exact["ds0"] = ds0
    return exact


def _as_given(
    name: str, array: Array, problem: Problem, inputs: Mapping[str, Array], power: int = 1
) -> Array:
    """A result with the layer's own axes, and zeros in the padding. A variance has `power` 2."""
    if name in STATES:
        return array.reshape(len(array), -1, *array.shape[-2:])
    if name == "dq":
        array = array / math.sqrt(array.shape[-1]) ** power
    array = np.moveaxis(np.where(problem.alive, array, 0), -2, 0)
    shape = (*array.shape[:2], -1, array.shape[-1]) if name == "y" else inputs[name[1:]].shape
    return array.reshape(shape)


def _number(
    name: str, value: Array, variance: Array, precision: Precision, lengths: Array | None
) -> Number:
    """A result with its budget, which includes the rounding that stores it."""
    if name in STATES:  # ONNX gives it the data type where there was no initial state
        wide = max(precision.data, precision.state, key=lambda limits: limits.largest)
        precision = precision._replace(data=precision.data._replace(largest=wide.largest))
    lost = ~np.isfinite(variance)
    blank = Number(value, None, precision)
    number = blank.stored(value, blank.rough(np.where(lost, 0, variance)))
    number = number.unjudged(lost & ~np.isnan(value))
    if lengths is None or name in STATES:
        return number
    valid = np.arange(len(value))[:, None] < lengths
    return number.where(valid.reshape(valid.shape + (1,) * (value.ndim - 2)))
