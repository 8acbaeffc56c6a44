"""The value and the budget of each operation on a tape.

Every array has two leading axes, for steps and rows. Both have a size of 1 in a parameter.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .maximum import maximum, slope_of_maximum
from .number import Array, Number, arranged, blend, contrast, total
from .precision import Precision
from .products import Matrix, row_sum, times

_LEADING = 2


def constant(array: Array, precision: Precision | None) -> Number:
    """A constant has one rounding in the data type, unless it fits every type's eight bits."""
    number = Number(array[None, None], None, precision)
    digits, exponents = np.frexp(array)
    exact = (digits * 2**8 % 1 == 0).all() and np.abs(exponents).max() < 14
    return number if exact else number.stored(number.value, None)


def _reshape(shape: tuple[int, ...], a: Number) -> Number:
    return a.map(lambda array: array.reshape(array.shape[:_LEADING] + shape))


def _transpose(axes: tuple[int, ...], a: Number) -> Number:
    order = (*range(_LEADING), *(_LEADING + axis for axis in axes))
    return a.map(lambda array: array.transpose(order))


def along(axis: int, part: slice) -> tuple[slice, ...]:
    return (slice(None),) * (_LEADING + axis) + (part,)


def placed(detail: Any, pieces: Sequence[Array]) -> Array:
    """Each piece in its own part of an axis, and zeros elsewhere."""
    axis, parts, shape = detail
    shapes = [piece.shape for piece in pieces]
    covered = sum([each[_LEADING + axis] for each in shapes]) == shape[axis]
    whole = (np.empty if covered else np.zeros)(max(shapes)[:_LEADING] + shape, pieces[0].dtype)
    view = whole.swapaxes(-1, _LEADING + axis)
    for part, piece in zip(parts, pieces, strict=True):
        view[..., part] = piece.swapaxes(-1, _LEADING + axis)
    return whole


def _reduce(axes: tuple[int, ...], a: Number) -> Number:
    summed = tuple(_LEADING + axis for axis in axes)
    if not a.precision:
        return Number(a.value.sum(summed, keepdims=True))
    kept = tuple(1 if axis in summed else size for axis, size in enumerate(a.value.shape))
    last = range(-len(summed), 0)
    rows = a.map(lambda array: np.moveaxis(array, summed, last).reshape(math.prod(kept), -1))
    return row_sum(rows).map(lambda array: array.reshape(kept))


def _zero(shape: tuple[int, ...], like: Number) -> Number:
    return Number(np.zeros(like.value.shape[:_LEADING] + shape), None, like.precision)


def _altered(change: Callable[[Array], Array], a: Number) -> Number:
    return Number(np.asarray(change(a.value), a.value.dtype), a.variance, a.precision)


# Each takes the node's detail, and then its operands.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "named": lambda name, a: a,
    "sum": lambda _, *terms: total(*terms),
    "negate": lambda _, a: -a,
    "product": lambda _, a, b: a * b,
    "blend": lambda _, weight, a, rest, b: blend(weight, a, b),
    "contrast": lambda _, factor, a, b: contrast(factor, a, b),
    "maximum": lambda _, a, b: maximum(a, b),
    "wins": lambda _, a, b: slope_of_maximum(a, b),
    "function": lambda function, z: function(z),
    "slope": lambda function, z, y: function.slope(z, y),
    "through": lambda function, dy, slope: function.backward(dy, slope),
    "reduce": _reduce,
    "matrix": lambda runs, weights: Matrix(weights, runs),
    "matmul": lambda _, x, weights: times(x, weights),
    "slice": lambda detail, a: a[along(*detail)],
    "place": lambda detail, *pieces: arranged(partial(placed, detail), pieces),
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": lambda shape, a: a.map(lambda x: np.broadcast_to(x, x.shape[:_LEADING] + shape)),
    "zero": _zero,
    "mask": lambda holds, at: Number(1.0 * holds(at.value), None, at.precision),
    "kept": lambda opposite, a, mask, b=None: a.where((mask.value != 0) != bool(opposite), b),
    "altered": _altered,
    "rebudgeted": lambda change, a: change(a),
}
