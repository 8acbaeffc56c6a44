"""The options that a suite has only on request, since a correct kernel may predate them."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from ...kernels.simulated import SUPPORT
from ...spec.errors import BadInput
from ...spec.layer import Layer, layer_options
from ...spec.options import Option, options_of
from ...spec.streams import STREAM

OPT_IN = {each.field: each for each in options_of(Layer) if each.opt_in}
OF_THE_DEVICE = frozenset(OPT_IN.keys() & SUPPORT.options)
ALL = "all"
_DECLARATIONS = {each.field: each for each in options_of(Layer) if each.declares}


def _spelled(given: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields each word, and the field that it would name. An item may list flags or fields."""
    for item in given:
        for word in re.findall(r"[^\s,{}]+", str(item)) or [item]:
            yield word, word.lstrip("-").replace("-", "_").lower()


def options_named(given: Iterable[str], source: str = "--options") -> frozenset[str]:
    """Returns the fields of the named options. `source` says who named them, for an error."""
    chosen: set[str] = set()
    for word, field in _spelled(given):
        if declaration := _DECLARATIONS.get(field):
            raise BadInput(
                f"{source}: {declaration.name} applies to every case; drop it there, and give "
                f"the suite --{declaration.name} {declaration.type.metavar}"
            )
        if field not in (ALL, STREAM, *OPT_IN):
            names = ", ".join([*(each.name for each in OPT_IN.values()), STREAM])
            raise BadInput(f"{source} must be {ALL}, or any of {names}; not {word!r}")
        chosen |= OPT_IN.keys() if field == ALL else {field}
    return frozenset(chosen)


def options_declared(names: Collection[str], kernel: str | None) -> frozenset[str]:
    """Returns the fields that a kernel's attribute `options` names."""
    # A kernel may keep settings of its own there, such as a compiler's flags.
    ours = (ALL, *OPT_IN, *_DECLARATIONS)
    meant = any(get_close_matches(field, ours, cutoff=0.8) for _, field in _spelled(names))
    return options_named(names if meant else {STREAM} & set(names), f"the `options` of {kernel}")


def opted(cell: str, fields: Collection[str]) -> list[Option]:
    """Returns the cell's options that have one of these fields."""
    return [each for field, each in layer_options(cell).items() if field in fields]


def opted_in(layer: Layer) -> list[Option]:
    """Returns the options on request that the layer has switched on."""
    return [
        each for each in opted(layer.cell, OPT_IN) if getattr(layer, each.field) != each.default
    ]
