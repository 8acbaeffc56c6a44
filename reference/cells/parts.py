"""What the three cells have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..budget.activations import ACTIVATIONS, hard_sigmoid, layer_clip
from ..tape.tracing import function_of

Value = Any  # an array, or a traced value that stands for one


def projected(value: Value, weights: Value | None) -> Value:
    """value · weights; or the value itself if there are none, as when x is the product already."""
    return value if weights is None else value @ weights


def by_gate(blocks: Value | None, order: Sequence[str]) -> dict[str, Value]:
    """Each gate's block of columns. An absent bias is 0 for every gate."""
    if blocks is None:
        return dict.fromkeys(order, 0)
    return dict(zip(order, np.split(blocks, len(order), axis=-1), strict=True))


def activations(names: Sequence[str], slope: float) -> list[Callable[[Value], Value]]:
    """The named activations, where the hard sigmoid has this `slope`."""
    known = ACTIVATIONS | {"hard_sigmoid": hard_sigmoid(slope)}
    return [function_of(known[name]) for name in names]


def clip_at(limit: float) -> Callable[[Value], Value]:
    """A function that clips to ±limit. A limit of 0 stands for no clip."""
    return function_of(layer_clip(limit)) if limit else lambda value: value
