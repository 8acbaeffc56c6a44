"""A weight gradient under many mistakes in its sum, from one forward and backward pass."""

import math
from collections.abc import Iterable

import numpy as np

from ..reference.tape.overrides import Override, Variants
from ..spec.tensors import Array, Role, Tensor, having
from .hypothesis import Hypothesis

Overrides = tuple[Override, ...]
# Each variant keeps its own terms until the pass ends.
_TERMS_AT_ONCE, _FEWEST_AT_ONCE = 2**24, 6
# All the variants' results are held at once, which a check's estimate of memory leaves little for.
_FEW_RESULTS, _RESULTS_PER_TERM = 2**21, 4


def only_sums(hypothesis: Hypothesis, overrides: Overrides) -> bool:
    return not overrides or all(map(hypothesis.tape.only_sums, overrides))


def shared_sums(
    call: Hypothesis, tensor: Tensor, tries: Iterable[Overrides]
) -> dict[Overrides, Array]:
    """Returns the gradient in float64 for those tries that change only sums. A misfit's is NaN.

    It returns none if the weights are so large, for so few steps and rows, that they would not fit.
    """
    if tensor.role is not Role.PARAMETER:
        return {}
    layer, found = call.layer, {}
    wanted = list(dict.fromkeys(each for each in tries if only_sums(call, each)))
    terms = layer.sequence_size * layer.batch_size * layer.gate_width
    count = max(_TERMS_AT_ONCE // terms, _FEWEST_AT_ONCE)
    alike = [t for t in having(layer, Role.PARAMETER, True).values() if t.slot is tensor.slot]
    results = len(wanted) * sum(math.prod(each.shape) for each in alike)
    if results > max(_FEW_RESULTS, _RESULTS_PER_TERM * terms * len(alike)):
        return {}
    for start in range(0, len(wanted), count):
        some = wanted[start : start + count]
        stacks = call.free_running([Variants(tensor.slot.stem, some)])
        for at, overrides in enumerate(some):
            misfit = any(np.isnan(stacks[t.name][at]).all() for t in alike)  # at any level
            found[overrides] = stacks[tensor.name][at] + (np.nan if misfit else 0)
    return found
