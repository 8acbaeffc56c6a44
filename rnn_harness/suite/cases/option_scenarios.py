"""The scenarios of the options that a suite has on request, from their declarations.

No case has two of them, so each is judged by itself, whichever others a kernel lacks or gets wrong.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from ...spec.case import Case
from ...spec.cells.declaration import CellSpec
from ...spec.layer import DATA_TYPES, PHASES
from ...spec.options import Option
from .factors import ALIGNED
from .requested_options import opted
from .scenarios import BASE, Flags, Kind, applies, build, companions, merged


def option_cases(
    kinds: Mapping[str, Kind], options: Collection[str], common: Mapping[str, Any]
) -> Iterator[Case]:
    for (label, kind), data_type, phase in product(kinds.items(), DATA_TYPES, PHASES):
        base = BASE | {"data_type": data_type, "phase": phase}
        for option in opted(kind[0].name, options):
            for name, flags in _scenarios(kind[0], option, data_type, phase):
                if applies(kind[0], base | flags):
                    case = build(f"{label}/{data_type}/{phase}/{name}", kind, base | flags, common)
                    if not option.idle(case):
                        yield case


def _scenarios(
    cell: CellSpec, option: Option, data_type: str, phase: str
) -> Iterator[tuple[str, Flags]]:
    values = {name: {option.field: v, **option.tried_with} for name, v in option.tried.items()}
    yield from values.items()
    first, own = next(iter(values.items()))
    if phase == "fwd":  # a fast path that further options would switch off
        yield f"{first}+{ALIGNED.label}", own | ALIGNED.flags
    if data_type != "float" or phase not in ("fwd", "all"):  # control flow seldom depends on them
        return
    others = companions(cell, phase)
    for slot in cell.parameters:
        if slot.optional and option.field in slot.switches:
            others[f"no-{slot.stem}"] = {"omit": (slot.stem,)}
    for name, flags in others.items():
        yield f"{first}+{name}", merged(own, flags)
