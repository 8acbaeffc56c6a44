"""Softmax and the losses, built from graph operations.

A loss is float, whatever it measures. A mean divides each term before the sum, so on the way back
the loss scale passes only through views until it meets the loss's own gradient operation.
"""

import math
from functools import reduce

from ..compiler.costs import ceil_div
from ..ir.builder import Builder
from ..ir.formats import FLOAT
from ..ir.graph import Value
from ..ir.ops import require

REDUCTIONS = ("mean", "sum", "none")
_TERMS_PER_TILE = 256  # a longer sum goes in stages, so that no tile has to hold all of it


def softmax(g: Builder, x: Value, axis: int = -1, stable: bool = True) -> Value:
    """As in ONNX before opset 13: `axis` and all the axes after it form one row."""
    require(-len(x.shape) <= axis < len(x.shape), f"softmax: {x} has no axis {axis}")
    matrix = g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
    return g.reshape(g.apply("softmax" if stable else "softmax_nonstable", matrix), x.shape)


def nll(
    g: Builder, p: Value, labels: Value, reduction: str = "mean", ignore_index: int | None = None
) -> Value:
    """`p` has the classes on its last axis. `labels` has its other axes, and is float."""
    require(labels.shape == p.shape[:-1], f"nll: {labels} does not label the rows of {p}")
    column = g.reshape(labels, (labels.size, 1))
    if reduction == "mean" and ignore_index is not None:
        counted = total(g, g.apply("counted", column, ignore_index=ignore_index))
        count = g.apply("at_least_one", counted)  # with every label ignored, the mean is 0 / 1
    else:
        count = g.constant(labels.size if reduction == "mean" else 1, FLOAT)
    inputs = g.rows(p), column, g.broadcast(count, column.shape)
    terms = g.apply("nll", *inputs, type=FLOAT, ignore_index=ignore_index)
    return _reduced(g, g.reshape(terms, labels.shape), reduction)


def l1(g: Builder, x: Value, weight: float = 1.0, reduction: str = "mean") -> Value:
    each = weight / x.size if reduction == "mean" else weight
    if reduction == "none":
        column = g.apply("l1", g.reshape(x, (x.size, 1)), type=FLOAT, weight=each)
        return g.reshape(column, x.shape)
    # Summing each row at once saves a float copy of all of x.
    return _reduced(g, g.apply("l1", g.rows(x), type=FLOAT, weight=each), reduction)


def _reduced(g: Builder, terms: Value, reduction: str) -> Value:
    require(reduction in REDUCTIONS, f"a reduction is one of {REDUCTIONS}, not {reduction!r}")
    return terms if reduction == "none" else total(g, terms)


def total(g: Builder, *losses: Value) -> Value:
    """The sum of every element of every loss, with shape (1,)."""
    return reduce(g.add, (_sum(g, g.reshape(loss, (loss.size,))) for loss in losses))


def _sum(g: Builder, terms: Value) -> Value:
    while terms.size > 1:
        rows = ceil_div(terms.size, _TERMS_PER_TILE)
        width = ceil_div(terms.size, rows)
        if rows * width > terms.size:
            terms = g.pad(terms, [0], (rows * width,))
        terms = g.reshape(g.apply("row_sum", g.reshape(terms, (rows, width))), (rows,))
    return terms
