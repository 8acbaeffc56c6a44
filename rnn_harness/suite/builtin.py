"""The built-in suite: the hand-written scenarios, each cell's generated cases, and random ones."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..spec.case import Case
from ..spec.cells import CELLS
from .generated import MARK, Space
from .scenarios import scenario_cases
from .selection import Filters


def spaces_for(filters: Filters, common: Mapping[str, Any]) -> list[Space]:
    """Those of the chosen cells, unless no generated name could match: an array takes time."""
    if filters.excludes(f"/{MARK}") and filters.excludes(f"/{MARK}+"):
        return []
    cells = (cell for name, cell in CELLS.items() if not filters.cell or name in filters.cell)
    spaces = (Space(cell, common) for cell in cells)
    return [s for s in spaces if not filters.name or any(_may_match(s, p) for p in filters.name)]


def _may_match(space: Space, pattern: str) -> bool:
    labels = " ".join([MARK, *space.labelled, *(v.label for v in space.stand_ins.values())])
    return all(part in labels for part in re.split(r"[/+*?]|\[.*\]", pattern))


def builtin_cases(
    spaces: list[Space], filters: Filters, common: Mapping[str, Any]
) -> Iterator[Case]:
    """The filters are still to be applied."""
    yield from scenario_cases(common)
    for space in spaces:
        cases = *map(space.case, space.rows), *filter(None, map(space.case_named, filters.name))
        yield from {case.name: case for case in cases}.values()
