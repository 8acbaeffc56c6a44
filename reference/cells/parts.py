"""What the three cells have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Value = Any  # an array, or a traced value that stands for one


def projected(x: Value, w_x: Value | None) -> Value:
    """Without input weights, x is the product already."""
    return x if w_x is None else x @ w_x


def by_gate(blocks: Value | None, order: Sequence[str]) -> dict[str, Value]:
    """An absent bias is 0 for every gate."""
    if blocks is None:
        return dict.fromkeys(order, 0)
    return dict(zip(order, np.split(blocks, len(order), axis=-1), strict=True))
