"""The numbers behind the HTML page's charts, reduced to the size at which they are drawn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..device.compiler.profile import profile
from ..spec.findings import Findings
from ..spec.layer import cell_of
from ..spec.tensors import Array, Arrays, outputs_of
from .check import Outcome

_MOST_CELLS = 256  # on each axis
_MOST_MAPS = 8  # of a case that has no layer
_Plane = tuple[str, tuple[str, str], Array]  # a tensor, the words for two axes, and its shares


class HeatMap(NamedTuple):
    tensor: str
    data: str
    axes: tuple[str, str]  # what runs down, and what across
    sizes: tuple[int, int]
    shares: Array  # error / budget: the worst over other axes, and over the cells that were merged


class Figures(NamedTuple):
    heat_maps: list[HeatMap]
    bytes_by_tile: list[float]
    cycles_by_tile: list[float]
    bytes_per_tile: int | None


def reduced(values: Array, axis: int = 0) -> Array:
    """At most _MOST_CELLS along the axis, keeping each run's largest value."""
    size = values.shape[axis]
    starts = np.arange(min(size, _MOST_CELLS)) * size // min(size, _MOST_CELLS)
    return np.maximum.reduceat(values, starts, axis=axis)


def _planes_of_layer(found: Findings, shares: Arrays) -> Iterator[_Plane]:
    layer, failure = found.case.layer, found.first_failure
    cell = cell_of(layer)
    for name, share in shares.items():
        kind, first = outputs_of(layer)[name], failure is not None and failure.tensor == name
        telling = not kind.trace or kind.backward or kind.slot in (*cell.states, cell.output)
        if kind.per_step and (first or (telling and not kind.suffix)):
            yield name, ("step", "unit"), share.reshape(*share.shape[:2], -1).max(axis=1)


def _planes_of_any(found: Findings, shares: Arrays) -> Iterator[_Plane]:
    """The two longest axes of the tensors that are furthest off, and of the first wrong one."""
    first = found.first_failure and found.first_failure.tensor
    for name in sorted(shares, key=lambda n: (n != first, -shares[n].max()))[:_MOST_MAPS]:
        share = shares[name]
        words = found.axes.get(name) or [f"axis {axis}" for axis in range(share.ndim)]
        if share.ndim == 1:
            yield name, ("row", words[0]), share[None]
            continue
        by_length = sorted(range(share.ndim), key=lambda axis: -share.shape[axis])
        down, across = sorted(by_length[:2])
        yield name, (words[down], words[across]), share.max(axis=tuple(by_length[2:]))


def figures_of(outcome: Outcome) -> Figures:
    found, maps = outcome.findings, []
    if outcome.judgement and outcome.run:
        planes = _planes_of_layer if found.case.layer else _planes_of_any
        for name, axes, worst in planes(found, outcome.judgement.shares):
            shares = reduced(reduced(worst), 1)
            maps.append(HeatMap(name, outcome.run.data, axes, worst.shape, shares))
    if not outcome.compiled:
        return Figures(maps, [], [], None)
    _, program, memory = outcome.compiled
    document = profile(program, memory)
    by_tile = document["memory"]["bytes_by_tile"], document["compute_cycles_by_tile"]
    return Figures(maps, *by_tile, program.target.bytes_per_tile)
