"""The values that a cell's step computes with. They act as numpy arrays do, and record nodes.

A value that differs from row to row has the batch as its first axis, with a size of 1.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..budget import functions
from ..budget.activations import ACTIVATIONS, Activation, Softmax, clipping
from . import nodes
from .nodes import Node, Shape

Axes = int | tuple[int, ...] | None


class UnsupportedOperation(TypeError):
    """A cell's step does something that the tape cannot record."""

    def __init__(self, operation: str) -> None:
        super().__init__(f"a cell's step cannot use {operation}")


def _refusing(operation: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedOperation(operation)

    return refuse


class Traced(NDArrayOperatorsMixin):
    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape if self.node.static else (1, *self.node.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = f"np.{ufunc.__name__}" + (f".{method}" if method != "__call__" else "")
        if method != "__call__" or ufunc not in _UFUNCS:
            raise UnsupportedOperation(name)
        if "out" in options:
            raise UnsupportedOperation(f"{name} in place; write a = a + b, not a += b")
        if options:
            raise UnsupportedOperation(f"{name} with {', '.join(options)}")
        return _UFUNCS[ufunc](*operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise UnsupportedOperation(f"np.{function.__name__}")
        if unknown := options.keys() - set(_FUNCTIONS[function].__code__.co_varnames):
            raise UnsupportedOperation(f"np.{function.__name__} with {', '.join(sorted(unknown))}")
        return _FUNCTIONS[function](*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if getattr(np, name, None) not in _FUNCTIONS:
            raise UnsupportedOperation(f".{name}")
        return partial(getattr(np, name), self)

    def reshape(self, *shape: Any) -> "Traced":
        return _reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Traced":
        return _transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> "Traced":
        return _transpose(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Traced":
        parts = list(index) if isinstance(index, tuple) else [index]
        if not all(p is None or p is ... or isinstance(p, slice | int | np.integer) for p in parts):
            raise UnsupportedOperation("an array as an index")
        if any(isinstance(part, bool) for part in parts):
            raise UnsupportedOperation("True or False as an index")
        shape = np.broadcast_to(0, self.shape)[
            tuple(parts) if ... in parts else (*parts, ...)
        ].shape
        if ... in parts:
            at, taken = parts.index(...), len(parts) - 1 - parts.count(None)
            parts[at : at + 1] = [slice(None)] * (self.ndim - taken)
        if not self.node.static and parts[:1] not in ([], [slice(None)]):
            raise UnsupportedOperation("an index into the batch axis")
        node = self.node
        for axis, part in enumerate(part for part in parts if part is not None):
            if part != slice(None):
                part = part if isinstance(part, slice) else slice(part, part + 1 or None)
                node = nodes.sliced(node, _own_axis(self, axis, "an index"), part)
        return Traced(nodes.reshape(node, shape if node.static else shape[1:]))

    __array__ = _refusing("np.array or np.asarray")
    __bool__ = _refusing("a value as a condition")
    __float__ = _refusing("float() or the math module")
    __setitem__ = _refusing("assignment to part of an array; use np.concatenate")


def activation(name: str) -> Callable[[Any], Traced]:
    """One of the layers' activations, such as sigmoid, which numpy lacks."""
    return function_of(ACTIVATIONS[name])


def traced(value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced(nodes.constant(_in_float64(value)))


def _in_float64(constant: Any) -> Any:
    """Widens a constant, since arithmetic in its own type might wrap round or lose digits."""
    if constant is None:  # numpy would make NaN of it
        raise UnsupportedOperation("None as a value; an absent bias can default to 0")
    return constant if isinstance(constant, int | float) else np.asarray(constant, np.float64)


def _own_axis(value: Traced, axis: int, operation: str) -> int:
    """The axis of the node, which has none for the batch."""
    own = normalize_axis_index(axis, value.ndim) - (not value.node.static)
    if own < 0:
        raise UnsupportedOperation(f"{operation} along the batch axis; rows must stay apart")
    return int(own)


def _aligned(operands: Sequence[Any]) -> list[Node]:
    """Nodes whose own axes broadcast as the operands' do in numpy."""
    values = [traced(each) for each in operands]
    if all(value.node.static for value in values):
        return [value.node for value in values]
    rank = max(value.ndim for value in values)
    for value in values:
        if value.shape[0] != 1 if value.ndim == rank else not value.node.static:
            shapes = " and ".join(str(each.shape) for each in values)
            raise UnsupportedOperation(f"the shapes {shapes}, whose batch axes do not line up")
    return [nodes.reshape(v.node, v.shape[1:]) if v.ndim == rank else v.node for v in values]


def _is(operand: Any, number: float) -> bool:
    return isinstance(operand, int | float) and operand == number


def _add(a: Any, b: Any) -> Traced:
    # An absent bias may default to 0, and adding that rounds nothing.
    return Traced(nodes.add(*_aligned([each for each in (a, b) if not _is(each, 0)])))


def _negated(a: Any) -> Any:
    return -(a if isinstance(a, Traced) else _in_float64(a))


def _divide(a: Any, b: Any) -> Traced:
    return _multiply(a, _power(b, -1) if isinstance(b, Traced) else 1 / _in_float64(b))


def _multiply(a: Any, b: Any) -> Traced:
    if _is(a, 1) or _is(b, 1):
        return traced(b if _is(a, 1) else a)
    return Traced(nodes.multiply(*_aligned([a, b])))


def _power(base: Any, exponent: Any) -> Traced:
    if isinstance(exponent, Traced):
        return function_of(functions.EXP)(exponent * np.log(base))
    if np.ndim(exponent):
        raise UnsupportedOperation("an array of exponents")
    if exponent == 0:  # whose slope, 0·z⁻¹, would be NaN at z = 0
        return _add(_multiply(base, 0), 1)
    return traced(base) if exponent == 1 else function_of(functions.power(float(exponent)))(base)


def function_of(function: Activation) -> Callable[[Any], Traced]:
    def apply(z: Any) -> Traced:
        if isinstance(function, Softmax):
            _own_axis(z, -1, "softmax")
        return Traced(nodes.unary("function", traced(z).node, function))

    return apply


def _maximum(a: Any, b: Any) -> Traced:
    if _is(a, 0) or _is(b, 0):
        return activation("relu")(b if _is(a, 0) else a)
    return Traced(nodes.elementwise("maximum", *_aligned([a, b])))


def _logaddexp(a: Any, b: Any) -> Traced:
    if not (_is(a, 0) or _is(b, 0)):
        raise UnsupportedOperation("np.logaddexp, except with 0")
    return activation("softplus")(b if _is(a, 0) else a)


def _clip(a: Traced, a_min: Any = None, a_max: Any = None) -> Traced:
    if not all(isinstance(end, Real | None) for end in (a_min, a_max)):
        raise UnsupportedOperation("np.clip, except between numbers")
    low = -math.inf if a_min is None else float(a_min)
    high = math.inf if a_max is None else float(a_max)
    return function_of(clipping(low, high))(a)


def _matmul(x: Any, weights: Any) -> Traced:
    x, weights = traced(x), traced(weights)
    if x.node.static or x.ndim < 2 or not weights.node.static or weights.ndim not in (1, 2):
        raise UnsupportedOperation("@, except for a step's value @ a parameter")
    if x.shape[-1] != weights.shape[0]:
        raise ValueError(f"@ cannot multiply the shapes {x.shape} and {weights.shape}")
    if weights.ndim == 1:
        return _matmul(x, weights[:, None])[..., 0]
    product = nodes.matmul(x.node, weights.node)
    return Traced(product if x.shape[-1] else _of_no_terms(product))


def _of_no_terms(total: Node) -> Node:
    """Zeros in place of a sum of no terms, so that no empty array is ever computed."""
    if total.static:
        return nodes.constant(np.zeros(total.shape))
    by_row = next(node for node in nodes.ancestry([total]) if not node.static)
    return Node("zero", [by_row], total.shape, total.shape)


def _sum(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    summed = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    axes = sorted(_own_axis(a, each, "a sum") for each in summed)
    node = nodes.reduced(a.node, axes)
    node = _of_no_terms(node) if 0 in a.shape else node
    kept = tuple(size for at, size in enumerate(node.shape) if keepdims or at not in axes)
    return Traced(nodes.reshape(node, kept))


def _mean(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    if 0 in a.shape:
        raise ValueError(f"there is nothing to take the mean of in the shape {a.shape}")
    total = _sum(a, axis, keepdims=keepdims)
    return _multiply(total, math.prod(total.shape) / math.prod(a.shape))


def _var(a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    return _mean(_power(a - _mean(a, axis, keepdims=True), 2), axis, keepdims=keepdims)


def _reshape(a: Traced, shape: Any) -> Traced:
    shape = np.broadcast_to(0, a.shape).reshape(shape).shape
    if not a.node.static and shape[:1] != (1,):
        raise UnsupportedOperation("a reshape of the batch axis; keep it first")
    return Traced(nodes.reshape(a.node, shape if a.node.static else shape[1:]))


def _expand_dims(a: Traced, axis: int) -> Traced:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim + 1), None)]


def _transpose(a: Traced, axes: Sequence[int] | None = None) -> Traced:
    order = list(range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim))
    if len(order) != a.ndim:
        raise ValueError(f"a transpose of the shape {a.shape} needs all its {a.ndim} axes")
    moved = order[1:] if order[:1] == [0] and not a.node.static else order
    return Traced(nodes.transpose(a.node, [_own_axis(a, axis, "a transpose") for axis in moved]))


def _split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    own, size, cuts = _own_axis(ary, axis, "np.split"), ary.shape[axis], indices_or_sections
    if not np.ndim(cuts):
        if size % cuts:
            raise ValueError(f"np.split cannot cut {size} elements into {cuts} equal parts")
        cuts = range(size // cuts, size, size // cuts)
    parts = map(slice, [0, *cuts], [*cuts, size])
    return [Traced(nodes.sliced(ary.node, own, part)) for part in parts]


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    pieces = [traced(each) for each in arrays]
    if len({piece.node.static for piece in pieces}) > 1:
        raise UnsupportedOperation("np.concatenate of a step's value with a parameter")
    np.concatenate([np.broadcast_to(0, piece.shape) for piece in pieces], axis)  # checks the shapes
    own = _own_axis(pieces[0], axis, "np.concatenate")
    filled = [piece.node for piece in pieces if piece.node.shape[own]]
    return Traced(nodes.joined(filled or [pieces[0].node], own))


def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return _concatenate([_expand_dims(traced(each), axis) for each in arrays], axis)


_UFUNCS: dict[np.ufunc, Callable[..., Traced]] = {
    np.add: _add,
    np.subtract: lambda a, b: _add(a, _negated(b)),
    np.multiply: _multiply,
    np.divide: _divide,
    np.negative: lambda a: Traced(nodes.unary("negate", a.node)),
    np.positive: lambda a: a,
    np.matmul: _matmul,
    np.power: _power,
    np.square: lambda a: _power(a, 2),
    np.sqrt: lambda a: _power(a, 0.5),
    np.reciprocal: lambda a: _power(a, -1),
    np.exp: function_of(functions.EXP),
    np.expm1: lambda a: np.exp(a) - 1,
    np.log: function_of(functions.LOG),
    np.log1p: lambda a: np.log(1 + a),
    np.tanh: activation("tanh"),
    np.maximum: _maximum,
    np.minimum: lambda a, b: -_maximum(_negated(a), _negated(b)),
    np.absolute: lambda a: _maximum(a, -a),
    np.logaddexp: _logaddexp,
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.mean: _mean,
    np.var: _var,
    np.clip: _clip,
    np.reshape: _reshape,
    np.expand_dims: _expand_dims,
    np.transpose: _transpose,
    np.split: _split,
    np.concatenate: _concatenate,
    np.stack: _stack,
}
