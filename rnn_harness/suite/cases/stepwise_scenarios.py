"""The stepwise cells' hand-written cases, whose names are promised, and their random ones.

A case is one scenario for one kind of cell, one data type and one phase. Each has to be decisive
for a correct kernel that returns only what PyTorch returns.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from random import Random

from ...spec.case import DENSE_DATA_SETS, Case, has_feedback
from ...spec.cells.declaration import CellSpec
from ...spec.errors import BadInput
from ...spec.layer import Layer, layer_options
from ...spec.options import Effect, Option, among, options_of
from ...spec.own_cells.widths import where_it_runs
from .building import BASE, WIDTHS, Context, Flags, after_calls, initial_states, merged, sized
from .stepwise_space import ALIGNED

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
# In 16 bits, the budget of a sum over many steps or rows could hide a lost step; on sparse data it
# cannot. Shrinking keeps the last data set if it can.
_ALSO_SPARSE: Flags = {"data_set": ("sparse", "scaled")}
_EMPTY_ROW = _OPTIONS["lengths"] | {"variable_time_steps": (4, 1, 0, 3)}
_SQUARE = sized(4, 4, 8, 8)  # swapped axes still have the right shape
_PACKED: Flags = {"packed": True, "variable_time_steps": (2, 5, 0, 3)}


def _options(cell: CellSpec) -> dict[str, Flags]:
    first = f"{cell.states[0].stem}0"
    return {name.format(state=first): f or {"omit": (first,)} for name, f in _OPTIONS.items()}


def _sizes(cell: CellSpec, data_type: str, phase: str) -> Iterator[tuple[str, Flags]]:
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


def _companions(cell: CellSpec, phase: str) -> dict[str, Flags]:
    """The scenarios that an option on request is paired with."""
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
    if len(initial_states(cell)) > 1:
        yield "no-states", {"omit": initial_states(cell)}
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
    if not has_feedback(cell):  # its memory is as long as its ranges make it
        if phase != "fwd":
            yield "long", sized(steps, 2, 7, 9)
    # With a long memory, a GRU's gradients scale with 1 - u, which has hardly a digit in 16 bits.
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


def _without_any_bias(context: Context, flags: Flags) -> Flags:
    """Where `b` is left out, so is the bias that the cell's form adds."""
    _, cell, form = context.kind
    further = tuple(slot.stem for slot in cell.parameters if form.keys() & slot.switches)
    return merged(flags, {"omit": further}) if "b" in flags.get("omit", ()) else flags


def _applies(context: Context, flags: Flags) -> bool:
    """Whether the cell has every option of a scenario, and takes their values."""
    cell, data_type, phase = context.kind.cell, context.data_type, context.phase
    if not cell.outline:  # the scenarios were written for ours
        return True
    flags = where_it_runs(cell, flags | {"data_type": data_type, "phase": phase})
    own = (o for o in options_of(Layer) if o.effect is not Effect.SIZE or o.field not in cell.lacks)
    try:
        Layer(cell.name, **among(own, flags))
    except BadInput:
        return False
    return True


def scenarios(context: Context) -> Iterator[Case]:
    cell, data_type, phase = context.kind.cell, context.data_type, context.phase
    plain = context.case("plain", BASE)
    yield plain
    if phase in ("bwd", "wu"):  # parts of `all`, so one case each shows that they work
        return
    for area in (_sizes, _structure, _pairs, _numerics):
        for name, flags in area(cell, data_type, phase):
            if _applies(context, BASE | flags):
                yield context.case(name, _without_any_bias(context, BASE | flags))
    for name, case in after_calls(plain):
        yield replace(case, name=plain.name.removesuffix("plain") + name)


def option_scenarios(context: Context, option: Option) -> Iterator[Case]:
    for name, flags in _with_option(context, option):
        flags = BASE | flags
        if _applies(context, flags) and not option.idle(case := context.case(name, flags)):
            yield case


def _with_option(context: Context, option: Option) -> Iterator[tuple[str, Flags]]:
    cell, data_type, phase = context.kind.cell, context.data_type, context.phase
    values = {name: {option.field: v, **option.tried_with} for name, v in option.tried.items()}
    yield from values.items()
    first, own = next(iter(values.items()))
    if phase == "fwd":  # a fast path that further options would switch off
        yield f"{first}+{ALIGNED.label}", own | ALIGNED.flags
    if data_type != "float" or phase not in ("fwd", "all"):  # control flow seldom depends on them
        return
    others = _companions(cell, phase)
    for slot in cell.parameters:
        if slot.optional and option.field in slot.switches:
            others[f"no-{slot.stem}"] = {"omit": (slot.stem,)}
    for name, flags in others.items():
        yield f"{first}+{name}", merged(own, flags)


def random_case(context: Context, name: str, random: Random) -> Case:
    def sometimes(share: float = 0.25) -> bool:
        return random.random() < share

    cell, data_type, phase = context.kind.cell, context.data_type, context.phase
    # The narrower the type, the sooner the budget of what stays hidden grows too wide to judge.
    steps = random.randint(1, {"float": 24, "half": 10, "bfloat16": 3}[data_type])
    rows = random.randint(1, 9)
    flags = sized(steps, rows, random.choice(WIDTHS), random.choice(WIDTHS))
    flags |= {"data_set": ("poplibs", "scaled"), "seed": random.getrandbits(32)}
    optional = [slot.stem for slot in cell.parameters if slot.optional and not slot.switches]
    flags["omit"] = tuple(name for name in (*optional, *initial_states(cell)) if sometimes())
    flags["cell_order"] = tuple(random.sample(cell.gates, len(cell.gates)))
    flags["num_layers"] = 1 if data_type == "bfloat16" else random.choice((1, 1, 2))
    flags["output_all_sequence"] = data_type != "float" or not sometimes()
    flags["final_state_gradients"] = sometimes() and phase != "fwd"
    flags["data_variant"] = ("strided",) if sometimes() else ()
    if sometimes(0.5):
        flags[random.choice(("reverse", "bidirectional"))] = True
    if sometimes(0.5):
        lengths = [random.randint(0, steps) for _ in range(rows)]
        lengths[random.randrange(rows)] = random.randint(1, steps)
        flags["variable_time_steps"] = tuple(lengths)
        flags["data_variant"] += ("junk-padding",)
    flags = _without_any_bias(context, flags)
    try:
        return context.case(name, flags)
    except BadInput:  # not every cell can be stacked at any sizes
        return context.case(name, flags | {"num_layers": 1})
