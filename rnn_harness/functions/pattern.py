"""Describes where a result's wrong elements lie, along each of its axes."""

import numpy as np

from ..spec.findings import Finding
from ..spec.tensors import Array

_LEAST_WRONG = 3  # one or two elements fall somewhere by chance
_MOST_LISTED = 4
_DENSE = 0.75  # of the indices in a span, for the span to be the pattern


def pattern_of(name: str, wrong: Array, actual: Array) -> Finding | None:
    traits = []
    if not np.isfinite(actual[wrong]).any():
        traits.append(Finding("all-non-finite"))
    elif not actual[wrong].any():
        traits.append(Finding("all-zero"))
    if np.count_nonzero(wrong) >= _LEAST_WRONG:
        places = [place for axis in range(wrong.ndim) if (place := _along(wrong, axis))]
        traits += [Finding("placed", places=places)] if places else []
    return Finding("pattern", name, traits=traits) if traits else None


def _along(wrong: Array, axis: int) -> Finding | None:
    size = wrong.shape[axis]
    counts = np.moveaxis(wrong, axis, 0).reshape(size, -1).sum(axis=1)
    hit = np.flatnonzero(counts)
    first, last, gaps = int(hit[0]), int(hit[-1]), np.diff(hit)
    # So few wrong elements, strewn evenly, would leave as many indices out.
    if len(hit) == size or size * (len(hit) / size) ** counts.sum() > 0.05 * size / len(hit) ** 0.5:
        return None
    if first == last:
        return Finding("at-indices", indices=[first], axis=axis, noun="index")
    if len(hit) > 2 and gaps.min() == gaps.max() > 1:
        return Finding("at-intervals", first=first, gap=int(gaps[0]), axis=axis)
    # An error that fades, as a lost state's does, leaves the later indices right.
    fades = counts[first] >= _LEAST_WRONG * np.median(counts[first:]) and counts[first] > 2
    if len(hit) <= _MOST_LISTED and gaps.max() > 1:
        return Finding("at-indices", indices=hit.tolist(), axis=axis, noun="indices")
    if first and last == size - 1:
        return Finding("from-index", first=first, axis=axis)
    if first and (fades or len(hit) >= _DENSE * (last - first + 1)):
        return Finding("from-index-to", first=first, last=last, axis=axis)
    return Finding("up-to-index", last=last, axis=axis) if not first and last < size - 1 else None
