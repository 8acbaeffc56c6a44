"""The options that a suite has only on request, since a correct kernel may predate them."""

import re
from collections.abc import Collection, Iterable, Iterator

from ..kernels.simulated import SUPPORT
from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.layer import Layer, layer_options
from ..spec.options import Option, options_of
from .trial import Bench

OPT_IN = {each.field: each for each in options_of(Layer) if each.opt_in}
OF_THE_DEVICE = frozenset(OPT_IN.keys() & SUPPORT.options)
ALL = "all"
_DECLARATIONS = {each.field: each for each in options_of(Layer) if each.declares}


def options_named(given: Iterable[str], source: str = "--options") -> frozenset[str]:
    """Their fields. Each item may be a list, and a name may be spelled as a flag or as a field."""
    chosen: set[str] = set()
    for item in given:
        for word in re.findall(r"[^\s,{}]+", str(item)) or [item]:
            field = word.lstrip("-").replace("-", "_").lower()
            if declaration := _DECLARATIONS.get(field):
                raise BadInput(
                    f"{source}: {declaration.name} applies to every case; drop it there, and give "
                    f"the suite --{declaration.name} {declaration.type.metavar}"
                )
            if field != ALL and field not in OPT_IN:
                names = ", ".join(each.name for each in OPT_IN.values())
                raise BadInput(f"{source} must be {ALL}, or any of {names}; not {word!r}")
            chosen |= OPT_IN.keys() if field == ALL else {field}
    return frozenset(chosen)


def declared_by_kernel(bench: Bench, case: Case) -> Iterator[frozenset[str]]:
    """A task for the pool, so that the import serves the cases that follow."""
    yield options_named(bench.declaration(case), f"the `options` of {case.user.kernel}")


def opted(cell: str, fields: Collection[str]) -> list[Option]:
    """Those of the fields that the cell has."""
    return [each for field, each in layer_options(cell).items() if field in fields]


def opted_in(layer: Layer) -> list[Option]:
    """Those that are switched on."""
    return [
        each for each in opted(layer.cell, OPT_IN) if getattr(layer, each.field) != each.default
    ]
