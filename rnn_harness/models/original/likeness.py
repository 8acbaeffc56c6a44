"""Whether a node's weights came from a layer's, even through a faulty conversion."""

import math
from itertools import permutations

import numpy as np

from ...data.datasets import to_data_type
from ...reference.stepwise.int8 import WEIGHTS
from ...spec.tensors import Array
from .directions import Direction, NodeDirection, gate_blocks

Order = tuple[int, ...]  # for each of a node's gates, the layer's gate whose values it has

# Of the layer's norm. Unrelated weights lie at √2; rounding and more training move them far less.
RELATED = 0.5
_ROWS_SAMPLED = 32


def best_order(node: Direction, layer: Direction, stem: str) -> tuple[Order, float]:
    """The order of the gates in which two matrices are nearest, and their distance then."""
    ours, theirs = (gate_blocks(each, stem) for each in (node, layer))
    stride = math.ceil(ours.shape[1] / _ROWS_SAMPLED)
    ours, theirs = (blocks[:, ::stride].astype(np.float64) for blocks in (ours, theirs))
    gaps = [[float(np.vdot(a - b, a - b)) for b in theirs] for a in ours]
    totals = {
        order: sum(row[gate] for row, gate in zip(gaps, order, strict=True))
        for order in permutations(range(len(gaps)))
    }
    order = min(totals, key=totals.__getitem__)
    size = float(np.vdot(theirs, theirs))
    return order, math.sqrt(totals[order] / size) if size else math.inf if totals[order] else 0


def same_values(ours: Array, theirs: Array, data_type: str) -> bool:
    """Whether they differ only in where each value lies."""
    if ours.max() != to_data_type(theirs.max(keepdims=True), data_type):
        return False
    return np.array_equal(np.sort(ours, None), np.sort(to_data_type(theirs, data_type), None))


def distance(node: NodeDirection, layer: Direction) -> float:
    """That of the nearer matrix, since a fault may have destroyed the other."""
    if node.form != layer.form:
        return math.inf
    nearest = math.inf
    for stem in WEIGHTS:
        ours, theirs = node.parameters[stem], layer.parameters[stem]
        if theirs.any():  # zeros could be any layer's
            moved = same_values(ours, theirs, node.layer.data_type)
            nearest = min(nearest, 0 if moved else best_order(node, layer, stem)[1])
    return nearest
