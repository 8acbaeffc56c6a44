"""The numbers behind the HTML page's charts, reduced to the size at which they are drawn."""

from typing import NamedTuple

import numpy as np

from ..device.compiler.profile import profile
from ..spec.layer import cell_of
from ..spec.tensors import Array, outputs_of
from .check import Outcome

_MOST_CELLS = 256  # on each axis


class HeatMap(NamedTuple):
    tensor: str
    data: str
    steps: int
    units: int
    shares: Array  # error / budget: the worst over the rows, and over the cells that were merged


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


def figures_of(outcome: Outcome) -> Figures:
    layer, failure, maps = outcome.findings.case.layer, outcome.findings.first_failure, []
    cell = cell_of(layer)
    for name, share in outcome.judgement.shares.items() if outcome.judgement else ():
        kind, first = outputs_of(layer)[name], failure is not None and failure.tensor == name
        telling = not kind.trace or kind.backward or kind.slot in (*cell.states, cell.output)
        if outcome.run and kind.per_step and (first or (telling and not kind.suffix)):
            worst = share.reshape(*share.shape[:2], -1).max(axis=1)
            steps, units = worst.shape
            maps.append(HeatMap(name, outcome.run.data, steps, units, reduced(reduced(worst), 1)))
    if not outcome.compiled:
        return Figures(maps, [], [], None)
    _, program, memory = outcome.compiled
    document = profile(program, memory)
    by_tile = document["memory"]["bytes_by_tile"], document["compute_cycles_by_tile"]
    return Figures(maps, *by_tile, program.target.bytes_per_tile)
