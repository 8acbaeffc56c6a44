"""The plan of the stepwise cells' generated cases: which of their values meet.

Every pair of values meets. So does every triple of an option, a size and one of the context (the
form, the type or the phase), and every option or size meets every type in every phase.

A case of many steps costs as much as fifty others. So where such a case is needed for one rare or
hiding value alone, the cells that have the value share the work.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import TYPE_CHECKING, TypeVar

from ...spec.case import DENSE_DATA_SETS, LAYOUTS, has_feedback, lacking_data
from ...spec.cells import CELLS
from ...spec.cells.declaration import CellSpec
from ...spec.layer import Layer
from ...spec.options import options_of
from .building import sized
from .covering import Meeting
from .factors import Group, Plan, Value, factors_of
from .selection import chosen_cells

if TYPE_CHECKING:
    from .generated import Space

T = TypeVar("T")
ALIGNED = Value("aligned", sized(8, 16, 32, 32))  # for a fast path that needs every size aligned
_PARTS = ("half", "bwd"), ("float", "all"), ("bfloat16", "fwd"), ("wu",)  # each fits one case


def _any_of(*fields: str) -> str:
    return "|".join(name for o in options_of(Layer) if o.field in fields for name in o.tried)


_LONG, _WIDTHS = "steps-1025", ("inputs-64", "units-64")
_MEDIUM, _ROWS = "steps-64|steps-65", "rows-32|rows-33"
_STEPS, _INPUTS, _UNITS = f"{_MEDIUM}|{_LONG}", "inputs-256|inputs-257", "units-128|units-129"
_LARGE = _STEPS, _ROWS, _INPUTS, _UNITS
_BACKWARD, _UPDATE, _NARROW = "bwd|wu|all", "wu|all", "half|bfloat16"
_WIDE, _TWICE = f"{_ROWS}|{_INPUTS}|{_UNITS}", "poplibs|cancelling|extreme"
_ACTIVATED = _any_of("activation", "recurrent_activation", "hard_sigmoid_slope")
_HARD_GATES = f"gates-hard_sigmoid|{_any_of('hard_sigmoid_slope')}"

_COSTLY = [
    *map(" ".join, combinations(_LARGE, 3)),
    f"{_LONG} {_WIDE}|units-64|{_TWICE}",
    f"{_MEDIUM} {_ROWS} units-64",
    f"{_STEPS} stacked bidirectional",
    f"{_LONG} stacked|bidirectional {_WIDE}|{_ACTIVATED}|{_TWICE}",
    f"{_STEPS} stacked {_ACTIVATED}|{_TWICE}",
    f"broadcast-operands|long-memory {_ACTIVATED}|{_STEPS}|stacked",
    f"cancelling {_ACTIVATED}",
]

# A narrow sum over many steps has so wide a budget that it could hide a lost step.
_LONG_NARROW_SUMS = [f"bfloat16 {_UPDATE} {_STEPS}", f"half {_UPDATE} {_LONG}"]

_HARD = [
    *_LONG_NARROW_SUMS,
    # Many values lie within rounding of a corner, or of zero.
    f"bfloat16 {_BACKWARD} {_ACTIVATED} {_STEPS}|{_WIDE}|units-64|aligned|stacked",
    # Errors add up through a long memory, or through rows that are all alike.
    f"long-memory {_NARROW} {_BACKWARD}|{_LONG}|no-h0",
    f"broadcast-operands {_NARROW} {_BACKWARD}|{_ACTIVATED}",
    f"broadcast-operands {_BACKWARD} {_LONG}",
    # Little is left of a signal that only shrinks.
    f"{_ACTIVATED} no-b|stacked {_NARROW}",
    f"bfloat16 {_BACKWARD} last-only {_LONG}",
    "activation-relu|gates-relu no-b|stacked no-h0|no-c0",
    f"bwd no-input-gradient last-only|no-dy {_MEDIUM}",
]

_REAL_ACTIVATIONS = "activation-relu|gates-hard_sigmoid"
_EXTRA = [
    "float all steps-65 rows-1|last-only|no-dy|broadcast",
    "float all steps-65 stacked bidirectional",
    "bfloat16 all steps-65 rows-1|rows-33|inputs-257|units-129|lengths|packed|reverse"
    "|bidirectional|stacked|last-only|final-gradients|projected-input|attention",
    f"bfloat16 all rows-33 {_ACTIVATED}",
    f"bfloat16 all steps-65|aligned|units-129|stacked {_REAL_ACTIVATIONS}",
    f"{_NARROW} all long-memory",
    f"{_NARROW} fwd long-memory no-h0",
    f"half all no-b|stacked {_REAL_ACTIVATIONS}",
    "float all activation-relu no-b|stacked no-h0",
    "float bwd steps-65 no-input-gradient last-only",
]

# A correct kernel would be inconclusive on these.
_UNDECIDABLE = {
    "relu gates over 64 steps or more in bfloat16": [f"bfloat16 gates-relu {_STEPS}"],
    # Another gate would amplify the state. A hard one is fully open, so nothing else shows.
    "a long memory with another activation, over many steps, in 16 bits or with hard gates": [
        f"long-memory {_ACTIVATED} {_STEPS}|{_NARROW}",
        f"long-memory {_HARD_GATES}",
    ],
    # All that is new then scales with 1 - u, which has hardly a digit left.
    "a GRU's long memory in 16 bits, backwards or without h0": [
        f"gru|gru-reset-after long-memory {_NARROW} {_BACKWARD}|no-h0"
    ],
    # A kernel may pass the NaN on there, or not.
    "a NaN on its way back through another activation, a clip or an unused gate": [
        f"nan {_BACKWARD} {_ACTIVATED}|{_any_of('clip', 'cell_clip', 'coupled_gate')}"
    ],
    # From zero, such a cell stays short of its own clip.
    "--cell-clip without c0, beside clipped or coupled gates": [
        f"no-c0 {_any_of('cell_clip')} {_any_of('clip', 'coupled_gate')}"
    ],
    # The gradient has rightly vanished by then.
    "a first state's gradient as the only result, 1,025 steps from its source": [
        f"bwd no-input-gradient last-only|no-dy {_LONG}"
    ],
}


def _data(cell: CellSpec) -> Iterator[Value]:
    # `scaled` data always come too, since the others may overflow.
    # Where x has a range, `extreme` is left to the scenarios: a new value would rename every case.
    apart = "scaled", *lacking_data(cell), *(["extreme"] if cell.sequences[0].span else [])
    others = (name for name in DENSE_DATA_SETS if name not in apart)
    yield from (Value(name, {"data_set": (name, "scaled")}) for name in others)
    if has_feedback(cell):
        yield Value("long-memory", {"data_variant": ("long-memory",)}, rare=True, late=True)
    yield Value("nan", {"data_variant": ("nan",)}, hides=True)


def _pairs(space: "Space") -> list[Meeting]:
    values, data = space.values, space.group(Group.DATA)
    quick = values.keys() - space.slow
    if space.opted:
        main = [n for n in space.opt_in if not values[n].minor]
        return [(main, values), (space.opt_in, [n for n in quick if not values[n].rare])]
    shared = {n for n, value in values.items() if value.hides or value.rare or n in data}
    own = [n for n in values if n not in shared or _share(space, n, [n])]
    return [(quick, quick), (space.slow, own)]


def _triples(space: "Space") -> list[Meeting]:
    context, sizes, options = map(space.group, (Group.CONTEXT, Group.SIZE, Group.OPTION))
    _, types, phases, *_ = space.numbered
    quick = [size for size in sizes if size not in space.slow]
    triples: list[Meeting] = [(space.opt_in or options + sizes, types, phases)]
    for option in space.opt_in or options:
        value = space.values[option]
        if not (value.minor and (value.hides or value.opt_in)):
            triples.append(([option], quick, context))
        if not (value.minor or value.opt_in):
            triples.append(([option], space.slow, _slow_context(space, option, context)))
    return triples


def _slow_context(space: "Space", option: int, context: list[int]) -> list[int]:
    """Returns the forms, types and phases in which this cell has the option with slow sizes."""
    if space.values[option].rare or space.values[option].hides:
        return [n for part in _share(space, option, _PARTS) for n in space.numbers(*part)]
    return [n for n in context if space.values[n].label != "wu" or _share(space, option, [n])]


def _share(space: "Space", value: int, parts: Sequence[T]) -> Sequence[T]:
    """Deals the parts to the built-in cells that have the value, and returns this cell's."""
    key, own = (space.factors[space.factor_of[value]].name, space.values[value].label), space.cell
    cells = [cell.name for cell in chosen_cells(()) if key in _values_of(cell.name)]
    return parts[cells.index(own.name) :: len(cells)] if own.name in cells else parts


@cache
def _values_of(cell: str) -> set[tuple[str, str]]:
    return {(each.name, v.label) for each in factors_of(CELLS[cell], PLAN) for v in each.values}


PLAN = Plan(
    small=sized(5, 3, 7, 9) | {"data_set": ("scaled",)},
    slow=("steps-64", "steps-65", _LONG),
    round_sizes=(_WIDTHS, ("rows-32", *_WIDTHS), ("steps-64", "rows-32", *_WIDTHS)),
    aligned=(ALIGNED,),
    layouts=[name for name in LAYOUTS if name != "fused"],
    data=_data,
    pairs=_pairs,
    triples=_triples,
    too_costly="three large sizes at once",
    costly=_COSTLY,
    extra=_EXTRA,
    undecidable=_UNDECIDABLE,
    hard=_HARD,
    also_sparse=_LONG_NARROW_SUMS,
)
