"""The gradient of each operation with respect to each of its inputs."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..ir.activations import ACTIVATIONS
from ..ir.builder import Builder
from ..ir.formats import FLOAT, Format
from ..ir.graph import Node, Value


class Outer(NamedTuple):
    """The gradient `leftᵀ · right` of a weight, not yet multiplied out; a bias has no `left`.

    Keeping it in this form lets the rows of many time steps share one matmul.
    """

    left: Value | None
    right: Value
    partials: Format


# (builder, node, gradient of its output, which input) -> that input's gradient, if it has one
Rule = Callable[[Builder, Node, Value, int], Value | Outer | None]


def _slice(g: Builder, node: Node, dy: Value, which: int) -> Value:
    shape, axis = node.inputs[0].shape, node.attrs["axis"]
    return g.pad(dy, [node.attrs["start"] if a == axis else 0 for a in range(len(shape))], shape)


def _concat(g: Builder, node: Node, dy: Value, which: int) -> Value:
    axis = node.attrs["axis"]
    start = sum(value.shape[axis] for value in node.inputs[:which])
    return g.slice(dy, axis, start, start + node.inputs[which].shape[axis])


def _pad(g: Builder, node: Node, dy: Value, which: int) -> Value:
    for axis, start in enumerate(node.attrs["starts"]):
        dy = g.slice(dy, axis, start, start + node.inputs[0].shape[axis])
    return dy


def _broadcast(g: Builder, node: Node, dy: Value, which: int) -> Value | Outer:
    source = node.inputs[0]
    shape = (1,) * (len(dy.shape) - len(source.shape)) + source.shape
    summed = [axis for axis, size in enumerate(shape) if size == 1]
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    copies = math.prod(dy.shape[axis] for axis in summed)
    if len(source.shape) < len(dy.shape) and summed + kept == sorted(summed + kept):
        return Outer(None, g.reshape(dy, (copies, source.size)), FLOAT)
    table = g.reshape(g.transpose(dy, kept + summed), (source.size, copies))
    return g.reshape(g.apply("row_sum", table), source.shape)


def _transpose(g: Builder, node: Node, dy: Value, which: int) -> Value:
    axes = node.attrs["axes"]
    return g.transpose(dy, [axes.index(axis) for axis in range(len(axes))])


def _watch(g: Builder, node: Node, dy: Value, which: int) -> Value:
    g.emit(node.attrs["label"], dy)
    return dy


def _select(g: Builder, node: Node, dy: Value, which: int) -> Value | None:
    if which == 0:
        return None
    return g.select(node.inputs[0], *((dy, None) if which == 1 else (None, dy)))


def _matmul(g: Builder, node: Node, dy: Value, which: int) -> Value | Outer:
    left, right = node.inputs
    dy = g.cast(dy, left.type)
    if which == 1:
        return Outer(left, dy, node.attrs["partials"])
    return g.matmul(dy, g.transpose(right), **node.attrs)


def _activation(g: Builder, node: Node, dy: Value, which: int) -> Value:
    activation = ACTIVATIONS[node.op]
    saved = node.output if activation.saves_output else node.inputs[0]
    constants = {name: node.attrs[name] for name in activation.constants}
    return g.apply(f"{node.op}_grad", saved, dy, **constants)


def _loss(g: Builder, node: Node, dy: Value, which: int) -> Value | None:
    """A loss is float. Its gradient has the type of what it measures, whatever the type of `dy`."""
    if which:
        return None
    return g.apply(f"{node.op}_grad", *node.inputs, dy, type=node.inputs[0].type, **node.attrs)


RULES: dict[str, Rule] = {
    "slice": _slice,
    "concat": _concat,
    "pad": _pad,
    "reshape": lambda g, node, dy, which: g.reshape(dy, node.inputs[0].shape),
    "broadcast": _broadcast,
    "transpose": _transpose,
    "permute": lambda g, node, dy, which: g.permute(dy, node.attrs["rows"].inverse),
    "watch": _watch,
    "cast": lambda g, node, dy, which: g.cast(dy, node.inputs[0].type),
    "widen": lambda g, node, dy, which: dy if which else None,
    "add": lambda g, node, dy, which: dy,
    "subtract": lambda g, node, dy, which: g.scale(dy, -1) if which else dy,
    "multiply": lambda g, node, dy, which: g.multiply(dy, node.inputs[1 - which]),
    "scale": lambda g, node, dy, which: g.scale(dy, node.attrs["factor"]),
    "exp": lambda g, node, dy, which: g.multiply(dy, node.output),
    "select": _select,
    "row_sum": lambda g, node, dy, which: g.broadcast(dy, node.inputs[0].shape),
    "matmul": _matmul,
    "softmax_nonstable": lambda g, node, dy, which: g.apply("softmax_grad", node.output, dy),
    "nll": _loss,
    "l1": _loss,
    **dict.fromkeys(ACTIVATIONS, _activation),
}
