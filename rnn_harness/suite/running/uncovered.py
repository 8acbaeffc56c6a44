"""Tracks the combinations that no judged case has covered, and makes further cases for them.

A skipped case shows nothing, though the kernel may refuse only one of its values. Its other
combinations then go into new cases, round after round. So do those of an expected failure,
which could hide a second fault.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ...spec.case import Case
from ...spec.tensors import Array
from ..cases.covering import ANY, Row, count, cover, cross_off, mask_of, without
from ..cases.factors import Group
from ..cases.generated import Space
from ..cases.selection import Filters
from ..layer_case import EARLIER_CALLS, INCIDENTAL, larger_sizes, suspects
from .refusals import Answer, Question


class Uncovered:
    """One space's combinations. `names` are of the cases that this run chose, or excluded."""

    def __init__(
        self, space: Space, filters: Filters, names: Collection[str], shard: tuple[int, int]
    ) -> None:
        self.space, self.filters = space, filters
        self.rows = {name: row for row in space.rows if (name := space.name(row)) in names}
        self.refused = [row for name, row in self.rows.items() if filters.excludes(name)]
        self.accepted: set[Row] = set()
        self.stand_ins: set[int] = set()
        allowed = zip(space.numbered[1:], (filters.data_type, filters.phase), strict=False)
        self.refusals = {
            1 << n
            for numbers, words in allowed
            for n in numbers
            if words and space.values[n].label not in words
        }
        own = set(self.rows.values())
        self.owed = self._first_in(own, space.rows, space.wanted())
        if self.refusals and not filters.name:
            self.owed |= self._filtered_pairs(own, *shard)
        self.total = count(self.owed)
        self._rules, self._judged = space.rules, list[Row]()

    def _first_in(self, own: Collection[Row], rows: Iterable[Row], left: Array) -> Array:
        """Crosses the rows off `left`, and returns what the `own` ones were the first to have.

        The first case that has a combination owes it, so shards leave none to each other.
        """
        owed = np.zeros_like(left)
        for row in rows:
            block = np.ix_(*[[ANY, *row]] * 3)
            before = left[block]
            cross_off(left, self.space.rules, row)
            if row in own:
                owed[block] |= before & ~left[block]
        return owed

    def _filtered_pairs(self, own: Collection[Row], share: int, shares: int) -> Array:
        """Within one type or phase, every pair still meets. Shards share the missing rows."""
        left, rules = without(self.space.pairs(), self.refusals), self.space.rules
        if shares == 1:
            return left
        rules = rules._replace(forbidden=[*rules.forbidden, *sorted(self.refusals)])
        owed = self._first_in(own, filter(rules.allows, self.space.rows), left)
        missing = list(cover(left, rules))
        owed |= self._first_in(missing[share - 1 :: shares], missing, left)
        return owed | left if share == 1 else owed

    def record(self, case: Any, status: str, smallest: Any = None) -> None:
        """Takes any Case of the suite. For an expected failure, `smallest` is its shrunk form."""
        row = self.rows.get(case.name)
        if status == "skipped":
            self.refused += [row] if row else []
            return
        if nearest := row or self.space.row_like(case):
            self.accepted.add(nearest)
        if row and status == "expected failure":
            self.refusals.add(mask_of(self._to_blame(row, smallest) if smallest else row))
        elif row and status != "undecided":
            self._judged.append(row)
            cross_off(self.owed, self._rules, row)

    def _to_blame(self, row: Row, smallest: Case) -> Iterator[int]:
        """Yields the row's context, and those of its values that the shrunk case still has."""
        space, context = self.space, row[: self.space.leading]
        yield from context
        plain = space.case(space.completed(context))
        needed = suspects(smallest) - suspects(plain) - INCIDENTAL - {EARLIER_CALLS}
        larger = larger_sizes(smallest, than=plain)
        data = set(smallest.data_sets) - set(plain.data_sets)
        for number in row[space.leading :]:
            alone = space.case(space.completed((*context, number)))
            sized = larger & space.values[number].flags.keys()
            if sized or needed & suspects(alone) or data & set(alone.data_sets):
                yield number

    def question(self, errors: Collection[str]) -> Question | None:
        """Returns what to ask the kernel about the newly refused rows, if there are any."""
        refused, self.refused = self.refused, []
        if not refused:
            return None
        plain = set(self.space.completed(()))
        accepted = sorted(self.accepted, key=lambda row: (len(set(row) - plain), row))
        about = *self.space.key, self.space.common, self.filters
        return Question(*about, accepted, sorted(refused), self.refusals, self.stand_ins, errors)

    def learn(self, answer: Answer) -> None:
        self.refusals, self.stand_ins = answer.refusals, answer.stand_ins
        self.space.use_stand_ins(answer.stand_ins)

    def further_cases(self) -> list[Case]:
        if not self.owed.any():
            return []
        rules = self.space.rules
        forced = {
            (context, value)
            for context in (ANY, *self.space.group(Group.CONTEXT))
            for value in rules.hiding
            if self._must_have(context, value)
        }
        self._rules = rules._replace(
            forbidden=[*rules.forbidden, *sorted(self.refusals)],
            hiding={value for value in rules.hiding if (ANY, value) not in forced},
            forced=forced,
        )
        for row in self._judged if forced else ():
            cross_off(self.owed, self._rules, row)
        rows = {self.space.name(row): row for row in cover(self.owed, self._rules)}
        new = {name: row for name, row in rows.items() if name not in self.rows}
        self.rows |= new
        cases = list(self.filters.select(map(self.space.case, new.values())))
        self.refused += [new[name] for name in new.keys() - {case.name for case in cases}]
        return cases

    def _must_have(self, context: int, value: int) -> bool:
        """Whether the kernel takes only this value in that context, such as one row in `bwd`."""
        others = set(self.space.numbered[self.space.factor_of[value]]) - {value}
        return all({1 << other, mask_of((context, other))} & self.refusals for other in others)

    @property
    def covered(self) -> int:
        return self.total - count(self.owed)
