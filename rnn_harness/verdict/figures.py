"""The numbers behind a page's pictures, reduced to the size at which they are drawn."""

from typing import NamedTuple

import numpy as np

from ..device.compiler.profile import profile
from ..spec.case import Case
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


def figures_of(case: Case, outcome: Outcome) -> Figures:
    kinds, maps = outputs_of(case.layer), []
    if outcome.judgement and outcome.run:
        failure = outcome.report.first_failure
        for name, share in outcome.judgement.shares.items():
            first = failure is not None and failure.tensor == name
            if kinds[name].per_step and (
                first or not kinds[name].trace or name in ("h", "c", "dz")
            ):
                worst = share.reshape(*share.shape[:2], -1).max(axis=1)
                maps.append(
                    HeatMap(
                        name,
                        outcome.run.data,
                        len(worst),
                        worst.shape[1],
                        reduced(reduced(worst), 1),
                    )
                )
    if not outcome.compiled:
        return Figures(maps, [], [], None)
    _, program, memory = outcome.compiled
    document = profile(program, memory)
    by_tile = document["memory"]["bytes_by_tile"], document["compute_cycles_by_tile"]
    return Figures(maps, *by_tile, program.target.bytes_per_tile)
