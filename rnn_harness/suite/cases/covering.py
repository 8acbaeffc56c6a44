"""A greedy covering array: few rows in which every wanted pair and triple of values meets.

Values are numbered across all factors, and a row has one from each. A set of values is a bit mask.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from ...spec.tensors import Array

Row = tuple[int, ...]
Meeting = Sequence[Iterable[int]]  # two or three sets: each value meets those of the others
ANY = 0  # no factor has this value and every row holds it, so a pair is a triple with it


def mask_of(values: Iterable[int]) -> int:
    return sum(1 << value for value in set(values))


class Rules(NamedTuple):
    factors: Sequence[Sequence[int]]  # each lists its values, the plainest first
    leading: int  # so many factors come first, and are chosen together
    forbidden: Collection[int]  # masks of values that no row may hold together
    costly: Collection[int]  # masks that a row holds only to cover that very combination
    hard: Collection[int]  # masks that no row holds until all that does without them is covered
    slow: Collection[int]  # values whose rows should be fewest
    late: Collection[int]  # values that wait until all that does without them is covered
    hiding: Collection[int]  # values beside which other combinations show too little to count
    forced: Collection[tuple[int, int]] = ()  # a leading value, and a hiding one that it must have

    @property
    def size(self) -> int:
        return 1 + max(map(max, self.factors))

    def allows(self, values: Iterable[int]) -> bool:
        absent = ~mask_of(values)
        return all(mask & absent for mask in self.forbidden)


def wanted(rules: Rules, meetings: Iterable[Meeting]) -> Array:
    """Returns a symmetric table, indexed by three values, of the combinations to cover."""
    table = np.zeros((rules.size,) * 3, bool)
    for meeting in meetings:
        for axes in permutations([list(values) for values in (*meeting, [ANY])[:3]]):
            table[np.ix_(*axes)] = True
    same_factor = (mask_of(pair) for values in rules.factors for pair in product(values, repeat=2))
    for value in range(rules.size):
        table[value, value] = table[value, :, value] = table[:, value, value] = False
    return without(
        table, [*rules.forbidden, *(mask for mask in same_factor if mask.bit_count() > 1)]
    )


def without(table: Array, masks: Iterable[int]) -> Array:
    """Clears, in place, the combinations that hold all of one mask."""
    for mask in masks:
        values = [value for value in range(mask.bit_length()) if mask >> value & 1]
        if len(values) <= 3:
            places: list[int | slice] = [*values, slice(None), slice(None)]
            for index in permutations(places[:3]):
                table[index] = False
    return table


def count(table: Array) -> int:
    return int(np.count_nonzero(table)) // 6


def cross_off(table: Array, rules: Rules, row: Row) -> None:
    """Clears the row's combinations; if it has hiding values, only those that hold them."""
    values, hiding = [ANY, *row], [value for value in row if value in rules.hiding]
    # Where the kernel leaves no choice, nothing is hidden that it could show.
    choices = ([v, *(c for c in row if (c, v) in rules.forced)] for v in hiding)
    for anchors in map(set, product(*choices)):
        if len(anchors) > 3:
            continue
        for axes in set(permutations([*((value,) for value in anchors), *[tuple(values)] * 3][:3])):
            table[np.ix_(*axes)] = False


def cover(table: Array, rules: Rules) -> Iterator[Row]:
    """Yields rows that cover as much of the table as the rules allow."""
    left = table.copy()
    for stage in (
        rules._replace(forbidden=[*rules.forbidden, *rules.hard]),
        rules._replace(costly=[*rules.costly, *rules.hard]),
    ):
        for row in _cover(left, stage):
            cross_off(left, rules, row)
            yield row


def _cover(table: Array, rules: Rules) -> Iterator[Row]:
    worth = without(table.astype(np.int32), rules.forbidden)
    for value, axis in product(rules.slow, range(3)):
        worth.swapaxes(0, axis)[value] *= rules.size
    builder = _Builder(worth, rules, np.random.RandomState(0))
    special = np.isin(np.arange(rules.size), [*rules.late, *rules.hiding])
    costly = set(rules.costly)

    def turn(triple: list[int]) -> int:
        """Most pairs are covered on the way. A costly one needs a row, which had best do more."""
        return 0 if triple[0] != ANY else -1 if mask_of(triple[1:]) in costly else 1

    for late in (False, True):
        triples = np.argwhere(builder.left)
        triples = triples[(np.diff(triples) > 0).all(axis=1)]
        triples = builder.random.permutation(triples[special[triples].any(axis=1) == late])
        for triple in sorted(triples.tolist(), key=turn):
            if builder.left[tuple(triple)] and (row := builder.row_with(triple, late)):
                cross_off(builder.left, rules, row)
                yield row


class _Builder:
    def __init__(self, left: Array, rules: Rules, random: np.random.RandomState) -> None:
        self.left, self.rules, self.random = left, rules, random
        self.barred: dict[int, list[tuple[int, bool]]] = {value: [] for value in range(rules.size)}
        for masks, strict in ((rules.forbidden, True), (rules.costly, False)):
            for mask, value in product(masks, self.barred):
                if mask >> value & 1:
                    self.barred[value].append((mask, strict))

    def row_with(self, seed: list[int], late: bool) -> Row | None:
        """Returns the row with these values that covers most, or None if the rules allow none."""
        leading = [
            set(values) & set(seed) or values for values in self.rules.factors[: self.rules.leading]
        ]
        promise = self.left[seed].sum(axis=(0, 2)) + self.random.random_sample(self.rules.size)
        for pair in combinations(seed, 2):
            promise += self.rules.size * self.left[pair]
        for start in sorted(product(*leading), key=lambda start: -promise[list(start)].sum()):
            chosen = sorted({ANY, *seed, *start})
            if self.rules.allows(chosen) and (row := self._completed(chosen, late)):
                return row
        return None

    def _completed(self, chosen: list[int], late: bool) -> Row | None:
        rules, mask = self.rules, mask_of(chosen)
        # Beside a hiding value, only what holds it counts.
        anchors = [value for value in chosen if value in rules.hiding]
        gain = self.left[np.ix_(anchors or chosen, chosen)].sum(axis=(0, 1))
        for values in rules.factors[rules.leading :]:
            if any(mask >> value & 1 for value in values):
                continue
            ranked = []
            for value in values:
                barriers = [
                    strict for m, strict in self.barred[value] if not m & ~(mask | 1 << value)
                ]
                shunned = barriers or value in rules.hiding or (value in rules.late and not late)
                if not any(barriers):
                    ranked.append((bool(shunned), -gain[value], value))
            if not ranked:
                return None
            *_, value = min(ranked)
            gain += self.left[value, anchors or chosen].sum(axis=0) * (1 if anchors else 2)
            chosen.append(value)
            mask |= 1 << value
        return tuple(sorted(chosen))[1:]
