"""Rules a hypothesis out at little cost, from a few steps of one row.

A window that is cut out of a row starts from an unknown state. So it runs twice, from two different
ones, and only an error far beyond the difference counts. Most recurrences soon forget the start.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..reference.budget.number import Number
from ..spec.layer import cell_of
from ..spec.tensors import Array, Role, Tensor, slot_shape
from ..verdict.judge import LOADED
from .hypothesis import Hypothesis, Symptom

Expect = Callable[[Hypothesis], tuple[Number, Array]]  # as Evidence.expected
_RADII = (1, 8, 32, 128)
_FEW_STEPS = 16
_MANY_ELEMENTS = 512  # in a step: with fewer, one row costs about as much as all
_MARGIN = 8  # times the difference that the unknown state makes


def fails_in_a_window(hypothesis: Hypothesis, symptom: Symptom, expect: Expect) -> bool:
    tensor = symptom.tensor
    if tensor.role is Role.PARAMETER or hypothesis.unwritten is not None:
        return False
    step, row = np.argwhere(symptom.wrong)[0][:2] if tensor.per_step else (0, symptom.worst_row)
    row = min(int(row), hypothesis.layer.batch_size - 1)
    windows = _windows(hypothesis, tensor, row, int(step))
    return any(_fails_in(hypothesis, tensor, row, window, expect) for window in windows)


def _windows(hypothesis: Hypothesis, tensor: Tensor, row: int, step: int) -> Iterator[slice]:
    """Yields ever wider windows, at the row's two ends and at its first wrong step."""
    layer, chunks = hypothesis.layer, hypothesis.chunks
    steps, grid = layer.sequence_size, chunks.size if chunks else 1
    last = max(int(hypothesis.lengths[row]) - 1, 0)
    centres = [last, 0] if layer.reverse != tensor.backward else [0, last]
    if tensor.per_step:
        centres.insert(1, min(step, steps - 1))
    elif chunks:
        centres = []
    elif not layer.bidirectional:  # a state lies at the far end
        centres = centres[1:]
    if tensor.backward and steps <= _FEW_STEPS:
        centres = []
    elif hypothesis.data not in ("scaled", LOADED):  # saturated gates may hide the unknown state
        exact = tensor.per_step and not (tensor.backward or layer.bidirectional or chunks)
        centres = centres[:1] if exact else []
    seen: list[slice] = []
    # In a bidirectional stack, even a row's first step depends on the unknown state.
    for radius in _RADII[1:] if layer.bidirectional and layer.num_layers > 1 else _RADII:
        for centre in centres:
            start, stop = max(centre - radius, 0), centre + radius + 1
            window = slice(start - start % grid, min(stop + -stop % grid, steps))
            within = any(w.start <= window.start and window.stop <= w.stop for w in seen)
            if 3 * (window.stop - window.start) <= steps + 2 and not within:
                seen.append(window)
                yield window
    if (layer.batch_size - 2) * layer.gate_width > _MANY_ELEMENTS:
        yield slice(0, steps)


def _fails_in(
    hypothesis: Hypothesis, tensor: Tensor, row: int, window: slice, expect: Expect
) -> bool:
    layer, turned = hypothesis.layer, hypothesis.reversed_sweeps
    # Which ends cut the row. The first step of padding counts, since a chunk's edge may lie there.
    early = window.start > 0
    late = window.stop < min(hypothesis.lengths[row] + 1, layer.sequence_size)
    starts_cut, ends_cut = np.where(turned, late, early), np.where(turned, early, late)
    if hypothesis.chunks:
        starts_cut |= early or late
    twice, unknown = hypothesis.cropped([row, row], window), {}
    for slot in cell_of(layer).states:
        size = math.prod(slot_shape(layer, slot))
        shape = (len(turned), 2, size)
        shift = np.array([0, 1])[:, None] * np.cos(np.arange(size) ** 2)
        entering = {Role.INITIAL.stem(slot): starts_cut, Role.FINAL.stem(slot, True): ends_cut}
        for name, cut in entering.items():
            state, cuts = twice.inputs.get(name, np.zeros(shape)).reshape(shape), cut[:, None, None]
            reach = _reach(twice, (name, slot.stem, Role.FINAL.stem(slot)))
            # A state far from 0, as one that starts past its clip, needs starts as far apart.
            unknown[name] = np.where(cuts & (reach > 1), 0, state) + cuts * reach * shift
    expected, actual = expect(twice.with_values(unknown))
    shape = (len(actual) if tensor.per_step else len(turned), 2, -1)
    value, threshold = expected.value.reshape(shape), expected.threshold.reshape(shape)
    doubt = np.abs(value[:, 0] - value[:, 1])
    sides = layer.directions if tensor.per_step and tensor.role is not Role.SEQUENCE else 1
    by_side = doubt.reshape(len(doubt), sides if len(tensor.slot.axes) == 1 else 1, -1)
    by_side[:] = by_side.max(axis=-1, keepdims=True)
    wrong = np.abs(actual.reshape(shape) - value)[:, 0] > threshold.max(axis=1) + _MARGIN * doubt
    if not tensor.per_step:  # at a cut, the window's last state is not the row's
        wrong = wrong[~(starts_cut if tensor.backward else ends_cut)]
    return bool(wrong.any())


def _reach(hypothesis: Hypothesis, names: tuple[str, ...]) -> float:
    """Half of the largest value in these tensors, and at least 1."""
    tensors = hypothesis.inputs | hypothesis.outputs
    largest = (float(np.abs(tensors[name]).max()) for name in names if name in tensors)
    return max([1, *(value / 2 for value in largest if math.isfinite(value))])
