"""The factors that a cell's generated cases vary, from its declarations and its family's plan."""

import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...spec.cells.declaration import CellSpec
from ...spec.layer import DATA_TYPES, PHASES, layer_options, omittable
from ...spec.options import Effect, Option
from ...spec.own_cells.widths import sample_layer
from .building import Flags, kinds_of
from .covering import Meeting

if TYPE_CHECKING:
    from .generated import Space


class Group(enum.Enum):
    CONTEXT = enum.auto()  # the form of the cell, the type and the phase
    SIZE = enum.auto()
    OPTION = enum.auto()
    DATA = enum.auto()


class Value(NamedTuple):
    label: str  # in a case's name; empty for the plain value
    flags: Flags  # a function among them is called with the cell, the steps and the rows
    hides: bool = False  # little else shows beside it, as with one step
    rare: bool = False  # few kernels have it
    late: bool = False  # all else is covered without it first, since a fault may need its absence
    minor: bool = False  # a variety of another value, or no option at all
    opt_in: bool = False  # of an option that the suite has on request


class Factor(NamedTuple):
    name: str
    group: Group
    values: tuple[Value, ...]


class Plan(NamedTuple):
    """What a family of cells decides about its generated cases.

    The fields from `costly` on are tables of labels. A line such as "half|float all" stands for
    every way to take one label from each of its words.
    """

    small: Flags  # of the case in which every factor has its plain value
    slow: Sequence[str]  # the sizes that should get the fewest cases
    round_sizes: Sequence[Sequence[str]]  # to try on a kernel that refuses the small ones
    aligned: tuple[Value, ...]  # further values of the last size, which set every size
    layouts: Sequence[str]
    data: Callable[[CellSpec], Iterable[Value]]
    pairs: Callable[["Space"], list[Meeting]]
    triples: Callable[["Space"], list[Meeting]]
    too_costly: str  # in words, what `costly` keeps out of every case
    costly: Sequence[str]  # these meet only in the few cases whose purpose is that they do
    extra: Sequence[str]  # each kind has these cases, though no pair or triple asks for them
    undecidable: Mapping[str, Sequence[str]]  # no case has these; the summary gives the keys
    hard: Sequence[str] = ()  # often inconclusive beside further values, so they get plain cases
    also_sparse: Sequence[str] = ()  # these run on `sparse` data too


PLAIN = Value("", {})
# The absence of the first final state's gradient, of the others', and of the output's.
_PARTIAL_GRADIENTS = ("no-dh-last", "no-dc-last", "no-dy")


def factors_of(cell: CellSpec, plan: Plan, opted: Collection[str] = ()) -> list[Factor]:
    """`opted` holds the fields of the options that were requested."""
    options = layer_options(cell.name)
    kinds = kinds_of([cell])
    tried: dict[str, list[Value]] = {}
    for option in options.values():
        if option.tried and option.effect is not Effect.SIZE and not option.opt_in:
            tried.setdefault(option.instead_of or option.field, []).extend(_values(cell, option))
    for option in (each for each in options.values() if each.field in opted):
        factor = option.instead_of or next(iter(option.tried_with), option.field)
        for at, (label, value) in enumerate(option.tried.items()):
            flags = {option.field: value, **option.tried_with}
            tried.setdefault(factor, []).append(Value(label, flags, minor=at > 0, opt_in=True))
    forms = (sample_layer(cell.name, **kind.form) for kind in kinds.values())
    present = {name for layer in forms for name in omittable(layer)}
    return [
        Factor("kind", Group.CONTEXT, tuple(Value(label, {}) for label in kinds)),
        Factor("type", Group.CONTEXT, tuple(Value(t, {"data_type": t}) for t in DATA_TYPES)),
        Factor("phase", Group.CONTEXT, tuple(Value(p, {"phase": p}) for p in PHASES)),
        *_sizes(cell, plan),
        *(Factor(name, Group.OPTION, (PLAIN, *values)) for name, values in tried.items()),
        *(
            Factor(name, Group.OPTION, (PLAIN, Value(f"no-{name}", {"omit": (name,)}, late=True)))
            for name in options["omit"].type.values
            if name in present
        ),
        Factor("layout", Group.OPTION, (PLAIN, *map(_layout, plan.layouts))),
        Factor("data", Group.DATA, (PLAIN, *plan.data(cell))),
    ]


def _sizes(cell: CellSpec, plan: Plan) -> Iterator[Factor]:
    options = layer_options(cell.name, Effect.SIZE)
    tried: dict[str, list[Value]] = {}
    for field, option in options.items():
        values = (Value(label, {field: n}, hides=n == 1) for label, n in option.tried.items())
        tried.setdefault(option.instead_of or field, []).extend(values)
    tried[list(tried)[-1]] += plan.aligned
    return (Factor(options[f].name, Group.SIZE, (PLAIN, *own)) for f, own in tried.items())


def stand_in_for(value: Value) -> Value | None:
    """Returns a round size in place of one just past an edge, such as 128 steps for 65."""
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


def _layout(name: str) -> Value:
    hides = name.startswith("broadcast")
    return Value(name, {"data_variant": (name,)}, hides, late=True, minor=True)
