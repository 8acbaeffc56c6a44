"""Widths at which a user's step runs. It may need equal ones, or ones that split into heads."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from ..cells import cell_named
from ..cells.declaration import CellSpec
from ..errors import BadInput
from ..layer import Layer, layer_options


def where_it_runs(cell: CellSpec, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with widths rounded up until the step runs. A case's named width stays."""
    if not cell.outline:
        return dict(settings)
    own = (o for f, o in layer_options(cell.name).items() if f in ("input_size", "output_size"))
    widths = tuple((each.field, settings.get(each.field, each.default)) for each in own)
    return {**settings, **_rounded_up(cell.name, widths)}


def sample_layer(cell: str, **settings: Any) -> Layer:
    """A layer at any widths at which its step runs."""
    return Layer(cell, **where_it_runs(cell_named(cell), settings))


@cache
def _rounded_up(cell: str, widths: tuple[tuple[str, int], ...]) -> dict[str, Any]:
    given: dict[str, Any] = dict(widths)
    free = {f: size for f, size in widths if size not in layer_options(cell)[f].tried.values()}
    for multiple in (*range(1, 17), 32, 64):
        rounded = {field: size + -size % multiple for field, size in free.items()}
        equal = dict.fromkeys(rounded, max((given | rounded).values()))
        for sizes in (*({field: size} for field, size in rounded.items()), rounded, equal):
            with suppress(BadInput):
                Layer(cell, **{**given, **sizes})
                return sizes
    return {}
