"""Finds out what a kernel refuses, so that further cases can do without it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, NamedTuple

from ..spec.cells import cell_named
from ..spec.errors import BadInput
from .covering import Row, mask_of
from .generated import Space
from .selection import Filters
from .trial import Bench

_BASES_TRIED = 8  # in each context


class Question(NamedTuple):
    cell: str
    common: Mapping[str, Any]
    filters: Filters
    accepted: Sequence[Row]  # or like a case that was; the simplest first
    refused: Sequence[Row]
    known: Collection[int]  # masks of values, as the answers are


def find_refusals(bench: Bench, question: Question) -> Iterator[tuple[str, int]]:
    """The least sets of values that get a case skipped, or left out by the filters."""
    filters, known = question.filters, set(question.known)
    space = Space(cell_named(question.cell), question.common)
    contexts = list(product(*space.numbered[: space.leading]))

    @cache
    def refuses(row: Row) -> bool | None:
        """None if there is no such layer."""
        try:
            case = space.case(row)
        except BadInput:
            return None
        return not any(filters.select([case])) or bench.refuses(case)

    def base_in(context: Row) -> Row | None:
        """A simple row that the kernel accepts."""
        own = [row for row in question.accepted if row[: len(context)] == context]
        others = [context + row[len(context) :] for row in question.accepted[:1]]
        rows = space.completed(context), *own[:_BASES_TRIED], *others
        return next((row for row in rows if refuses(row) is False), None)

    def learn(core: set[int], where: list[Row]) -> Iterator[tuple[str, int]]:
        for mask in _least(core, where, contexts) - known:
            known.add(mask)
            yield question.cell, mask

    bases = {context: base_in(context) for context in contexts}
    yield from learn(set(), [context for context, base in bases.items() if not base])
    for row in question.refused:
        base = bases[row[: space.leading]]
        if not base or any(not mask & ~mask_of(row) for mask in known):
            continue
        for at, value in enumerate(base):  # sizes come first, which makes the later calls cheap
            if refuses(simpler := (*row[:at], value, *row[at + 1 :])):
                row = simpler
        if core := set(row) - set(base):
            moved = {c: b and space.completed(core, otherwise=b) for c, b in bases.items()}
            yield from learn(
                core, [c for c, r in moved.items() if not r or refuses(r) is not False]
            )


def _least(core: set[int], where: list[Row], contexts: list[Row]) -> set[int]:
    """The core, with as little of each context as still leads only to those in `where`."""
    masks: set[int] = set()
    for length in range(len(contexts[0]) + 1):
        for part in {part for context in where for part in combinations(context, length)}:
            mask = mask_of((*core, *part))
            implied = any(not shorter & ~mask for shorter in masks)
            if not implied and all(c in where for c in contexts if set(part) <= set(c)):
                masks.add(mask)
    return masks
