"""What every family builds its cases with: kinds of cell, flags, and earlier calls."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...spec.case import Case, lacking_data
from ...spec.cells import label_of
from ...spec.cells.declaration import CellSpec
from ...spec.command import APPLY, case_from
from ...spec.errors import BadInput
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.options import Effect
from ...spec.own_cells.widths import where_it_runs

Flags = dict[str, Any]  # values of flags, by field name


class Kind(NamedTuple):
    label: str  # starts the names of its cases
    cell: CellSpec
    form: Mapping[str, Any]  # the settings of one of its forms, such as the GRU's reset_after


def kinds_of(cells: Iterable[CellSpec]) -> dict[str, Kind]:
    """Returns each cell and each further form of one, by label."""
    kinds: dict[str, Kind] = {}
    for cell in cells:
        for form, settings in {"": {}, **cell.forms}.items():
            if (label := "-".join(filter(None, (label_of(cell.name), form)))) in kinds:
                raise BadInput(
                    f"the cases of {kinds[label].cell.name} and {cell.name} would have the same "
                    "names; rename one, or run them apart"
                )
            kinds[label] = Kind(label, cell, settings)
    return kinds


def sized(steps: int, rows: int, inputs: int, outputs: int) -> Flags:
    return {
        "sequence_size": steps,
        "batch_size": rows,
        "input_size": inputs,
        "output_size": outputs,
    }


BASE = sized(5, 4, 7, 9) | {"data_set": ("scaled",)}  # of the scenario `plain`
# By chance, a small tensor can cancel to less than its budget. Other data then settle the case.
_SPARE_SEEDS = 4
WIDTHS = (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 65, 100)  # of random cases


def merged(*parts: Flags) -> Flags:
    flags: Flags = {}
    for part in parts:
        for name, value in part.items():
            joins = name in ("omit", "data_variant")
            flags[name] = tuple(dict.fromkeys(flags.get(name, ()) + value)) if joins else value
    return flags


class Context(NamedTuple):
    kind: Kind
    data_type: str
    phase: str
    common: Flags  # for every case, such as the kernel

    def case(self, name: str, flags: Flags) -> Case:
        """Returns kind/type/phase/name, without the options and data sets that its cell lacks."""
        (label, cell, form), data_type, phase, common = self
        plain = {field: o.plain for field, o in layer_options(cell.name).items() if o.plain}
        flags = {**common, **plain, **form, **flags, "data_type": data_type, "phase": phase}
        given = where_it_runs(cell, flags)
        if lacking := lacking_data(cell):
            given["data_set"] = tuple(each for each in given["data_set"] if each not in lacking)
        if cell.weights_on_request and not given.get("no_input_weights"):
            given[APPLY.field] = True
        case, name = case_from(cell.name, given), f"{label}/{data_type}/{phase}/{name}"
        # Sparse data go with the hardest sums, which a looser declaration can leave open.
        tentative = "sparse" in case.data_set or not _is_decisive(case.layer)
        return replace(case, name=name, spare_seeds=_SPARE_SEEDS, tentative=tentative)


def _is_decisive(layer: Layer) -> bool:
    """A user's cell may lose more digits in a narrow type than ours, or normalise a single value
    to nothing. So only its easier cases have to reach a verdict."""
    if not cell_of(layer).outline:
        return True
    if layer.data_type == "float":
        return min(layer.input_size, layer.output_size) > 2
    sizes = layer_options(layer.cell, Effect.SIZE)
    return layer.num_layers == 1 and all(getattr(layer, size) == BASE[size] for size in sizes)


def initial_states(cell: CellSpec) -> tuple[str, ...]:
    return tuple(f"{slot.stem}0" for slot in cell.states if slot.optional)


def after_calls(case: Case) -> Iterator[tuple[str, Case]]:
    """Yields the case after other calls, to catch caches and scratch memory that outlive one."""
    same = Case(case.layer, data_set=case.data_set, seed=case.seed)
    other = replace(same, seed=(case.data_seed + 1) % 2**32)
    larger = replace(other, layer=replace(case.layer, sequence_size=7, batch_size=6))
    yield "new-weights", replace(case, after=(other,))
    yield "same-again", replace(case, after=(same, other))
    if case.layer.data_type == "float":
        with suppress(BadInput):  # not every cell can be stacked so
            deep = replace(case.layer, sequence_size=2, num_layers=2, bidirectional=True)
            yield "new-weights+deep", replace(case, layer=deep, after=(replace(other, layer=deep),))
        seeds = ((case.data_seed + call) % 2**32 for call in range(1, 17))
        yield "many-calls", replace(case, after=tuple(replace(same, seed=seed) for seed in seeds))
    ragged = replace(case.layer, variable_time_steps=(4, 1, 2, 3))
    yield "lengths-after-full", replace(case, layer=ragged, after=(larger, other))
    if initial := initial_states(cell_of(case.layer)):
        stateless = replace(case.layer, omit=initial)
        yield "no-states-after-states", replace(case, layer=stateless, after=(other,))
