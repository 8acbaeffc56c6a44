"""The built-in suite: the hand-written scenarios, each cell's generated cases, and random ones."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...spec.case import Case
from ...spec.cells.declaration import CellSpec
from .attention_scenarios import attention_cases, attention_option_cases
from .attention_space import AttentionSpace
from .generated import MARK, Space
from .option_scenarios import option_cases
from .requested_options import opted
from .scenarios import kinds_of, scenario_cases
from .selection import Filters, chosen_cells
from .traits import attends


def space_of(cell: CellSpec, common: Mapping[str, Any], options: Collection[str] = ()) -> Space:
    return (AttentionSpace if attends(cell) else Space)(cell, common, options)


def spaces_for(
    filters: Filters, common: Mapping[str, Any], options: Collection[str]
) -> list[Space]:
    """Those of the chosen cells, unless no generated name could match: an array takes time."""
    if filters.excludes(f"/{MARK}") and filters.excludes(f"/{MARK}+"):
        return []
    cells = chosen_cells(filters.cell)
    spaces = [space_of(cell, common) for cell in cells]
    for cell in cells:
        if own := [option.field for option in opted(cell.name, options)]:
            spaces.append(space_of(cell, common, own))
    return [s for s in spaces if not filters.name or any(_may_match(s, p) for p in filters.name)]


def _may_match(space: Space, pattern: str) -> bool:
    labels = " ".join([MARK, *space.labelled, *(v.label for v in space.stand_ins.values())])
    return all(part in labels for part in re.split(r"[/+*?]|\[.*\]", pattern))


def builtin_cases(
    spaces: list[Space], filters: Filters, common: Mapping[str, Any], options: Collection[str]
) -> Iterator[Case]:
    """The filters are still to be applied."""
    # All of ours, since a list of expected failures may name those that the filters leave out.
    kinds = kinds_of(chosen_cells(())) | kinds_of(chosen_cells(filters.cell))
    attending = {label: kinds.pop(label) for label in list(kinds) if attends(kinds[label][0])}
    yield from scenario_cases(kinds, common)
    yield from attention_cases(attending, common)
    generated = (
        case
        for space in spaces
        for case in (*map(space.case, space.rows), *map(space.case_named, filters.name))
    )
    yield from {case.name: case for case in generated if case}.values()
    yield from option_cases(kinds, options, common)
    yield from attention_option_cases(attending, options, common)
