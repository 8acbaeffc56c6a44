"""Names each way in which one direction of a node differs from a layer's.

Both sides' weights are at hand, so nothing is inferred from outputs, and data can hide nothing.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ...data.conventions import TORCH_GATES
from ...data.datasets import all_rounded_to
from ...reference.budget.precision import LIMITS, SCAN_ROUNDOFF
from ...reference.stepwise.int8 import WEIGHTS
from ...spec.findings import Finding
from ...spec.layer import Layer, layer_options
from ...spec.options import Effect
from ...spec.tensors import Array
from ...spec.values import spell
from ..kernel_forms import BIASES
from .directions import MATRICES, TORCH_NAMES, Direction, NodeDirection, gate_blocks
from .likeness import RELATED, Order, best_order, same_values

ORIGINAL_ROUNDED = "original-rounded"  # the one difference that is no fault of the export
_BOTH = "the biases"
_HALF_A_STEP = 0.501
_INT8_STEPS = 127  # on each side of zero
_SATURATED = 25  # past this, a clip changes no sigmoid and no tanh
# The weights and the pairing account for these options, or they change no valid step.
_SETTLED = ("cell_order", "forget_bias", "reverse", "empty_rows", "hard_sigmoid_slope")
# What a converter may have made of the biases: each of its two, as multiples of the layer's two.
_SLIPS = {
    ("biases-lost", ""): ((0, 0), (0, 0)),
    ("bias-lost", "bias_hh"): ((1, 0), (0, 0)),
    ("bias-lost", "bias_ih"): ((0, 0), (0, 1)),
    ("biases-merged", "outside"): ((1, 1), (0, 0)),
    ("biases-merged", "inside"): ((0, 0), (1, 1)),
    ("biases-swapped", ""): ((0, 1), (1, 0)),
    ("bias-twice", "the bias bias_hh"): ((1, 1), (0, 1)),
    ("bias-twice", "the bias bias_ih"): ((1, 0), (1, 1)),
    ("bias-twice", "each bias"): ((1, 1), (1, 1)),
}


class _Rounding(NamedTuple):
    """How far a right conversion may have moved a value."""

    data_type: str
    steps: Mapping[str, Array]  # of each parameter that was quantised

    def allows(self, stem: str, error: Array, size: Array) -> Array:
        """For each gate. Converters may cut a value short, and raise one that is nearly zero."""
        limits, step = LIMITS[self.data_type], self.steps.get(stem, np.zeros(1))
        step = step.reshape(len(error), 1, -1) if step.size > 1 else step
        bound = max(2 * limits.roundoff, SCAN_ROUNDOFF) * size + 4 * limits.tiny
        return np.asarray((np.abs(error) < bound + _HALF_A_STEP * step).all(axis=(-2, -1)))


def differences(node: NodeDirection, layer: Direction, original: Layer) -> list[Finding]:
    """`original` has the layer's equations. One finding may come for each of several tensors."""

    def under(rounding: _Rounding) -> list[Finding]:
        found = [
            _of_matrix(node, layer, stem, rounding) for stem in MATRICES if stem in layer.parameters
        ]
        return [each for each in (*found, _of_biases(node, layer, rounding)) if each]

    def unexplained(findings: list[Finding]) -> int:
        return sum(each.kind == "other-values" for each in findings)

    found = under(_Rounding(node.layer.data_type, node.steps))
    for narrowing, rounding in _narrowings(node, layer) if unexplained(found) else ():
        if unexplained(rest := under(rounding)) < unexplained(found):
            found = [*rest, narrowing]
    return [*found, *_of_equations(node, original)]


def _narrowings(node: NodeDirection, layer: Direction) -> Iterator[tuple[Finding, _Rounding]]:
    """Each coarser form that one side's weights have, and the other's have not."""
    matrices = [(stem, node.parameters[stem], layer.parameters[stem]) for stem in WEIGHTS]
    for data_type in ("half", "bfloat16"):
        rounded = partial(all_rounded_to, data_type=data_type)
        coarse = {(rounded([ours]), rounded([theirs])) for _, ours, theirs in matrices}
        if (True, False) in coarse:
            yield Finding("weights-rounded", data_type), _Rounding(data_type, node.steps)
        elif coarse == {(False, True)}:
            yield Finding(ORIGINAL_ROUNDED, data_type), _Rounding(data_type, node.steps)
    steps = {s: step for s, w, _ in matrices if (step := _grid_step(w)) is not None}
    if steps:
        largest = sum(np.abs(gate_blocks(node, stem)).max() for stem in BIASES)
        steps["b"] = np.array(4 * largest / _INT8_STEPS)
        yield Finding("weights-quantised"), _Rounding(node.layer.data_type, steps)


def _grid_step(weights: Array) -> Array | None:
    """The step of which each value is a small multiple: one for all, or one for each column."""
    weights = weights.astype(np.float64)
    gaps = np.diff(np.unique(weights))
    for step in (gaps.min(initial=np.inf), np.abs(weights).max(axis=0) / _INT8_STEPS):
        counts = np.divide(weights, step, out=np.zeros(weights.shape), where=step > 0)
        whole = np.abs(counts - counts.round()).max() < 0.01
        if whole and 1 < np.ptp(counts) <= 2 * _INT8_STEPS + 2:
            return np.asarray(step)
    return None


def _misordered(node: NodeDirection, order: Order, tensor: str) -> Finding:
    gates, read = TORCH_GATES[node.cell], node.layer.cell_order
    held = tuple(gates[order[gates.index(gate)]] for gate in read)
    whose = ", which is PyTorch's" if held == gates else ""
    return Finding("gates-misordered", ",".join(held), whose=whose, read=read, tensors=[tensor])


def _other_values(ours: Array, theirs: Array, tensor: str) -> Finding:
    return Finding("other-values", tensors=[tensor], most=float(np.abs(ours - theirs).max()))


def _of_matrix(
    node: NodeDirection, layer: Direction, stem: str, rounding: _Rounding
) -> Finding | None:
    ours, theirs = gate_blocks(node, stem), gate_blocks(layer, stem).astype(np.float64)
    if rounding.allows(stem, ours - theirs, np.abs(theirs)).all():
        return None
    order, distance = best_order(node, layer, stem)
    if distance < RELATED and list(order) != sorted(order):
        return _misordered(node, order, TORCH_NAMES[stem])
    if same_values(ours, theirs, node.layer.data_type):
        return Finding("rearranged", tensors=[TORCH_NAMES[stem]])
    return _other_values(ours, theirs, TORCH_NAMES[stem])


def _of_biases(node: NodeDirection, layer: Direction, rounding: _Rounding) -> Finding | None:
    """Only the sum of the two counts, except where a GRU's reset gate comes between them."""
    gates = np.array(TORCH_GATES[node.cell] or [""])
    apart = ((gates == "cell") & node.layer.reset_after)[:, None, None]
    ours, theirs = (np.array([gate_blocks(d, s) for s in BIASES], float) for d in (node, layer))
    ours[0, gates == "forget"] += node.layer.forget_bias

    def acting(biases: Array) -> Array:
        return np.concatenate([biases[0] + biases[1] * ~apart, biases[1] * apart], axis=1)

    def fits(biases: Array) -> Array:
        size = np.abs(ours).sum(axis=0) + np.abs(biases).sum(axis=0)
        return rounding.allows("b", acting(ours) - acting(biases), size)

    straight, *orders = permutations(range(len(gates)))
    if fits(theirs).all():
        return None
    for order in orders:
        if fits(theirs[:, order]).all():
            return _misordered(node, order, _BOTH)
    for order in (best_order(node, layer, "w_h")[0], straight):
        right = fits(theirs[:, order])
        for (kind, subject), mixture in _SLIPS.items():
            if (right | fits(np.tensordot(mixture, theirs[:, order], 1))).all():
                where = f" (gates: {', '.join(gates[~right])})" if right.any() else ""
                return Finding(kind, subject, where=where)
    if same_values(ours, theirs, node.layer.data_type):
        return Finding("rearranged", tensors=[_BOTH])
    return _other_values(acting(ours), acting(theirs), _BOTH)


def _of_equations(node: NodeDirection, original: Layer) -> Iterator[Finding]:
    for field, option in layer_options(node.cell, Effect.EQUATIONS).items():
        ours, theirs = getattr(node.layer, field), getattr(original, field)
        harmless = field == "clip" and ours >= _SATURATED and original.activation == "tanh"
        if ours == theirs or field in _SETTLED or harmless:
            continue
        if field == "reset_after":
            yield Finding("reset-before")
        else:
            has = spell(theirs or "none")
            yield Finding("other-setting", f"--{option.name} {spell(ours)}", has=has)
    further = (s for s, a in node.parameters.items() if s not in TORCH_NAMES and a.any())
    yield from (Finding("further-weights", stem) for stem in further)
