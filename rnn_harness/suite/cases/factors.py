"""The factors of a cell's generated cases, from its declarations."""

import enum
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...spec.case import DENSE_DATA_SETS, LAYOUTS, has_feedback, lacking_data
from ...spec.cells.declaration import CellSpec
from ...spec.layer import DATA_TYPES, PHASES, layer_options, omittable
from ...spec.options import Effect, Option
from ...spec.own_cells.widths import sample_layer
from .scenarios import Flags, kinds_of, sized
from .traits import attends


class Group(enum.Enum):
    CONTEXT = enum.auto()  # the form of the cell, the type and the phase
    SIZE = enum.auto()
    OPTION = enum.auto()
    DATA = enum.auto()


class Value(NamedTuple):
    label: str  # in a case's name; empty for the plain value
    flags: Flags  # a function among them takes the steps and the rows
    hides: bool = False  # little else shows beside it, as with one step
    rare: bool = False  # few kernels have it
    late: bool = False  # all else is covered without it first, since a fault may need its absence
    minor: bool = False  # a variety of another value, or no option at all
    opt_in: bool = False  # of an option that the suite has on request


class Factor(NamedTuple):
    name: str
    group: Group
    values: tuple[Value, ...]


PLAIN = Value("", {})
ALIGNED = Value("aligned", sized(8, 16, 32, 32))  # for a fast path that needs every size aligned

# The absence of the first final state's gradient, of the others', and of the output's.
_PARTIAL_GRADIENTS = ("no-dh-last", "no-dc-last", "no-dy")
_HARD_FOR_ATTENTION = (
    *("long-memory", "strong-decay", "resets", "open-gates", "repeated-keys", "repeated-steps"),
    *("large-beta", "large-state", "outliers", "positive", "constant"),
)


def factors_of(cell: CellSpec, opted: Collection[str] = ()) -> list[Factor]:
    """`opted` holds the fields of the options that were requested."""
    options = layer_options(cell.name)
    kinds = [Value(kind, {}) for kind in kinds_of([cell])]
    layouts = (name for name in LAYOUTS if name != "fused" or attends(cell))
    tried: dict[str, list[Value]] = {}
    for option in options.values():
        if option.tried and option.effect is not Effect.SIZE and not option.opt_in:
            tried.setdefault(option.instead_of or option.field, []).extend(_values(cell, option))
    for option in (each for each in options.values() if each.field in opted):
        factor = option.instead_of or next(iter(option.tried_with), option.field)
        tried.setdefault(factor, []).extend(_opt_in_values(option))
    forms = (sample_layer(cell.name, **settings) for _, settings in kinds_of([cell]).values())
    present = {name for layer in forms for name in omittable(layer)}
    return [
        Factor("kind", Group.CONTEXT, tuple(kinds)),
        Factor("type", Group.CONTEXT, tuple(Value(t, {"data_type": t}) for t in DATA_TYPES)),
        Factor("phase", Group.CONTEXT, tuple(Value(p, {"phase": p}) for p in PHASES)),
        *_sizes(cell),
        *(Factor(name, Group.OPTION, (PLAIN, *values)) for name, values in tried.items()),
        *(
            Factor(name, Group.OPTION, (PLAIN, Value(f"no-{name}", {"omit": (name,)}, late=True)))
            for name in options["omit"].type.values
            if name in present
        ),
        Factor("layout", Group.OPTION, (PLAIN, *map(_layout, layouts))),
        Factor("data", Group.DATA, (PLAIN, *_data(cell))),
    ]


def _sizes(cell: CellSpec) -> Iterator[Factor]:
    options = layer_options(cell.name, Effect.SIZE)
    tried: dict[str, list[Value]] = {}
    for field, option in options.items():
        values = (Value(label, {field: n}, hides=n == 1) for label, n in option.tried.items())
        tried.setdefault(option.instead_of or field, []).extend(values)
    if not attends(cell):
        tried[list(tried)[-1]].append(ALIGNED)
    return (Factor(options[f].name, Group.SIZE, (PLAIN, *own)) for f, own in tried.items())


def stand_in_for(value: Value) -> Value | None:
    """For a size just past an edge: a round one past it, for kernels that take only those."""
    noun, _, number = value.label.rpartition("-")
    edge = int(number) - 1 if number.isdigit() else 0
    if edge < 32 or edge.bit_count() > 1:
        return None
    size = edge + min(edge, 256)
    return Value(f"{noun}-{size}", dict.fromkeys(value.flags, size))


def _values(cell: CellSpec, option: Option) -> list[Value]:
    values: list[Value] = []
    for label, value in option.tried.items():
        if value == (option.plain or option.default):
            continue
        if not isinstance(value, str):
            traits = {"hides": option.hides, "late": option.bypasses, "minor": bool(values)}
            values.append(Value(label, {option.field: value}, **traits))
        elif option.type.allows(value):  # another activation, which may be unbounded
            flags: Flags = {option.field: value, "data_variant": ("damped",)}
            values.append(Value(label, flags, rare=True, late=True))
    if option.field == "final_state_gradients":
        for name in _PARTIAL_GRADIENTS if len(cell.states) > 1 else _PARTIAL_GRADIENTS[-1:]:
            flags = {option.field: True, "data_variant": (name,)}
            values.append(Value(name, flags, hides=name == "no-dy", minor=True))
    return values


def _opt_in_values(option: Option) -> Iterator[Value]:
    for at, (label, value) in enumerate(option.tried.items()):
        yield Value(label, {option.field: value, **option.tried_with}, minor=at > 0, opt_in=True)


def _layout(name: str) -> Value:
    return Value(
        name, {"data_variant": (name,)}, name.startswith("broadcast"), late=True, minor=True
    )


def _data(cell: CellSpec) -> Iterator[Value]:
    if attends(cell):
        yield Value("extreme", {"data_set": ("extreme",)}, late=True)
        yield from (Value(n, {"data_variant": (n,)}, late=True) for n in _HARD_FOR_ATTENTION)
        return
    # `scaled` data always come too, since the others may overflow.
    # Where x has a range, `extreme` is left to the scenarios: a new value would rename every case.
    apart = "scaled", *lacking_data(cell), *(["extreme"] if cell.sequences[0].span else [])
    others = (name for name in DENSE_DATA_SETS if name not in apart)
    yield from (Value(name, {"data_set": (name, "scaled")}) for name in others)
    if has_feedback(cell):
        yield Value("long-memory", {"data_variant": ("long-memory",)}, rare=True, late=True)
    yield Value("nan", {"data_variant": ("nan",)}, hides=True)
