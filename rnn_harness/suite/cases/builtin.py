"""The built-in suite: each family's scenarios, and each cell's generated cases."""

import re
from collections.abc import Collection, Iterator
from itertools import product

from ...spec.case import Case
from ...spec.layer import DATA_TYPES, PHASES
from ...spec.streams import STREAM
from .building import Context, Flags, kinds_of
from .families import supplier_for
from .generated import MARK, Space
from .opt_in_options import opted
from .selection import Filters, chosen_cells
from .streams import stream_cases


def spaces_for(filters: Filters, common: Flags, options: Collection[str]) -> list[Space]:
    """The chosen cells' spaces. Covering one takes time, so only those that a filter may match."""
    if "int8" in common or (filters.excludes(f"/{MARK}") and filters.excludes(f"/{MARK}+")):
        return []
    cells = chosen_cells(filters.cell)
    stream = [STREAM] if STREAM in options else []  # it has one space, for all its options
    spaces = [] if stream else [Space(cell, common) for cell in cells]
    for cell in cells:
        if own := [option.field for option in opted(cell.name, options)] + stream:
            spaces.append(Space(cell, common, own))
    return [s for s in spaces if not filters.name or any(_may_match(s, p) for p in filters.name)]


def _may_match(space: Space, pattern: str) -> bool:
    labels = " ".join([MARK, *space.labelled, *(v.label for v in space.stand_ins.values())])
    return all(part in labels for part in re.split(r"[/+*?]|\[.*\]", pattern))


def builtin_cases(
    spaces: list[Space],
    filters: Filters,
    common: Flags,
    options: Collection[str],
    unchosen: bool = False,
) -> Iterator[Case]:
    """Yields more than the filters allow: the caller still has to apply them.

    With `unchosen`, every default cell, type and phase comes, as expected failures may name them.
    """
    cases = _every_case(spaces, filters, common, options, Filters() if unchosen else filters)
    return stream_cases(cases) if STREAM in options else cases


def _every_case(
    spaces: list[Space], filters: Filters, common: Flags, options: Collection[str], wanted: Filters
) -> Iterator[Case]:
    by_label = kinds_of(chosen_cells(())) | kinds_of(chosen_cells(filters.cell))
    kinds = sorted(by_label.values(), key=lambda kind: kind.cell.family.value)

    def contexts(phases: tuple[str, ...]) -> Iterator[Context]:
        for kind, data_type, phase in product(kinds, DATA_TYPES, phases):
            if wanted.may_select(kind.cell.name, f"{kind.label}/{data_type}/{phase}/"):
                yield Context(kind, data_type, phase, common)

    def generated(space: Space) -> Iterator[Case | None]:
        rows = (row for row in space.rows if wanted.may_select(space.cell.name, space.name(row)))
        yield from map(space.case, rows)
        yield from map(space.case_named, filters.name)

    for context in contexts(("fwd", "all", "bwd", "wu")):
        yield from supplier_for(context).scenarios(context)
    yield from {case.name: case for space in spaces for case in generated(space) if case}.values()
    for context in contexts(PHASES):
        for option in opted(context.kind.cell.name, options):
            yield from supplier_for(context).option_scenarios(context, option)
