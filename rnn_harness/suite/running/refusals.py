"""Finds out what a kernel refuses, so that further cases can do without it."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from itertools import combinations, product
from typing import NamedTuple

from ...spec.cells import cell_named
from ...spec.errors import BadInput
from ..cases.building import Flags
from ..cases.covering import Row, mask_of
from ..cases.generated import Space
from ..cases.selection import Filters
from .runner import KernelRunner

_BASES_TRIED = 8  # in each context


class Question(NamedTuple):
    cell: str
    opted: frozenset[str]
    common: Flags
    filters: Filters
    accepted: Sequence[Row]  # rows that ran, or are nearest to a case that did; simplest first
    refused: Sequence[Row]
    known: Collection[int]  # the refusals of earlier answers
    stand_ins: Collection[int]
    errors: Collection[str]  # those already reported, which further cases should avoid too


class Answer(NamedTuple):
    space: tuple[str, frozenset[str]]  # its key
    refusals: set[int]  # the least sets of values that get a case skipped, or filtered out
    stand_ins: set[int]  # sizes that the kernel refuses, though it takes a round one beyond


def find_refusals(runner: KernelRunner, question: Question) -> Iterator[Answer]:
    """Simplifies each refused row towards an accepted one. The values that stay are to blame."""
    probe, known = _Probe(runner, question), set(question.known)
    space, refuses = probe.space, probe.refuses
    contexts = list(product(*space.numbered[: space.leading]))
    bases = {context: probe.base_in(context) for context in contexts}
    known |= _least_masks(set(), [context for context, base in bases.items() if not base], contexts)
    in_each_type = {base[1]: base for base in reversed(bases.values()) if base}
    stand_ins = set(question.stand_ins).union(*map(probe.stand_ins, in_each_type.values()))
    space.use_stand_ins(stand_ins)
    for row in question.refused:
        base = bases[row[: space.leading]]
        if not base or any(not mask & ~mask_of(row) for mask in known):
            continue
        if stand_ins.intersection(row) and not refuses(row):
            continue
        for at, value in enumerate(base):  # sizes come first, which makes the later calls cheap
            if refuses(simpler := (*row[:at], value, *row[at + 1 :])):
                row = simpler
        if core := set(row) - set(base):
            moved = {c: b and space.completed(core, otherwise=b) for c, b in bases.items()}
            where = [c for c, other in moved.items() if not other or refuses(other) is not False]
            known |= _least_masks(core, where, contexts)
    yield Answer(space.key, known, stand_ins)


class _Probe:
    def __init__(self, runner: KernelRunner, question: Question) -> None:
        self.question = question
        self.kernel_refuses = cache(partial(runner.refuses, errors=question.errors))
        self.space = Space(cell_named(question.cell), question.common, question.opted)
        self.space.use_stand_ins(question.stand_ins)

    def refuses(self, row: Row, space: Space | None = None) -> bool | None:
        """Whether the kernel or a filter refuses the row; None if it makes no valid case."""
        try:
            case = (space or self.space).case(row)
        except BadInput:
            return None
        return not any(self.question.filters.select([case])) or self.kernel_refuses(case)

    def base_in(self, context: Row) -> Row | None:
        """Returns a simple row of that kind, type and phase which the kernel accepts."""
        space, accepted = self.space, self.question.accepted
        sizes = (space.numbers(*labels) for labels in ((), *space.plan.round_sizes))
        rows = [space.completed((*context, *numbers)) for numbers in sizes]
        rows += [row for row in accepted if row[: len(context)] == context][:_BASES_TRIED]
        rows += [context + row[len(context) :] for row in accepted[:1]]
        # `aligned` overrides the other sizes, so beside it none of them could be told apart.
        rows.sort(key=lambda row: any(space.values[n] in space.plan.aligned for n in row))
        return next((row for row in rows if self.refuses(row) is False), None)

    def stand_ins(self, base: Row) -> Iterator[int]:
        space, other = self.space, self.space.without_stand_ins()
        for number in space.stand_ins.keys() - self.question.stand_ins:
            other.values = space.values | {number: space.stand_ins[number]}
            row = space.completed([number], otherwise=base)
            skipped = not self.question.filters.excludes(space.name(row)) and self.refuses(row)
            if skipped and self.refuses(row, other) is False:
                yield number


def _least_masks(core: set[int], where: list[Row], contexts: list[Row]) -> set[int]:
    """Returns the least masks of `core` and part of a context that imply a context in `where`."""
    masks: set[int] = set()
    for length in range(len(contexts[0]) + 1):
        for part in {part for context in where for part in combinations(context, length)}:
            mask = mask_of((*core, *part))
            implied = any(not shorter & ~mask for shorter in masks)
            if not implied and all(c in where for c in contexts if set(part) <= set(c)):
                masks.add(mask)
    return masks
