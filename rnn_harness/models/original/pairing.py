"""Finds the layer that each direction of a node was converted from, by the weights' values."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ...spec.findings import Finding
from ...spec.layer import Layer
from .differences import differences
from .directions import LayerDirection, NodeDirection
from .likeness import RELATED, distance


class _Candidate(NamedTuple):
    layer: LayerDirection
    distance: float
    faults: list[Finding]


class Pairing:
    """A layer may serve many nodes. Of equal layers, one that has no node yet comes first."""

    def __init__(self, layers: Sequence[LayerDirection]) -> None:
        self.layers = layers
        self._taken: set[object] = set()

    @np.errstate(all="ignore")  # a weight may be NaN or infinite
    def pair(
        self, sides: Sequence[NodeDirection], original: Layer, flipped: bool
    ) -> tuple[list[LayerDirection], list[Finding]]:
        """The partner of each direction, if all have one, and how the node differs from them.

        `flipped` says that the node's input has been reversed in time.
        """
        near = [[each for each in self.layers if distance(side, each) < RELATED] for side in sides]
        for at, side in enumerate(sides):  # if one direction is destroyed, the other tells whose
            others = (self.sibling(each) for each in near[at - 1])
            near[at] = near[at] or [each for each in others if each and each.form == side.form]
        candidates = [
            [_Candidate(e, distance(side, e), differences(side, e, original)) for e in layers]
            for side, layers in zip(sides, near, strict=True)
        ]

        def faults_of(choice: Sequence[_Candidate]) -> list[Finding]:
            of_time = _of_directions(sides, [each.layer for each in choice], flipped)
            return [*of_time, *(fault for each in choice for fault in each.faults)]

        def rank(choice: Sequence[_Candidate]) -> tuple[bool, float, int, int]:
            faults = faults_of(choice)
            taken = sum(_place(each.layer) in self._taken for each in choice)
            far = sum(each.distance for each in choice) if faults else 0
            return bool(faults), far, len(faults), taken

        best = min(product(*candidates), key=rank, default=())
        self.take(each.layer for each in best)
        return [each.layer for each in best], _merged(faults_of(best)) if best else []

    def take(self, layers: Iterable[LayerDirection]) -> None:
        self._taken.update(map(_place, layers))

    def sibling(self, layer: LayerDirection) -> LayerDirection | None:
        """The other direction of the same level."""
        same = (e for e in self.layers if (e.module, e.level) == (layer.module, layer.level))
        return next((each for each in same if each is not layer), None)

    def left_over(self) -> list[LayerDirection]:
        return [each for each in self.layers if _place(each) not in self._taken]


def _place(layer: LayerDirection) -> object:
    """Where its weights lie: a module that has two names is stored once, and needs one node."""
    return layer.reverse, tuple(a.ctypes.data for a in layer.parameters.values()) or layer


def _of_directions(
    sides: Sequence[NodeDirection], layers: Sequence[LayerDirection], flipped: bool
) -> Iterator[Finding]:
    wrong = [s for s, layer in zip(sides, layers, strict=True) if s.reverse != layer.reverse]
    if len(wrong) == 2:
        yield Finding("directions-exchanged")
    elif wrong and not (flipped and len(sides) == 1):
        yield Finding("runs-reversed" if wrong[0].reverse else "runs-forwards")
    if len({(each.module, each.level) for each in layers}) > 1:
        yield Finding("two-layers")


def _merged(faults: Sequence[Finding]) -> list[Finding]:
    """Each fault once, with all of the tensors that have it."""
    merged: dict[object, Finding] = {}
    for fault in faults:
        known = merged.setdefault(fault.key, Finding(*fault.key, **fault.details)).details
        if "tensors" in known:
            known["tensors"] = list(dict.fromkeys(known["tensors"] + fault.details["tensors"]))
        if "most" in known:
            known["most"] = np.maximum(known["most"], fault.details["most"])
    return list(merged.values())
