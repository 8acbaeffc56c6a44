"""Seeded random cases, for the combinations that nobody thought of."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.layer import DATA_TYPES
from ...spec.streams import FIXED, STREAM
from .building import Context, Flags, kinds_of
from .families import supplier_for
from .opt_in_options import opted
from .selection import chosen_cells
from .streams import randomly_cut


def random_cases(
    count: int,
    common: Flags,
    options: Collection[str],
    cells: Sequence[str],
    data_types: Sequence[str],
    phases: Sequence[str],
) -> Iterator[Case]:
    """An empty `cells`, `data_types` or `phases` allows any. A larger count only adds cases.

    Every second case draws from `options` too, and its name then says which it got.
    """
    phases = phases or (("fwd",) if STREAM in options else ("fwd", "all"))
    unfit = FIXED.keys() if STREAM in options else set()
    kinds = kinds_of(chosen_cells(cells)) if count else {}
    for number in range(1, count + 1):
        random = Random(f"{common.get('seed', 0)}/{number}")
        kind = random.choice(list(kinds.values()))
        data_type = random.choice(data_types or DATA_TYPES)
        context = Context(kind, data_type, random.choice(phases), common)
        case = supplier_for(context).random_case(context, f"random-{number}", random)
        case = case if number % 2 else _with_options(case, set(options) - unfit)
        yield randomly_cut(case, random) if STREAM in options else case


def _with_options(case: Case, options: Collection[str]) -> Case:
    for option in opted(case.layer.cell, options):
        random = Random(f"{case.seed}/{option.name}")
        label, value = random.choice(list(option.tried.items()))
        layer = replace(case.layer, **{option.field: value}, **option.tried_with)
        with suppress(BadInput):  # an int8 layer lacks some options
            other = replace(case, layer=layer, name=f"{case.name}+{label}", tentative=True)
            if random.random() < 0.4 and not option.idle(other):
                case = other
    return case
