"""A cell's generated cases: a covering array over its factors, as its family's plan asks.

Many faults need an option together with a size, such as a fast path for aligned widths that forgets
the direction. The options on request get a second array, so that a request only adds cases.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, combinations, count, product, starmap
from typing import Any

from ...spec.case import Case
from ...spec.cells.declaration import CellSpec
from ...spec.command import idle_flags
from ...spec.errors import BadInput
from ...spec.streams import STREAM
from ...spec.tensors import Array
from .building import Context, Flags, kinds_of, merged
from .covering import Row, Rules, cover, mask_of, wanted
from .factors import Group, factors_of, stand_in_for
from .families import FAMILIES
from .opt_in_options import opted_in
from .streams import stream_factors, stream_plan

MARK = "mix"  # starts the last part of every generated name
_IMPOSSIBLE = "rows-1 empty-row"
_SIZES = {"sequence_size", "batch_size", "input_size", "output_size"}


class Space:
    """A cell's factors, with their values numbered for covering.py. A row makes a case.

    `common` holds flags for every case, such as the kernel. With `opted`, the fields of some
    options on request, the space covers only the combinations that have one of them. With STREAM
    among them, it is the whole space of a stream.
    """

    def __init__(self, cell: CellSpec, common: Flags, opted: Collection[str] = ()) -> None:
        self.cell, self.common, self.opted = cell, common, frozenset(opted)
        self.key = cell.name, self.opted  # names it to other processes
        self.plan = FAMILIES[cell.family].plan
        self.factors = factors_of(cell, self.plan, opted)
        if STREAM in opted:
            self.plan = stream_plan(self.plan, cell)
            self.factors = stream_factors(self.factors, cell)
        self.kinds = kinds_of([cell])
        self.leading = sum(factor.group is Group.CONTEXT for factor in self.factors)
        numbers = count(1)
        self.numbered = [[next(numbers) for _ in factor.values] for factor in self.factors]
        flat = (value for factor in self.factors for value in factor.values)
        self.values = dict(enumerate(flat, 1))
        self.factor_of = {n: at for at, numbers in enumerate(self.numbered) for n in numbers}
        self.labelled = {value.label: n for n, value in self.values.items() if value.label}
        self.slow = self.numbers(*self.plan.slow)
        self.opt_in = [n for n, value in self.values.items() if value.opt_in]
        sizes = self.group(Group.SIZE)
        self.stand_ins = {n: other for n in sizes if (other := stand_in_for(self.values[n]))}

    def without_stand_ins(self) -> "Space":
        return Space(self.cell, self.common, self.opted)

    def use_stand_ins(self, numbers: Iterable[int]) -> None:
        self.values |= {n: self.stand_ins[n] for n in numbers}

    def numbers(self, *labels: str) -> list[int]:
        """Returns the numbers of those of the labels that the cell has."""
        return [self.labelled[label] for label in labels if label in self.labelled]

    def group(self, group: Group) -> list[int]:
        pairs = zip(self.factors, self.numbered, strict=True)
        return [n for factor, numbers in pairs if factor.group is group for n in numbers]

    @cached_property
    def rules(self) -> Rules:
        undecidable = chain([_IMPOSSIBLE], *self.plan.undecidable.values())
        return Rules(
            self.numbered,
            self.leading,
            forbidden=[*self._senseless(), *map(mask_of, self._combinations(undecidable))],
            costly=list(map(mask_of, self._combinations(self.plan.costly))),
            hard=list(map(mask_of, self._combinations(self.plan.hard))),
            slow=self.slow,
            late={n for n, value in self.values.items() if value.late},
            hiding={n for n, value in self.values.items() if value.hides},
        )

    def pairs(self) -> Array:
        return wanted(self.rules, self.plan.pairs(self))

    def wanted(self) -> Array:
        return self.pairs() | wanted(self.rules, self.plan.triples(self))

    @cached_property
    def rows(self) -> list[Row]:
        rows = list(cover(self.wanted(), self.rules))
        main = "|".join(self.values[n].label for n in self.opt_in if not self.values[n].minor)
        extra = [f"float|bfloat16 all steps-65 {main}"] if main else self.plan.extra
        for kind, values in product(self.numbered[0], self._combinations(extra)):
            if self.rules.allows(row := self.completed([kind, *values])):
                rows.append(row)
        return list(dict.fromkeys(rows))

    def left_out(self, absent: Collection[str]) -> Iterator[str]:
        """Yields in words the combinations that no case has, but those with `absent` labels."""
        yield self.plan.too_costly
        others = set(self.numbers(*absent))
        for words, lines in self.plan.undecidable.items():
            if any(map(others.isdisjoint, self._combinations(lines))):
                yield words

    def completed(self, values: Iterable[int], otherwise: Row = ()) -> Row:
        """Returns a row with `values`. Other factors are as in `otherwise`, or else plain."""
        chosen = set(values)
        return tuple(
            min(chosen & set(own) or set(otherwise) & set(own) or own) for own in self.numbered
        )

    def row_like(self, case: Case) -> Row | None:
        """Returns the row nearest to any case of this cell that has no option on request."""
        if case.layer.cell != self.cell.name or opted_in(case.layer):
            return None

        def has(field: str, value: Any) -> bool:
            own = getattr(case.layer if hasattr(case.layer, field) else case, field)
            return set(value) <= set(own) if isinstance(value, tuple) else bool(value == own)

        flags = {n: value.flags for n, value in self.values.items() if value.flags}
        kinds = zip(self.numbered[0], self.kinds.values(), strict=True)
        kind = max(n for n, kind in kinds if all(starmap(has, kind.form.items())))
        others = (n for n in flags if all(starmap(has, flags[n].items())))
        return self.completed((kind, *others))

    def name(self, row: Row) -> str:
        kind, data_type, phase, *labels = (self.values[n].label for n in row)
        return f"{kind}/{data_type}/{phase}/{'+'.join([MARK, *filter(None, labels)])}"

    def case_named(self, name: str) -> Case | None:
        """A name lists every value, so this finds even a case that is not in today's array."""
        labels, space = name.replace("/", "+").split("+"), self.without_stand_ins()
        stand_ins = [n for n, value in self.stand_ins.items() if value.label in labels]
        space.use_stand_ins(stand_ins)
        row = space.completed(n for n, v in space.values.items() if v.label in labels)
        with suppress(BadInput):
            return space.case(row) if space.name(row) == name else None
        return None

    def case(self, row: Row, common: Flags | None = None) -> Case:
        flags = merged(self.plan.small, *(self.values[n].flags for n in row))
        for field, value in flags.items():
            if callable(value):
                flags[field] = value(self.cell, flags["sequence_size"], flags["batch_size"])
        if flags.get("variable_time_steps") and not flags.get("packed"):
            flags = merged(flags, {"data_variant": ("junk-padding",)})
        if any(map(set(row).issuperset, self._combinations(self.plan.also_sparse))):
            flags["data_set"] = ("sparse", *flags["data_set"])
        label, data_type, phase, name = self.name(row).split("/")
        common = self.common if common is None else common
        case = Context(self.kinds[label], data_type, phase, common).case(name, flags)
        # Another seed is worth a try only where it is cheap, and a tensor can cancel by chance.
        spare_seeds = 2 if case.layer.sequence_size < 64 else 0
        return replace(case, generated=True, tentative=True, spare_seeds=spare_seeds)

    def _combinations(self, table: Iterable[str]) -> Iterator[tuple[int, ...]]:
        for line in table:
            yield from product(*(self.numbers(*word.split("|")) for word in line.split()))

    def _senseless(self) -> Iterator[int]:
        """Yields the masks of the pairs that a layer refuses, or in which a value has no effect."""
        kinds, types, phases, *_ = self.numbered
        common = [n for n in self.labelled.values() if n not in (phases[-1], *types)]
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
        sizes = [self.values[n] for n in pair if self.values[n].flags.keys() & _SIZES]
        if any(size in self.plan.aligned for size in sizes):  # it overrides any other
            kept = len(sizes) == 1
        else:
            kept = all(getattr(case.layer, f) == n for v in sizes for f, n in v.flags.items())
        return kept and not idle_flags(case)
