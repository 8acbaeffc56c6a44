"""Finds how a step loop feeds its state back, since a chunked kernel errs otherwise there.

A delta rule reads its state by a key, and writes back the difference. Where the keys are alike, a
step loop thereby wipes out its earlier errors. A chunked kernel solves for all of a chunk's writes
at once, so there they add up. No noise on the loop's own operators can show that.
"""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from ..reference.sampled.noise import Kind
from ..spec.tensors import Array
from .operators import aten
from .tape import Buffer, Step, View

_COVERED = 5  # alike keys in a chunk, whose errors the plain budget has room for
_REPEATS = 0.9  # a likeness of keys and readings past which steps err alike, and add up in full
_MATMULS = aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default
_SCALES, _SUMS = ("aten::mul", "aten::addcmul"), ("aten::add", "aten::sub", "aten::addcmul")


@dataclass
class _Series:
    """One value at every step, and how alike each is to the one before."""

    view: View | None = None
    last: Array | None = None
    cosines: list[float] = field(default_factory=list)  # squared

    def add(self, view: View, values: Array, axes: tuple[int, ...] | None) -> None:
        if self.last is not None and self.last.shape == values.shape and view != self.view:
            sizes = np.square(values).sum(axes) * np.square(self.last).sum(axes)
            if 0 < (total := sizes.sum()) < np.inf:
                self.cosines.append(float(np.square((values * self.last).sum(axes)).sum() / total))
        self.view, self.last = view, values.copy()

    @property
    def likeness(self) -> float:
        return sum(self.cosines) / max(len(self.cosines), 1)


class Feedback:
    """Finds the places that read a state which their own earlier readings went into."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.watched: dict[Step, list[tuple[_Series, View, tuple[int, ...] | None]]] = {}
        self._places: dict[tuple[int, int], tuple[int, _Series, _Series]] = {}
        # For each buffer, a bit for each input and for each place that it depends on.
        self._inputs: dict[Buffer, int] = {}
        self._readings: dict[Buffer, int] = {}
        products, numbers = dict[Buffer, Step](), count()
        for step in steps:
            inputs = readings = 0
            for buffer in (view.buffer for view in step.operands):
                if buffer not in self._inputs:
                    self._inputs[buffer] = 0 if buffer.initial is None else 1 << next(numbers)
                inputs |= self._inputs[buffer]
                readings |= self._readings.get(buffer, 0)
            function = step.operator and step.operator.function
            if function is aten.mul.Tensor and len(step.operands) == 2:
                products[step.changed[0].buffer] = step
            elif step.kind is Kind.CONTRACTS and function in _MATMULS:
                inner = (-1,), (-min(2, len(step.operands[1].shape)),)
                readings |= self._read(step, step, inner)
            elif function is aten.sum.dim_IntList and step.operands[0].buffer in products:
                rank = len(step.operands[0].shape)
                axes = tuple(axis % rank - rank for axis in (step.args[1] or ()) if rank)
                readings |= self._read(step, products[step.operands[0].buffer], (axes, axes))
            for view in step.changed:
                self._inputs[view.buffer], self._readings[view.buffer] = inputs, readings

    def _read(self, total: Step, product: Step, axes: tuple[tuple[int, ...], ...]) -> int:
        """Takes the smaller operand for the key. Returns the bits of the places that this is."""
        bits = 0
        for at in (0, 1):
            key, state = product.operands[at], product.operands[1 - at]
            if _distinct(key) > _distinct(state) or key.dtype.is_complex:
                continue
            place = total.site, self._inputs[key.buffer]
            new = 1 << len(self._places), _Series(), _Series()
            bit, keys, readings = self._places.setdefault(place, new)
            bits |= bit
            fed_back = [self._readings.get(view.buffer, 0) & bit for view in (key, state)]
            if fed_back == [0, bit] and all(-axis <= len(key.shape) for axis in axes[at]):
                self.watched.setdefault(product, []).append((keys, key, axes[at]))
                self.watched.setdefault(total, []).append((readings, total.changed[0], None))
        return bits

    def observe(self, step: Step, values_of: Callable[[View], Array]) -> None:
        """For the exact replay to call after each of the `watched` steps."""
        for series, view, axes in self.watched[step]:
            series.add(view, values_of(view), axes)

    def gain(self, chunk_size: int) -> float:
        """The factor on the samples' spread."""
        gains = [1.0]
        for _, keys, readings in self._places.values():
            alike = min(len(keys.cosines) + 1, chunk_size) * keys.likeness
            repeats = keys.likeness * readings.likeness > _REPEATS
            gains.append(alike if repeats else alike / _COVERED)
        return max(gains)


def given_decays(steps: Sequence[Step], candidates: Set[Buffer]) -> set[Buffer]:
    """The candidates that multiply a sum of their own earlier products, as in h = a * h + x."""
    origins = {each: each for each in candidates}  # of their casts and copies too
    factors: dict[Buffer, set[Buffer]] = {}  # of the terms that a buffer is the sum of
    decays: set[Buffer] = set()
    for step in steps if candidates else ():
        assert step.operator
        name, result = step.operator.name.removesuffix("_"), step.changed[0].buffer
        given = {origins[view.buffer] for view in step.operands if view.buffer in origins}
        earlier = {each for view in step.operands for each in factors.get(view.buffer, ())}
        moves = step.operator.kind is Kind.MOVES
        factors[result] = earlier if moves or name in _SUMS else set()
        if name in _SCALES:
            decays |= given & earlier
            factors[result] |= given
        elif moves and len(given) == 1:
            origins[result] = given.pop()
    return {each for each in decays if not each.written}


def exponents(steps: Sequence[Step]) -> set[Buffer]:
    """All that goes into an exponential, as the logarithm of a decay does."""
    found: set[Buffer] = set()
    for step in reversed(steps):
        if step.kind is Kind.EXPONENTIAL or step.changed[0].buffer in found:
            found.update(view.buffer for view in step.operands)
    return found


def _distinct(view: View) -> int:
    return math.prod(size for size, stride in zip(view.shape, view.stride, strict=True) if stride)
