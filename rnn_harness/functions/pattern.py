"""Describes where a result's wrong elements lie, along each of its axes."""

import numpy as np

from ..spec.findings import Finding
from ..spec.tensors import Array

_CHANCE = 0.01
_MOST_LISTED = 4


def pattern_of(name: str, wrong: Array, actual: Array) -> Finding | None:
    traits = []
    if not np.isfinite(actual[wrong]).any():
        traits.append(Finding("all-non-finite"))
    elif not actual[wrong].any():
        traits.append(Finding("all-zero"))
    if places := [place for axis in range(wrong.ndim) if (place := _along(wrong, axis))]:
        traits.append(Finding("placed", places=places))
    return Finding("pattern", name, traits=traits) if traits else None


def _along(wrong: Array, axis: int) -> Finding | None:
    size, count = wrong.shape[axis], np.count_nonzero(wrong)
    hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(axis=1))
    first, last, gaps = int(hit[0]), int(hit[-1]), set(np.diff(hit).tolist())

    def unlikely(indices: int, chosen: int) -> bool:
        """Whether chance would keep the others to so many indices, once some have `chosen` them."""
        return bool((indices / size) ** max(count - chosen, 0) < _CHANCE)

    if gaps != {1} and unlikely(len(hit), len(hit)):
        if len(gaps) == 1 and len(hit) > 2:
            return Finding("at-intervals", first=first, gap=gaps.pop(), axis=axis)
        if len(hit) <= _MOST_LISTED:
            noun = "indices" if gaps else "index"
            return Finding("at-indices", indices=hit.tolist(), axis=axis, noun=noun)
    begins, ends = unlikely(size - first, 1), unlikely(last + 1, 1)
    if begins and ends:
        return Finding("from-index-to", first=first, last=last, axis=axis)
    if begins:
        return Finding("from-index", first=first, axis=axis)
    return Finding("up-to-index", last=last, axis=axis) if ends else None
