"""Which cases run, and which are expected to fail."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..spec.case import Case
from ..spec.cells import CELL
from ..spec.layer import Layer
from ..spec.options import options_of


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


class Filters(NamedTuple):
    """An empty field allows everything."""

    cell: Sequence[str] = ()
    data_type: Sequence[str] = ()
    phase: Sequence[str] = ()
    name: Sequence[str] = ()  # glob patterns; one without wildcards may be any part of the name

    def check(self) -> None:
        for option in (CELL, *options_of(Layer)):
            for word in getattr(self, option.field, ()):
                option.check(word)

    def select(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            layer = case.layer
            pairs = (
                (layer.cell, self.cell),
                (layer.data_type, self.data_type),
                (layer.phase, self.phase),
            )
            named = not self.name or any(p in case.name or matches(case.name, p) for p in self.name)
            if named and all(not allowed or value in allowed for value, allowed in pairs):
                yield case
