"""The built-in suite: each family's scenarios, and each cell's generated cases."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product

from ...spec.case import Case
from ...spec.layer import DATA_TYPES, PHASES
from ...spec.streams import STREAM
from .building import Context, Flags, Kind, kinds_of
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
    spaces: list[Space], filters: Filters, common: Flags, options: Collection[str]
) -> Iterator[Case]:
    """Yields more than the filters allow: the caller still has to apply them."""
    cases = _every_case(spaces, filters, common, options)
    return stream_cases(cases) if STREAM in options else cases


def _every_case(
    spaces: list[Space], filters: Filters, common: Flags, options: Collection[str]
) -> Iterator[Case]:
    # The default cells always come, since a list of expected failures may name their cases.
    kinds = kinds_of(chosen_cells(())) | kinds_of(chosen_cells(filters.cell))
    kinds = dict(sorted(kinds.items(), key=lambda item: item[1].cell.family.value))
    yield from scenario_cases(kinds, common)
    generated = (
        case
        for space in spaces
        for case in (*map(space.case, space.rows), *map(space.case_named, filters.name))
    )
    yield from {case.name: case for case in generated if case}.values()
    for kind, data_type, phase in product(kinds.values(), DATA_TYPES, PHASES):
        context = Context(kind, data_type, phase, common)
        for option in opted(kind.cell.name, options):
            yield from supplier_for(context).option_scenarios(context, option)


def scenario_cases(kinds: Mapping[str, Kind], common: Flags) -> Iterator[Case]:
    for kind, data_type, phase in product(kinds.values(), DATA_TYPES, ("fwd", "all", "bwd", "wu")):
        context = Context(kind, data_type, phase, common)
        yield from supplier_for(context).scenarios(context)
