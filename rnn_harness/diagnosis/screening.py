"""Rules a guess out at little cost, from a few steps of one row.

A window that is cut out of a row starts from an unknown state. So it runs twice, from two different
ones, and only an error far beyond the difference counts. A recurrence that forgets soon shows one.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..reference.budget.number import Number
from ..spec.layer import cell_of
from ..spec.tensors import Array, Arrays, Role, Tensor, slot_shape, tensors_of
from ..verdict.judge import LOADED
from .hypothesis import Clue, Hypothesis

Expect = Callable[[Hypothesis], tuple[Number, Array]]  # of the wrong tensor, and its actual values
_RADII = (1, 8, 32, 128)
_FEW_STEPS = 16
_MANY_ELEMENTS = 512  # in a step: with fewer, one row costs about as much as all
_MARGIN = 8  # times the difference that the unknown state makes


def fails_at_a_glance(hypothesis: Hypothesis, clue: Clue, expect: Expect) -> bool:
    tensor = clue.tensor
    if tensor.role is Role.PARAMETER or hypothesis.unwritten is not None:
        return False
    worst = np.unravel_index(clue.share.argmax(), clue.share.shape)
    step, row = np.argwhere(clue.wrong)[0][:2] if tensor.per_step else (0, worst[tensor.row_axis])
    row = min(int(row), hypothesis.layer.batch_size - 1)
    return any(
        _fails_in(hypothesis, tensor, row, window, expect)
        for window in _windows(hypothesis, tensor, row, int(step))
    )


def _windows(hypothesis: Hypothesis, tensor: Tensor, row: int, step: int) -> Iterator[slice]:
    """Ever wider ones, at the row's two ends and at its first wrong step."""
    steps, grid = hypothesis.layer.sequence_size, hypothesis.chunks.size if hypothesis.chunks else 1
    last = max(int(hypothesis.lengths[row]) - 1, 0)
    centres = [last, 0] if hypothesis.layer.reverse != tensor.backward else [0, last]
    if tensor.per_step:
        centres.insert(1, min(step, steps - 1))
    else:  # a state, at the far end
        centres = [] if hypothesis.chunks else centres[not hypothesis.layer.bidirectional :]
    if tensor.backward and steps <= _FEW_STEPS:
        centres = []
    elif hypothesis.data not in ("scaled", LOADED):  # saturated gates may hide the unknown state
        exact = tensor.per_step and not (tensor.backward or hypothesis.layer.bidirectional)
        centres = centres[: exact and not hypothesis.chunks]
    seen: list[slice] = []
    # In a bidirectional stack, even a row's first step depends on the unknown state.
    for radius in _RADII[hypothesis.layer.bidirectional and hypothesis.layer.num_layers > 1 :]:
        for centre in centres:
            start, stop = max(centre - radius, 0), centre + radius + 1
            window = slice(start - start % grid, min(stop + -stop % grid, steps))
            within = any(w.start <= window.start and window.stop <= w.stop for w in seen)
            if 3 * (window.stop - window.start) <= steps + 2 and not within:
                seen.append(window)
                yield window
    if (hypothesis.layer.batch_size - 2) * hypothesis.layer.gate_width > _MANY_ELEMENTS:
        yield slice(0, steps)


def _fails_in(
    hypothesis: Hypothesis, tensor: Tensor, row: int, window: slice, expect: Expect
) -> bool:
    layer = hypothesis.layer
    # Which edges are cuts. The first step of padding counts, since a seam may lie there.
    early, late = (
        window.start > 0,
        window.stop < min(hypothesis.lengths[row] + 1, layer.sequence_size),
    )
    turned = np.arange(layer.num_layers * layer.directions) % layer.directions + layer.reverse > 0
    starts_cut, ends_cut = np.where(turned, late, early), np.where(turned, early, late)
    if hypothesis.chunks:
        starts_cut |= early or late
    twice, unknown = cropped(hypothesis, [row, row], window), {}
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
    expected, actual = expect(twice._replace(inputs=twice.inputs | unknown))
    shape = (len(actual) if tensor.per_step else len(turned), 2, -1)
    value, threshold, actual = (
        array.reshape(shape) for array in (expected.value, expected.threshold, actual)
    )
    with np.errstate(all="ignore"):
        doubt = np.abs(value[:, 0] - value[:, 1])
        sides = layer.directions if tensor.per_step and tensor.role is not Role.SEQUENCE else 1
        by_side = doubt.reshape(len(doubt), sides if len(tensor.slot.axes) == 1 else 1, -1)
        by_side[:] = by_side.max(axis=-1, keepdims=True)
        wrong = np.abs(actual[:, 0] - value[:, 0]) > threshold.max(axis=1) + _MARGIN * doubt
    if not tensor.per_step:  # at a cut, the window's last state is not the row's
        wrong = wrong[~(starts_cut if tensor.backward else ends_cut)]
    return bool(wrong.any())


def _reach(hypothesis: Hypothesis, names: tuple[str, ...]) -> float:
    """Half of the largest value in these tensors, and at least 1."""
    tensors = hypothesis.inputs | hypothesis.outputs
    largest = (float(np.abs(tensors[name]).max()) for name in names if name in tensors)
    return max([1, *(value / 2 for value in largest if math.isfinite(value))])


def cropped(hypothesis: Hypothesis, rows: list[int], window: slice) -> Hypothesis:
    steps = window.stop - window.start
    small = hypothesis.with_layer(batch_size=len(rows), sequence_size=steps, variable_time_steps=())
    kinds = tensors_of(hypothesis.with_layer(omit=()).layer)

    def crop(tensors: Arrays) -> Arrays:
        result = dict(tensors)
        for name, array in tensors.items():
            if name in kinds and kinds[name].per_step:
                result[name] = array[window, rows]
            elif name in kinds and kinds[name].role in (Role.INITIAL, Role.FINAL):
                result[name] = array.take(rows, kinds[name].row_axis)
            elif name == "lengths":
                result[name] = np.clip(array[rows] - window.start, 0, steps)
        return result

    seams = hypothesis.seams and hypothesis.seams._replace(
        after=hypothesis.seams.after[window, rows]
    )
    return small._replace(
        inputs=crop(hypothesis.inputs), outputs=crop(hypothesis.outputs), seams=seams
    )
