"""The hand-written cases, whose names are promised.

A case is one scenario for one kind of cell, one data type and one phase. Each has to be decisive
for a correct kernel that returns only what PyTorch returns.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from ...spec.case import DENSE_DATA_SETS, Case, has_feedback, lacking_data
from ...spec.cells import label_of
from ...spec.cells.declaration import CellSpec
from ...spec.command import APPLY, case_from
from ...spec.errors import BadInput
from ...spec.layer import DATA_TYPES, Layer, cell_of, layer_options
from ...spec.options import Effect, among, options_of
from ...spec.own_cells.widths import where_it_runs

Flags = dict[str, Any]  # values of flags, by field name

Kind = tuple[CellSpec, Mapping[str, Any]]  # a cell, and the settings of one form of it


def kinds_of(cells: Iterable[CellSpec]) -> dict[str, Kind]:
    """Each cell, and each further form of one, has all the scenarios that apply to it."""
    kinds: dict[str, Kind] = {}
    for cell in cells:
        for form, settings in {"": {}, **cell.forms}.items():
            if (label := "-".join(filter(None, (label_of(cell.name), form)))) in kinds:
                raise BadInput(
                    f"the cases of {kinds[label][0].name} and {cell.name} would have the same "
                    "names; rename one, or run them apart"
                )
            kinds[label] = cell, settings
    return kinds


def sized(steps: int, rows: int, inputs: int, outputs: int) -> Flags:
    return {
        "sequence_size": steps,
        "batch_size": rows,
        "input_size": inputs,
        "output_size": outputs,
    }


# By chance, a small tensor can cancel to less than its budget. Other data then settle the case.
_SPARE_SEEDS = 4
BASE = sized(5, 4, 7, 9) | {"data_set": ("scaled",)}

# Options that real faults hide behind, alone or in pairs.
_OPTIONS: dict[str, Flags] = {
    "lengths": {"variable_time_steps": (4, 1, 5, 3), "data_variant": ("junk-padding",)},
    "reverse": {"reverse": True},
    "bidirectional": {"bidirectional": True},
    "stacked": {"num_layers": 2},
    "no-{state}": {},  # see `_options`
    "no-bias": {"omit": ("b",)},
    "last-only": {"output_all_sequence": False},
    "strided": {"data_variant": ("strided",)},
}
_ALSO_SPARSE: Flags = {"data_set": ("sparse", "scaled")}  # shrinking keeps the last if it can
_EMPTY_ROW = _OPTIONS["lengths"] | {"variable_time_steps": (4, 1, 0, 3)}
_SQUARE = sized(4, 4, 8, 8)  # swapped axes still have the right shape
_PACKED: Flags = {"packed": True, "variable_time_steps": (2, 5, 0, 3)}


def _initial(cell: CellSpec) -> tuple[str, ...]:
    return tuple(f"{slot.stem}0" for slot in cell.states if slot.optional)


def _options(cell: CellSpec) -> dict[str, Flags]:
    first = f"{cell.states[0].stem}0"
    return {name.format(state=first): f or {"omit": (first,)} for name, f in _OPTIONS.items()}


def merged(*parts: Flags) -> Flags:
    flags: Flags = {}
    for part in parts:
        for name, value in part.items():
            joins = name in ("omit", "data_variant")
            flags[name] = tuple(dict.fromkeys(flags.get(name, ()) + value)) if joins else value
    return flags


def _sizes(data_type: str, phase: str) -> Iterator[tuple[str, Flags]]:
    yield "plain", {}
    # A tensor of one element can cancel to nothing by chance, so these get a second data set.
    twice = {"data_set": ("poplibs", "scaled")}
    yield "unit-sizes", sized(1, 1, 1, 1) | twice
    yield "one-step", {"sequence_size": 1}
    yield "one-row", {"batch_size": 1}
    yield "square", _SQUARE
    for inputs, outputs in ((1, 7), (8, 1), (9, 17), (17, 33), (33, 8), (64, 64), (129, 65)):
        yield f"widths-{inputs}x{outputs}", sized(2, 3, inputs, outputs) | twice
    for rows, width in ((8, 16), (17, 9), (64, 32)):  # whole blocks of rows, and one left over
        yield f"rows-{rows}", sized(2, rows, width, width)
    narrow_sums = phase != "fwd" and data_type != "float"
    yield "many-rows", sized(2, 32769, 2, 2) | (_ALSO_SPARSE if narrow_sums else {})


def _features(cell: CellSpec, phase: str) -> Iterator[tuple[str, Flags]]:
    """What a kernel may get right in a plain layer, and forget in another direction or level."""
    yield "projected-input", {"no_input_weights": True}
    for slot in cell.states[1:]:
        yield f"no-{slot.stem}0", {"omit": (f"{slot.stem}0",)}
    if "with_attention" in layer_options(cell.name):
        yield "attention", {"with_attention": True}
        yield "swapped-update", {"origin_mode": False}
    if cell.gates:
        yield "cell-order", {"cell_order": (*cell.gates[1:], cell.gates[0])}
    if phase != "fwd":
        yield "final-gradients", {"final_state_gradients": True}
        yield "no-input-gradient", {"ignore_input_gradient": True}


def companions(cell: CellSpec, phase: str) -> dict[str, Flags]:
    """What a further option is paired with."""
    return {
        **_options(cell),
        **dict(_features(cell, phase)),
        "packed": _PACKED,
        "empty-row": _EMPTY_ROW,
        "lengths+reverse": _OPTIONS["lengths"] | _OPTIONS["reverse"],
        "square": _SQUARE,
        "square+lengths": _SQUARE | _OPTIONS["lengths"] | {"variable_time_steps": (3, 1, 4, 2)},
    }


def _structure(cell: CellSpec, data_type: str, phase: str) -> Iterator[tuple[str, Flags]]:
    yield from _options(cell).items()
    yield "empty-row", _EMPTY_ROW
    yield "empty-row+reverse", _EMPTY_ROW | _OPTIONS["reverse"]
    yield "empty-row+bidirectional", _EMPTY_ROW | _OPTIONS["bidirectional"]
    yield "short-rows", {"variable_time_steps": (3,)}
    yield "packed", _PACKED
    yield "packed+reverse", {"packed": True, "variable_time_steps": (2, 5, 1, 3), "reverse": True}
    yield from _features(cell, phase)
    deep = {"sequence_size": 2, "num_layers": 3, "bidirectional": True}
    if (data_type, phase) == ("bfloat16", "all"):  # hidden layers widen the budget
        yield "three-layers", deep | _ALSO_SPARSE
        deep["num_layers"] = 2
    yield "deep+bidirectional", deep
    if len(_initial(cell)) > 1:
        yield "no-states", {"omit": _initial(cell)}
    if "with_attention" in layer_options(cell.name):
        yield "attention+lengths", {"with_attention": True} | _EMPTY_ROW
    if phase != "fwd":
        yield "final-gradients+lengths", {"final_state_gradients": True} | _EMPTY_ROW


def _pairs(cell: CellSpec, data_type: str, phase: str) -> Iterator[tuple[str, Flags]]:
    # Control flow seldom depends on the type, so only the likeliest pairs run in every type.
    options = _options(cell)
    for first, second in combinations(options, 2):
        likely = first == "lengths" and second in ("reverse", "bidirectional")
        if (likely or data_type == "float") and (first, second) != ("reverse", "bidirectional"):
            yield f"{first}+{second}", merged(options[first], options[second])
    if data_type != "float":
        return
    features = dict(_features(cell, phase)) | {"activation-relu": {"activation": "relu"}}
    if cell.gates:
        features["gates-tanh"] = {"recurrent_activation": "tanh"}
    for first, second in product(features, ("reverse", "bidirectional", "stacked")):
        yield f"{first}+{second}", features[first] | _OPTIONS[second]
    for second in ("bidirectional", "stacked"):
        yield f"packed+{second}", _PACKED | _OPTIONS[second]


def _numerics(cell: CellSpec, data_type: str, phase: str) -> Iterator[tuple[str, Flags]]:
    yield "all-data", {"input_size": 40, "data_set": DENSE_DATA_SETS}
    short = {"sequence_size": 2}  # unbounded activations soon overflow
    activation = layer_options(cell.name).get("activation")
    names = list(activation.rivals or activation.type.values) if activation else []
    if (data_type, phase) == ("bfloat16", "all"):  # too many values lie within rounding of a corner
        names = [name for name in names if name not in ("relu", "hard_sigmoid")]
    for name in names:
        if name != "tanh":
            yield f"activation-{name}", short | {"activation": name}
        if name != "sigmoid" and cell.gates:
            yield f"gates-{name}", short | {"recurrent_activation": name}
    steps = {"float": 300, "half": 40, "bfloat16": 6}[data_type]
    # A GRU's gradients then scale with 1 - u, which has hardly a digit left in a narrow type.
    if not has_feedback(cell):  # its memory is as long as its ranges make it
        yield from [("long", sized(steps, 2, 7, 9))] * (phase != "fwd")
    elif phase == "fwd" or "update" not in cell.gates or data_type == "float":
        yield "long-memory", sized(steps, 2, 7, 9) | {"data_variant": ("long-memory",)}
    if phase == "fwd":
        yield "long", sized(300, 2, 7, 9)
        yield "nan", {"data_variant": ("nan",)}
    elif data_type != "float":
        yield "long-sums", sized(300, 2, 7, 9) | _ALSO_SPARSE
        ragged = merged(_OPTIONS["lengths"], {"variable_time_steps": (70, 37)})
        deep = {"num_layers": 2, "bidirectional": True}
        yield "long-sums+deep+lengths", sized(70, 2, 7, 9) | deep | ragged | _ALSO_SPARSE


def with_earlier_calls(case: Case) -> Iterator[tuple[str, Case]]:
    """For caches and scratch memory that outlive a call."""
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
    if initial := _initial(cell_of(case.layer)):
        stateless = replace(case.layer, omit=initial)
        yield "no-states-after-states", replace(case, layer=stateless, after=(other,))


def without_any_bias(kind: Kind, flags: Flags) -> Flags:
    """Where `b` is left out, so is the bias that the cell's form adds."""
    cell, form = kind
    further = tuple(slot.stem for slot in cell.parameters if form.keys() & slot.switches)
    return merged(flags, {"omit": further}) if "b" in flags.get("omit", ()) else flags


def build(name: str, kind: Kind, flags: Flags, common: Mapping[str, Any]) -> Case:
    """Without the options and the data sets that the cell lacks."""
    cell, form = kind
    plain = {field: o.plain for field, o in layer_options(cell.name).items() if o.plain}
    given = where_it_runs(cell, {**common, **plain, **form, **flags})
    if lacking := lacking_data(cell):
        given["data_set"] = tuple(name for name in given["data_set"] if name not in lacking)
    if cell.weights_on_request and not given.get("no_input_weights"):
        given[APPLY.field] = True
    case = case_from(cell.name, given)
    # Sparse data go with the hardest sums, which a looser declaration can leave open.
    tentative = "sparse" in case.data_set or bool(
        cell.outline and not _decides_any_cell(case.layer)
    )
    return replace(case, name=name, spare_seeds=_SPARE_SEEDS, tentative=tentative)


def _decides_any_cell(layer: Layer) -> bool:
    """The cases were made decisive for our cells. Another may lose more digits in a narrow type,
    or normalise a single value to nothing."""
    if layer.data_type == "float":
        return min(layer.input_size, layer.output_size) > 2
    sizes = layer_options(layer.cell, Effect.SIZE)
    return layer.num_layers == 1 and all(getattr(layer, size) == BASE[size] for size in sizes)


def applies(cell: CellSpec, flags: Flags) -> bool:
    """Whether the cell has every option of a scenario, and takes their values."""
    if not cell.outline:  # the scenarios were written for ours
        return True
    wanted = (
        o for o in options_of(Layer) if not (o.effect is Effect.SIZE and o.field in cell.lacks)
    )
    try:
        Layer(cell.name, **among(wanted, where_it_runs(cell, flags)))
    except BadInput:
        return False
    return True


def scenario_cases(kinds: Mapping[str, Kind], common: Mapping[str, Any]) -> Iterator[Case]:
    """`common` holds flags that apply to every case, such as the kernel."""
    for label, data_type, phase in product(kinds, DATA_TYPES, ("fwd", "all", "bwd", "wu")):
        kind, prefix = kinds[label], f"{label}/{data_type}/{phase}"
        cell = kind[0]
        base = BASE | {"data_type": data_type, "phase": phase}
        if phase in ("bwd", "wu"):  # parts of `all`, so one case each shows that they work
            yield build(f"{prefix}/plain", kind, base, common)
            continue
        scenarios = (
            *_sizes(data_type, phase),
            *_structure(cell, data_type, phase),
            *_pairs(cell, data_type, phase),
            *_numerics(cell, data_type, phase),
        )
        for name, flags in scenarios:
            if applies(cell, base | flags):
                yield build(f"{prefix}/{name}", kind, without_any_bias(kind, base | flags), common)
        for name, case in with_earlier_calls(build("", kind, base, common)):
            yield replace(case, name=f"{prefix}/{name}")
