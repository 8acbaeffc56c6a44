"""Records the sizes and options that a suite judged, since its verdict is only about those."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from ..spec.case import Case
from ..spec.cells import cell_named
from ..spec.int8_limits import lacks_option
from ..spec.layer import DATA_TYPES, PHASES, Layer, cell_of, layer_options
from ..spec.options import Effect, Option
from ..spec.streams import FIXED, STREAM
from .cases.generated import Space
from .cases.opt_in_options import OPT_IN, opted, opted_in
from .layer_case import Trait, traits_of

RAN = ("pass", "fail", "expected failure", "unexpected pass", "compiled")  # statuses
_NEARLY_ALL = 0.9  # some cases pass by chance, such as the reverse of one step

Sizes = dict[str, int]  # by field


class Scope(NamedTuple):
    """A type and a group of results. A kernel may have separate code, and limits, for each."""

    data_type: str
    results: str


def _scopes(layer: Layer) -> list[Scope]:
    results = ["outputs"]
    if layer.phase != "fwd" and not layer.ignore_input_gradient:
        results.append("input gradients")
    if layer.phase in ("wu", "all") and cell_of(layer).parameters:
        results.append("weight gradients")
    return [Scope(layer.data_type, each) for each in results]


class Coverage:
    def __init__(self) -> None:
        self.largest: defaultdict[str, Sizes] = defaultdict(dict)  # by cell
        self.combinations = self.covered = 0  # of the generated cases' values
        self.requested: Collection[str] | None = None  # fields of options; None for a file alone
        self._reached: defaultdict[str, dict[Scope, Sizes]] = defaultdict(dict)
        self._tested: set[str] = set()  # the fields of options on request
        self._kinds: set[tuple[str, str | None]] = set()  # each cell, with its --int8
        self._statuses: defaultdict[tuple[str, Trait], Counter[str]] = defaultdict(Counter)

    def record(self, case: Case, status: str) -> None:
        layer = case.layer
        context = Trait("data-type", layer.data_type), Trait("phase", layer.phase)
        for trait in (Trait("cell", layer.cell), *context, *traits_of(case, with_form=True)):
            self._statuses[layer.cell, trait][status] += 1
        self._kinds.add((layer.cell, layer.int8))
        self._tested |= {o.field for o in opted_in(layer) if status in RAN and not o.idle(case)}
        scopes = [self._reached[layer.cell].setdefault(scope, {}) for scope in _scopes(layer)]
        for name in layer_options(layer.cell, Effect.SIZE) if status in RAN else ():
            for own in (self.largest[layer.cell], *scopes):
                if not (name == "input_size" and layer.no_input_weights):
                    own[name] = max(own.get(name, 0), getattr(layer, name))

    def stopped_short(self, cell: str) -> dict[Scope, Sizes]:
        """Returns each scope's sizes that stayed below the cell's largest; {} if it had none."""
        largest, found = self.largest[cell], {}
        for scope, sizes in sorted(self._reached[cell].items()):
            smaller = {name: size for name, size in sizes.items() if size < largest[name]}
            if smaller or not sizes:
                found[scope] = smaller
        return found

    def left_out(self) -> list[str]:
        """In words, what the built-in cases of the cells, types and phases that ran never have."""
        found: list[str] = []
        in_float = [cell for cell in sorted(self.largest) if (cell, None) in self._kinds]
        for cell in in_float if self.requested is not None else ():
            ran = {
                trait.value
                for (own, trait), statuses in self._statuses.items()
                if own == cell and trait.flag in ("data-type", "phase") and statuses.keys() & RAN
            }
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
