"""One tensor's verdict, and where it first goes wrong."""

from typing import NamedTuple

import numpy as np

from ..poplibs.mismatches import MISMATCHES_SHOWN, mismatch
from ..spec.findings import Failure, Finding, Index, Judged, TensorVerdict
from ..spec.layer import Layer
from ..spec.tensors import Array, Tensor, outputs_of
from .compare import CHECKED_SHARE, Comparison


class Assessment(NamedTuple):
    tensor: Judged
    failure: Failure | None
    turn: int  # how many steps were computed before that failure
    mismatches: list[Finding]


def assess(
    layer: Layer, name: str, data: str, expected: Array, actual: Array, comparison: Comparison
) -> Assessment:
    """The tensor need not be the layer's own: a loss is not."""
    kind, (share, checked, overflow, _) = outputs_of(layer).get(name), comparison
    per_step = kind is not None and kind.per_step
    worst = tuple(map(int, np.unravel_index(share.argmax(), share.shape)))
    tensor: Judged = TensorVerdict(name, data, "pass", float(share[worst]), worst, checked)
    if overflow is not None:
        ((_, first),) = _in_order_of_computation(layer, kind, overflow, 1)
        doubt = Finding("overflow-from", step=first[0]) if per_step else Finding("overflow")
        tensor = tensor._replace(note=doubt)
    if not share[worst] > 1:
        if checked is None:
            tensor = tensor._replace(verdict="inconclusive", note=Finding("vanished"))
        elif checked < CHECKED_SHARE:
            tensor = tensor._replace(
                verdict="inconclusive", note=tensor.note or Finding("wide-budget")
            )
        return Assessment(tensor, None, 0, [])
    wrong = int(np.count_nonzero(share > 1))
    earliest = _in_order_of_computation(layer, kind, share > 1, MISMATCHES_SHOWN)
    lines = [mismatch(layer, name, i, float(expected[i]), float(actual[i])) for _, i in earliest]
    if wrong >= MISMATCHES_SHOWN:
        lines.append(Finding("more-mismatches", count=wrong, shown=MISMATCHES_SHOWN))
    turn, index = earliest[0]
    failure = Failure(name, data, index[0] if per_step else None, index)
    return Assessment(tensor._replace(verdict="fail", wrong=wrong), failure, turn, lines)


def _in_order_of_computation(
    layer: Layer, kind: Tensor | None, marked: Array, limit: int
) -> list[tuple[int, Index]]:
    """The first marked elements, each with the number of steps that were computed before it."""
    if not (kind and kind.per_step):
        return [(0, tuple(index)) for index in np.argwhere(marked)[:limit].tolist()]
    downwards = np.full(marked.shape[2:], layer.reverse != kind.backward)
    if layer.bidirectional and (kind.trace or not kind.backward):
        downwards[..., marked.shape[-1] // 2 :] ^= True
    by_turn = np.where(downwards, marked[::-1], marked)
    found: list[tuple[int, Index]] = []
    for turn in np.flatnonzero(by_turn.reshape(len(marked), -1).any(axis=1))[:limit].tolist():
        for row, *unit in np.argwhere(by_turn[turn])[: limit - len(found)].tolist():
            step = len(marked) - 1 - turn if downwards[tuple(unit)] else turn
            found.append((turn, (step, row, *unit)))
    return found
