"""Records the sizes and options that a suite judged, since its verdict is only about those."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..spec.cells import cell_named
from ..spec.function_case import OWN_TYPES, AnyCase, FunctionCase
from ..spec.int8_limits import lacks_option
from ..spec.layer import DATA_TYPES, PHASES, cell_of, layer_options
from ..spec.options import Effect, Option
from ..spec.streams import FIXED, STREAM
from .case_kinds import Labels, kind_of, labels_of
from .cases.generated import Space
from .cases.opt_in_options import OPT_IN, opted, opted_in
from .layer_case import Trait

RAN = ("pass", "fail", "expected failure", "unexpected pass", "compiled")  # statuses
_NEARLY_ALL = 0.9  # some cases pass by chance, such as the reverse of one step

Sizes = dict[str, int]  # by field


class Scope(NamedTuple):
    """A type and a group of results. A kernel may have separate code, and limits, for each."""

    data_type: str
    results: str


def _results_and_sizes(case: AnyCase) -> tuple[list[str], Sizes]:
    results = ["outputs"]
    if case.layer is None:
        return results if case.phase == "fwd" else [*results, "gradients"], case.sizes
    layer = case.layer
    if layer.phase != "fwd" and not layer.ignore_input_gradient:
        results.append("input gradients")
    if layer.phase in ("wu", "all") and cell_of(layer).parameters:
        results.append("weight gradients")
    names = layer_options(layer.cell, Effect.SIZE)
    unused = "input_size" if layer.no_input_weights else None
    return results, {name: getattr(layer, name) for name in names if name != unused}


class Coverage:
    def __init__(self) -> None:
        self.largest: defaultdict[str, Sizes] = defaultdict(dict)  # by cell
        self.combinations = self.covered = 0  # of the generated cases' values
        self.requested: Collection[str] | None = None  # fields of options; None for a file alone
        self.known_gaps: Sequence[str] = ()  # in words, what the plan of the suite left out
        self.nouns: dict[tuple[str, str], str] = {}  # what each cell's sizes count
        self._reached: defaultdict[str, dict[Scope, Sizes]] = defaultdict(dict)
        self._judged: set[Labels] = set()
        self._tested: set[str] = set()  # the fields of options on request
        self._kinds: set[tuple[str, str | None]] = set()  # each cell, with its --int8
        self._statuses: defaultdict[tuple[str, Trait], Counter[str]] = defaultdict(Counter)

    def record(self, case: AnyCase, status: str) -> None:
        kind, (cell, data_type, phase) = kind_of(case), labels_of(case)
        context = Trait("cell", cell), Trait("data-type", data_type), Trait("phase", phase)
        for trait in (*context, *kind.traits_of(case, with_form=True)):
            self._statuses[cell, trait][status] += 1
        if status in RAN:
            self._judged.add(labels_of(case))
        if case.layer is not None:
            self._kinds.add((cell, case.layer.int8))
            tested = (each.field for each in opted_in(case.layer) if not each.idle(case))
            self._tested.update(tested if status in RAN else ())
        results, sizes = _results_and_sizes(case)
        scopes = [self._reached[cell].setdefault(Scope(data_type, each), {}) for each in results]
        for own in (self.largest[cell], *scopes) if status in RAN else ():
            for name, size in sizes.items():
                own[name] = max(own.get(name, size), size)
                self.nouns[cell, name] = kind.noun_of(case, name)

    def never_judged(self) -> list[str]:
        """The types and gradients that a function's verdict is not about. A layer's suite has all
        of those unless a flag says otherwise, but a function's has what `args` makes."""
        judged = [each for each in self._judged if each.cell == FunctionCase.group]
        if not (types := {each.data_type for each in judged}):
            return []
        forward_only = sorted(types - {each.data_type for each in judged if each.phase != "fwd"})
        gradients = [f"gradients in {each}" for each in forward_only]
        others = ["other types"] if OWN_TYPES in types else sorted({*DATA_TYPES} - types)
        return (["gradients"] if len(gradients) == len(types) else gradients) + others

    def stopped_short(self, cell: str) -> dict[Scope, Sizes]:
        """Returns each scope's sizes that stayed below the cell's largest; {} if it had none."""
        largest, found = self.largest[cell], {}
        for scope, sizes in sorted(self._reached[cell].items()):
            smaller = {name: size for name, size in sizes.items() if size < largest[name]}
            if smaller or (largest and not sizes):
                found[scope] = smaller
        return found

    def left_out(self) -> list[str]:
        """In words, what the built-in cases of the cells, types and phases that ran never have."""
        found = list(self.known_gaps)
        in_float = [cell for cell in sorted(self.largest) if (cell, None) in self._kinds]
        for cell in in_float if self.requested is not None else ():
            ran = {value for own, *values in self._judged if own == cell for value in values}
            options = [option.field for option in opted(cell, self._tested)]
            found += Space(cell_named(cell), {}, options).left_out({*DATA_TYPES, *PHASES} - ran)
        return list(dict.fromkeys(found))

    def untested(self) -> list[Option]:
        """The options on request that these cells have, and on which no case reached a verdict."""
        possible = (
            option.field
            for cell, int8 in self._kinds
            for option in opted(cell, OPT_IN)
            if not lacks_option(int8, option)
        )
        fields = set(possible) - self._tested
        fields -= FIXED.keys() if STREAM in (self.requested or ()) else set()
        return [option for name, option in OPT_IN.items() if name in fields]

    def always_skipped(self) -> dict[str, list[Trait]]:
        """Returns each cell's traits whose cases were all skipped; if none ran, only the cell."""
        found = defaultdict(list)
        for (cell, trait), statuses in sorted(self._statuses.items()):
            if statuses.keys() == {"skipped"} and (trait.flag == "cell" or cell in self.largest):
                found[cell].append(trait)
        return dict(found)

    def fails_wholly(self, cell: str, trait: Trait) -> bool:
        """Whether nearly every case with the trait fails, unlike the cell's cases at large."""

        def mostly_fail(statuses: Counter[str]) -> bool:
            return statuses["fail"] > _NEARLY_ALL * (statuses["fail"] + statuses["pass"])

        own, overall = self._statuses[cell, trait], self._statuses[cell, Trait("cell", cell)]
        return mostly_fail(own) and (own == overall or not mostly_fail(overall))
