"""Which cases run, and which are expected to fail."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from ...spec.cells import CELL, CELLS, cell_named
from ...spec.cells.declaration import CellSpec
from ...spec.function_case import AnyCase
from ...spec.layer import Layer
from ...spec.options import options_of
from ..case_kinds import labels_of

Selected = TypeVar("Selected", bound=AnyCase)


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def is_listed(patterns: Sequence[str], case: AnyCase) -> bool:
    """A generated case is listed only by its whole name: no glob foresees which mixtures fail."""
    return case.name in patterns if case.generated else any(matches(case.name, p) for p in patterns)


def picks(pattern: str, name: str) -> bool:
    """Whether --name or --exclude picks the name: their pattern may also be any part of it."""
    return pattern in name or matches(name, pattern)


def chosen_cells(names: Sequence[str]) -> list[CellSpec]:
    """Returns the named cells, built-in ones first; with no names, all that are not opt-in."""
    ours = (name for name, cell in CELLS.items() if name in names or not (names or cell.opt_in))
    return [cell_named(name) for name in dict.fromkeys((*ours, *names))]


class Filters(NamedTuple):
    """An empty field allows everything."""

    cell: Sequence[str] = ()
    data_type: Sequence[str] = ()
    phase: Sequence[str] = ()
    name: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def check(self) -> None:
        for option in (CELL, *options_of(Layer)):
            for word in getattr(self, option.field, ()):
                option.check(word)

    def excludes(self, name: str) -> bool:
        return any(picks(pattern, name) for pattern in self.exclude)

    def may_select(self, cell: str, name: str) -> bool:
        """Whether the cell and a name's kind/type/phase/ allow it. The rest is not read."""
        stem = name.rpartition("/")[0]
        *_, data_type, phase = stem.split("/")
        texts = (re.split(r"[*?]|\[.*\]", pattern) for pattern in self.name or [""])
        named = any(all(text.rpartition("/")[0] in stem for text in own) for own in texts)
        return named and self._allows((cell, data_type, phase))

    def _allows(self, labels: Iterable[str]) -> bool:
        return all(not words or word in words for word, words in zip(labels, self, strict=False))

    def select(self, cases: Iterable[Selected]) -> Iterator[Selected]:
        for case in cases:
            named = not self.name or any(picks(pattern, case.name) for pattern in self.name)
            if named and self._allows(labels_of(case)) and not self.excludes(case.name):
                yield case
