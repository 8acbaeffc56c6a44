"""The options that a suite has only on request, since a correct kernel may predate them."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from ...kernels.simulated import SUPPORT
from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.layer import Layer, layer_options
from ...spec.options import Option, options_of
from ..running.runner import KernelRunner

OPT_IN = {each.field: each for each in options_of(Layer) if each.opt_in}
OF_THE_DEVICE = frozenset(OPT_IN.keys() & SUPPORT.options)
ALL = "all"
_DECLARATIONS = {each.field: each for each in options_of(Layer) if each.declares}


def _spelled(given: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each word, and the field that it would name. An item may be a list, of flags or of fields."""
    for item in given:
        for word in re.findall(r"[^\s,{}]+", str(item)) or [item]:
            yield word, word.lstrip("-").replace("-", "_").lower()


def options_named(given: Iterable[str], source: str = "--options") -> frozenset[str]:
    """Their fields."""
    chosen: set[str] = set()
    for word, field in _spelled(given):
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


def declared_by_kernel(runner: KernelRunner, case: Case) -> Iterator[frozenset[str]]:
    """A task for the pool, so that the import serves the cases that follow."""
    names, ours = runner.declaration(case), (ALL, *OPT_IN, *_DECLARATIONS)
    # An older kernel may keep settings of its own there, such as a compiler's flags.
    meant = any(get_close_matches(field, ours, cutoff=0.8) for _, field in _spelled(names))
    yield options_named(names if meant else (), f"the `options` of {case.user.kernel}")


def opted(cell: str, fields: Collection[str]) -> list[Option]:
    """Those of the fields that the cell has."""
    return [each for field, each in layer_options(cell).items() if field in fields]


def opted_in(layer: Layer) -> list[Option]:
    """Those that are switched on."""
    return [
        each for each in opted(layer.cell, OPT_IN) if getattr(layer, each.field) != each.default
    ]
