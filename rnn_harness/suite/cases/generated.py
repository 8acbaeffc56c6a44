"""A cell's generated cases: a covering array over its factors.

Every pair of values meets. So does every triple of an option, a size and one of the context (the
form, the type or the phase), and every option or size meets every type in every phase.

A case of many steps costs as much as fifty others. So where such a case is needed for one rare or
hiding value alone, the cells that have the value share the work.

The options that a suite has on request get a second array, so that they only add cases.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, combinations, count, product, starmap
from typing import Any, TypeVar

from ...spec.case import Case
from ...spec.cells import CELLS
from ...spec.cells.declaration import CellSpec
from ...spec.command import idle_flags
from ...spec.errors import BadInput
from ...spec.tensors import Array
from .covering import Row, Rules, cover, mask_of, wanted
from .factors import ALIGNED, Group, factors_of, stand_in_for
from .limits import COSTLY, EXTRA, HARD, IMPOSSIBLE, LONG_NARROW_SUMS, SLOW, UNDECIDABLE
from .scenarios import build, kinds_of, merged, sized
from .selection import chosen_cells

MARK = "mix"  # starts the last part of every generated name
T = TypeVar("T")
_PARTS = ("half", "bwd"), ("float", "all"), ("bfloat16", "fwd"), ("wu",)  # each fits one case
_WIDTHS = "inputs-64", "units-64"


@cache
def _values_of(cell: str) -> set[tuple[str, str]]:
    return {(factor.name, v.label) for factor in factors_of(CELLS[cell]) for v in factor.values}


class Space:
    """`common` holds flags for every case, such as the kernel.

    With `opted`, the fields of some options on request, it covers only what involves one of them.
    """

    small = sized(5, 3, 7, 9) | {"data_set": ("scaled",)}
    slow_sizes: Sequence[str] = SLOW
    costly: Sequence[str] = COSTLY
    too_costly = "three large sizes at once"
    hard: Sequence[str] = HARD
    extra: Sequence[str] = EXTRA
    long_narrow_sums: Sequence[str] = LONG_NARROW_SUMS
    undecidable: Mapping[str, Sequence[str]] = UNDECIDABLE
    # For a kernel that refuses the small sizes.
    round_sizes: Sequence[Sequence[str]] = (
        _WIDTHS,
        ("rows-32", *_WIDTHS),
        ("steps-64", "rows-32", *_WIDTHS),
    )

    def __init__(
        self, cell: CellSpec, common: Mapping[str, Any], opted: Collection[str] = ()
    ) -> None:
        self.cell, self.common, self.opted = cell, common, frozenset(opted)
        self.factors = factors_of(cell, opted)
        self.kinds = kinds_of([cell])
        self.leading = sum(factor.group is Group.CONTEXT for factor in self.factors)
        numbers = count(1)
        self.numbered = [[next(numbers) for _ in factor.values] for factor in self.factors]
        flat = (value for factor in self.factors for value in factor.values)
        self.values = dict(enumerate(flat, 1))
        self.factor_of = {n: at for at, numbers in enumerate(self.numbered) for n in numbers}
        self.labelled = {value.label: n for n, value in self.values.items() if value.label}
        self.slow = [self.labelled[label] for label in self.slow_sizes]
        self.opt_in = [n for n, value in self.values.items() if value.opt_in]
        sizes = self.group(Group.SIZE)
        self.stand_ins = {n: other for n in sizes if (other := stand_in_for(self.values[n]))}

    @property
    def key(self) -> tuple[str, frozenset[str]]:
        return self.cell.name, self.opted

    def afresh(self) -> "Space":
        """Without stand-ins."""
        return type(self)(self.cell, self.common, self.opted)

    def use_stand_ins(self, numbers: Iterable[int]) -> None:
        self.values |= {n: self.stand_ins[n] for n in numbers}

    def group(self, group: Group) -> list[int]:
        pairs = zip(self.factors, self.numbered, strict=True)
        return [n for factor, numbers in pairs if factor.group is group for n in numbers]

    @cached_property
    def rules(self) -> Rules:
        undecidable = chain([IMPOSSIBLE], *self.undecidable.values())
        return Rules(
            self.numbered,
            self.leading,
            forbidden=[*self._senseless(), *self._masks(undecidable)],
            costly=list(self._masks(self.costly)),
            hard=list(self._masks(self.hard)),
            dear=self.slow,
            late={n for n, value in self.values.items() if value.late},
            hiding={n for n, value in self.values.items() if value.hides},
        )

    def pairs(self) -> Array:
        """A pair that needs a slow case to itself is shared out among the cells."""
        quick, data = self.values.keys() - self.slow, self.group(Group.DATA)
        if self.opted:
            main = [n for n in self.opt_in if not self.values[n].minor]
            common = [n for n in quick if not self.values[n].rare]
            return wanted(self.rules, [(main, self.values), (self.opt_in, common)])
        own = [
            n
            for n, v in self.values.items()
            if not (v.hides or v.rare or n in data) or self._share(n, [n])
        ]
        return wanted(self.rules, [(quick, quick), (self.slow, own)])

    def wanted(self) -> Array:
        context, sizes, options = map(self.group, (Group.CONTEXT, Group.SIZE, Group.OPTION))
        _, types, phases, *_ = self.numbered
        quick = [size for size in sizes if size not in self.slow]
        triples = [(self.opt_in or options + sizes, types, phases)]
        for option in self.opt_in or options:
            value = self.values[option]
            if not (value.minor and (value.hides or value.opt_in)):
                triples.append(([option], quick, context))
            if not (value.minor or value.opt_in):
                triples.append(([option], self.slow, self._slow_context(option, context)))
        return self.pairs() | wanted(self.rules, triples)

    def _slow_context(self, option: int, context: list[int]) -> list[int]:
        shared = _PARTS if self.values[option].rare or self.values[option].hides else _PARTS[-1:]
        others = {label for part in shared for label in part}
        own = [self.labelled[label] for part in self._share(option, shared) for label in part]
        return own + [n for n in context if self.values[n].label not in others and shared != _PARTS]

    def _share(self, value: int, parts: Sequence[T]) -> Sequence[T]:
        """This cell's, when they are dealt to the cells that have the value."""
        key = self.factors[self.factor_of[value]].name, self.values[value].label
        cells = [cell.name for cell in chosen_cells(()) if key in _values_of(cell.name)]
        return (
            parts[cells.index(self.cell.name) :: len(cells)] if self.cell.name in cells else parts
        )

    @cached_property
    def rows(self) -> list[Row]:
        rows = list(cover(self.wanted(), self.rules))
        main = "|".join(self.values[n].label for n in self.opt_in if not self.values[n].minor)
        extra = [f"float|bfloat16 all steps-65 {main}"] if main else self.extra
        for kind, values in product(self.numbered[0], self._combinations(extra)):
            if self.rules.allows(row := self.completed([kind, *values])):
                rows.append(row)
        return list(dict.fromkeys(rows))

    def left_out(self, absent: Collection[str]) -> Iterator[str]:
        """In words, the combinations that no case has. None needs an `absent` label."""
        yield self.too_costly
        others = {n for label, n in self.labelled.items() if label in absent}
        for words, lines in self.undecidable.items():
            if any(map(others.isdisjoint, self._combinations(lines))):
                yield words

    def completed(self, values: Iterable[int], otherwise: Row = ()) -> Row:
        """Every other factor has its value in `otherwise`, or else its plain one."""
        chosen = set(values)
        return tuple(
            min(chosen & set(own) or set(otherwise) & set(own) or own) for own in self.numbered
        )

    def row_like(self, case: Case) -> Row:
        """The values that a case from elsewhere has."""

        def has(field: str, value: Any) -> bool:
            own = getattr(case.layer if hasattr(case.layer, field) else case, field)
            return set(value) <= set(own) if isinstance(value, tuple) else bool(value == own)

        kinds = (
            n
            for n in self.numbered[0]
            if all(starmap(has, self.kinds[self.values[n].label][1].items()))
        )
        others = (
            n for n, v in self.values.items() if v.flags and all(starmap(has, v.flags.items()))
        )
        return self.completed((max(kinds), *others))

    def name(self, row: Row) -> str:
        kind, data_type, phase, *labels = (self.values[n].label for n in row)
        return f"{kind}/{data_type}/{phase}/{'+'.join([MARK, *filter(None, labels)])}"

    def case_named(self, name: str) -> Case | None:
        """A name says all, so it finds its case whichever array it came from."""
        labels, space = name.replace("/", "+").split("+"), self.afresh()
        stand_ins = [n for n, value in self.stand_ins.items() if value.label in labels]
        space.use_stand_ins(stand_ins)
        row = space.completed(n for n, v in space.values.items() if v.label in labels)
        with suppress(BadInput):
            return space.case(row) if space.name(row) == name else None
        return None

    def case(self, row: Row, common: Mapping[str, Any] | None = None) -> Case:
        flags = merged(self.small, *(self.values[n].flags for n in row))
        for field, value in flags.items():
            if callable(value):
                flags[field] = value(self.cell, flags["sequence_size"], flags["batch_size"])
        if flags.get("variable_time_steps") and not flags.get("packed"):
            flags = merged(flags, {"data_variant": ("junk-padding",)})
        if any(map(set(row).issuperset, self._combinations(self.long_narrow_sums))):
            flags["data_set"] = ("sparse", *flags["data_set"])
        case = build(
            self.name(row),
            self.kinds[self.values[row[0]].label],
            flags,
            self.common if common is None else common,
        )
        # Another seed is worth a try only where it is cheap, and a tensor can cancel by chance.
        spare_seeds = 2 * (case.layer.sequence_size < 64)
        return replace(case, generated=True, tentative=True, spare_seeds=spare_seeds)

    def _masks(self, table: Iterable[str]) -> Iterator[int]:
        return map(mask_of, self._combinations(table))

    def _combinations(self, table: Iterable[str]) -> Iterator[tuple[int, ...]]:
        """Each line of the table lists sets of labels, and stands for one label from each."""
        for line in table:
            groups = (
                [self.labelled[n] for n in words.split("|") if n in self.labelled]
                for words in line.split()
            )
            yield from product(*groups)

    def _senseless(self) -> Iterator[int]:
        """Pairs that a layer refuses, or in which one has no effect."""
        kinds, _, phases, *_ = self.numbered
        labelled = [n for n in self.labelled.values() if n not in (phases[-1], *self.numbered[1])]
        common = [
            n
            for n in labelled
            if not self.values[n].rare or self.values[n].flags.get("data_variant")
        ]
        # The last phase has a use for every option, but no one form of a cell need have.
        forms = {n: {k for k in kinds if self._makes_sense(k, phases[-1], n)} for n in common}
        forms |= {kind: {kind} for kind in kinds}
        for a, b in combinations(common, 2):
            if self.factor_of[a] != self.factor_of[b]:
                shared = forms[a] & forms[b]
                if not (shared and self._makes_sense(max(shared), phases[-1], a, b)):
                    yield mask_of((a, b))

    def _makes_sense(self, kind: int, phase: int, *pair: int) -> bool:
        try:
            case = self.case(self.completed(pair, otherwise=(kind, phase)), common={})
        except BadInput:
            return False
        sizes = [self.values[n] for n in pair if self.values[n].flags.keys() & ALIGNED.flags.keys()]
        kept = all(
            getattr(case.layer, f) == n
            for v in sizes
            for f, n in v.flags.items()
            if v is not ALIGNED
        )
        return kept and not (ALIGNED in sizes and len(sizes) > 1) and not idle_flags(case)
