"""Keeps account of the combinations that a suite owes, and finds further cases for them.

A skipped case shows nothing, though the kernel may refuse only one of its values. Its other
combinations then go into new cases, round after round.
"""

from collections.abc import Collection

import numpy as np

from ..spec.case import Case
from .covering import ANY, Row, count, cover, cross_off, without
from .generated import Space
from .refusals import Answer, Question
from .selection import Filters


class Ledger:
    """For one cell. `names` are the generated cases that were chosen, or excluded, in this run."""

    def __init__(
        self, space: Space, filters: Filters, names: Collection[str], first_shard: bool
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
        # A combination is owed by the first case that has it, so shards leave none to each other.
        left, own = space.wanted(), set(self.rows.values())
        self.owed = np.zeros_like(left)
        for row in space.rows:
            block = np.ix_(*[[ANY, *row]] * 3)
            before = left[block]
            cross_off(left, space.rules, row)
            if row in own:
                self.owed[block] |= before & ~left[block]
        # Within one type or phase, every pair still meets.
        if self.refusals and first_shard and not filters.name:
            self.owed |= without(space.pairs(), self.refusals)
        self.total = count(self.owed)
        self._rules, self._judged = space.rules, list[Row]()

    def record(self, case: Case, status: str) -> None:
        row = self.rows.get(case.name)
        if status == "skipped":
            self.refused += [row] if row else []
            return
        self.accepted.add(row or self.space.row_like(case))
        if row and status != "undecided":
            self._judged.append(row)
            cross_off(self.owed, self._rules, row)

    def question(self) -> Question | None:
        """What to ask the kernel about the rows that were refused since the last one."""
        refused, self.refused = self.refused, []
        if not refused:
            return None
        plain = set(self.space.completed(()))
        accepted = sorted(self.accepted, key=lambda row: (len(set(row) - plain), row))
        about = self.space.cell.name, self.space.common, self.filters
        return Question(*about, accepted, sorted(refused), self.refusals, self.stand_ins)

    def learn(self, answer: Answer) -> None:
        self.refusals, self.stand_ins = answer.refusals, answer.stand_ins
        self.space.use_stand_ins(answer.stand_ins)

    def further_cases(self) -> list[Case]:
        if not self.owed.any():
            return []
        rules = self.space.rules
        # If the kernel takes nothing else, say one row, then that hides nothing that it could show.
        forced = {
            value
            for values in rules.factors
            for value in values
            if all(other == value or 1 << other in self.refusals for other in values)
        }
        forbidden = [*rules.forbidden, *sorted(self.refusals)]
        self._rules = rules._replace(forbidden=forbidden, hiding=set(rules.hiding) - forced)
        for row in self._judged if forced.intersection(rules.hiding) else ():
            cross_off(self.owed, self._rules, row)
        rows = {self.space.name(row): row for row in cover(self.owed, self._rules)}
        new = {name: row for name, row in rows.items() if name not in self.rows}
        self.rows |= new
        cases = list(self.filters.select(map(self.space.case, new.values())))
        self.refused += [new[name] for name in new.keys() - {case.name for case in cases}]
        return cases

    @property
    def covered(self) -> int:
        return self.total - count(self.owed)
