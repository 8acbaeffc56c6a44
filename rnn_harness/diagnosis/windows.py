"""The windows in which a hypothesis is screened: a few steps of one row.

A window that is cut out of a row starts from an unknown state. So it runs from several different
ones, and only an error far beyond their differences counts. Most recurrences soon forget the start.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..spec.layer import cell_of
from ..spec.tensors import Array, Role, Tensor, slot_shape
from ..verdict.judge import LOADED
from .hypothesis import Hypothesis

SENSITIVE_DATA = ("scaled", LOADED)  # on others, saturated gates may hide the unknown state
FEW_STEPS = 16
_RADII = (1, 8, 32, 128)


class Spot(NamedTuple):
    row: int
    at: int  # the step, or else the entry of a stacked state


def windows(
    hypothesis: Hypothesis, tensor: Tensor, row: int, spots: Sequence[Spot]
) -> Iterator[tuple[int, slice]]:
    """Yields ever wider windows, each with its row: at this row's two ends, and at the spots."""
    layer, chunks = hypothesis.layer, hypothesis.chunks
    steps, grid = layer.sequence_size, chunks.size if chunks else 1
    centres = [Spot(row, 0), Spot(row, max(int(hypothesis.lengths[row]) - 1, 0))]
    if layer.reverse != tensor.backward:
        centres.reverse()
    if tensor.per_step:
        centres[1:1] = spots
    elif chunks:
        centres = []
    elif not layer.bidirectional:  # a state lies at the far end
        centres = centres[1:]
    if tensor.backward and steps <= FEW_STEPS:
        centres = []
    elif hypothesis.data not in SENSITIVE_DATA:
        exact = tensor.per_step and not (tensor.backward or layer.bidirectional or chunks)
        centres = centres[:1] if exact else []
    seen: list[tuple[int, int, int]] = []
    # There, even the first step to be computed depends on the unknown state.
    entangled = tensor.backward or (layer.bidirectional and layer.num_layers > 1)
    for radius in _RADII[1:] if entangled else _RADII:
        for row, centre in centres:
            start, stop = max(centre - radius, 0), centre + radius + 1
            start, stop = start - start % grid, min(stop + -stop % grid, steps)
            within = any(row == r and low <= start and stop <= high for r, low, high in seen)
            if 3 * (stop - start) <= steps + 2 and not within:
                seen.append((row, start, stop))
                yield row, slice(start, stop)


def with_unknown_states(part: Hypothesis, starts_cut: Array, ends_cut: Array) -> Hypothesis:
    """Gives the copies of a row different states, or gradients, in each sweep that is cut."""
    unknown, copy = {}, np.arange(part.layer.batch_size)[:, None]
    for slot in cell_of(part.layer).states:
        size = math.prod(slot_shape(part.layer, slot))
        shape = (len(starts_cut), len(copy), size)
        shift = (copy > 0) * np.cos(copy * np.arange(size) ** 2)
        entering = {Role.INITIAL.stem(slot): starts_cut, Role.FINAL.stem(slot, True): ends_cut}
        for name, cut in entering.items():
            state, cuts = part.inputs.get(name, np.zeros(shape)).reshape(shape), cut[:, None, None]
            reach = _reach(part, (name, slot.stem, Role.FINAL.stem(slot)))
            # A state far from 0, as one that starts past its clip, needs starts as far apart.
            unknown[name] = np.where(cuts & (reach > 1), 0, state) + cuts * reach * shift
    return part.with_values(unknown)


def _reach(hypothesis: Hypothesis, names: tuple[str, ...]) -> float:
    """Half of the largest value in these tensors, and at least 1."""
    tensors = hypothesis.inputs | hypothesis.outputs
    largest = (float(np.abs(tensors[name]).max()) for name in names if name in tensors)
    return max([1, *(value / 2 for value in largest if math.isfinite(value))])
