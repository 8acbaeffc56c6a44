"""The cases of `suite --int8`, which take the place of the float ones.

Every data set has zero points off the centre, and scales that differ between gates and seeds.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from random import Random

from ...spec.case import Case
from ...spec.cells import CELLS
from ...spec.cells.integer import FULL
from ...spec.errors import BadInput
from ...spec.layer import layer_options
from ...spec.options import Option
from .building import WIDTHS, Context, Flags, Kind, initial_states, kinds_of, merged, sized

# A pass has to show a scale that is 1/128 off, which takes a few hundred elements.
_BASE = sized(8, 4, 7, 9)
_LENGTHS: Flags = {"variable_time_steps": (7, 1, 8, 3), "data_variant": ("junk-padding",)}
_CHANNELS: Flags = {"weight_scales": "channel"}
_UNSIGNED: Flags = {"weight_type": "uint8"}
_EIGHT_BITS: Flags = sized(4, 4, 64, 32) | {"reduce_range": False}


def _shared(context: Context) -> Iterator[tuple[str, Flags]]:
    cell = context.kind.cell
    yield "plain", {"data_set": ("scaled",)}
    yield "one-step", sized(1, 16, 16, 16)
    yield "one-row", sized(32, 1, 7, 9)
    yield "square", sized(8, 8, 8, 8)
    yield "unit-widths", sized(16, 16, 1, 1)
    for inputs, outputs in ((1, 7), (8, 1), (9, 17), (17, 33), (33, 8), (64, 64), (1025, 129)):
        yield f"widths-{inputs}x{outputs}", sized(4 + 64 // outputs, 3, inputs, outputs)
    for rows, width in ((2, 16), (8, 16), (17, 9), (64, 32)):
        yield f"rows-{rows}", sized(2 + 16 // rows, rows, width, width)
    yield "steps-300", sized(300, 2, 7, 9)
    yield "long-memory", sized(65, 2, 7, 9) | {"data_variant": ("long-memory",)}
    yield "cell-order", {"cell_order": (*cell.gates[1:], cell.gates[0])}
    yield "reverse", {"reverse": True}
    yield "strided", {"data_variant": ("strided",)}
    yield "no-bias", {"omit": ("b",)}
    for name in initial_states(cell):
        yield f"no-{name}", {"omit": (name,)}


def _full(context: Context) -> Iterator[tuple[str, Flags]]:
    yield "saturating", {"data_set": ("extreme", "scaled")}
    seed = context.common.get("seed", context.kind.cell.seed)
    for turn in range(1, 4):  # with the plain seed, these have every c_scale and both signs
        yield f"scales-and-zero-points-{turn}", {"seed": (seed + turn) % 2**32}


def _dynamic(context: Context) -> Iterator[tuple[str, Flags]]:
    forms = {"channel-scales": _CHANNELS, "uint8": _UNSIGNED}
    forms["uint8+channel-scales"] = _CHANNELS | _UNSIGNED
    stack = {"num_layers": 2, "bidirectional": True}
    for name, flags in forms.items():
        yield name, flags
        yield f"{name}+stacked+bidirectional", flags | stack
    # All other weights have 7 bits, so that a sum that saturates hides no other fault.
    yield "saturating", _EIGHT_BITS
    yield "saturating+uint8", _EIGHT_BITS | _UNSIGNED
    yield "extreme", {"data_set": ("extreme", "scaled")}
    yield "positive", {"data_variant": ("positive",)}  # x's zero point is at the end of its range
    yield "lengths", _LENGTHS
    yield "lengths+bidirectional", _LENGTHS | {"bidirectional": True}
    yield "stacked", {"num_layers": 2}


def _case(context: Context, name: str, flags: Flags) -> Case:
    int8 = context.common["int8"]
    usual = {"data_set": ()} if int8 == FULL else {"data_set": ("scaled",), "reduce_range": True}
    case = context.case(name, _BASE | usual | flags)
    return replace(case, name=case.name.replace("/float/", f"/int8-{int8}/"))


def _possible(context: Context) -> bool:
    """Whether the kind of cell has this kind of int8. Its data type is float, for the scales."""
    kind, options = context.kind, layer_options(context.kind.cell.name)
    if context.common["int8"] == FULL:
        has_it = FULL in kind.cell.by_int8
    else:
        has_it = "int8" in options and ("reset_after" not in options or "reset_after" in kind.form)
    return has_it and (context.data_type, context.phase) == ("float", "fwd")


def scenarios(context: Context) -> Iterator[Case]:
    if not _possible(context):
        return
    own = _full if context.common["int8"] == FULL else _dynamic
    for name, flags in (*_shared(context), *own(context)):
        yield _case(context, name, flags)
    # State across calls: what a kernel keeps of the scales, the weights or the state itself.
    same = _case(context, "", {})
    same = Case(same.layer, data_set=same.data_set, seed=same.seed)
    other = replace(same, seed=(same.data_seed + 1) % 2**32)
    stateless = {"omit": initial_states(context.kind.cell)}
    yield replace(_case(context, "new-weights", {}), after=(other,))
    yield replace(_case(context, "same-again", {}), after=(same, other))
    yield replace(_case(context, "no-states-after-states", stateless), after=(other,))


def option_scenarios(context: Context, option: Option) -> Iterator[Case]:
    values = {name: {option.field: v, **option.tried_with} for name, v in option.tried.items()}
    first, own = next(iter(values.items()))
    values[f"{first}+reverse+no-h0"] = own | {"reverse": True, "omit": ("h0",)}
    values[f"{first}+widths-17x33"] = own | sized(6, 3, 17, 33)
    if option.field == "cell_clip":  # Keras' converter sets this one, which int16 may not reach
        values["cell-clip-10"] = {option.field: 10.0}
    for name, flags in values.items() if _possible(context) else ():
        with suppress(BadInput):  # this kind of int8 lacks the option
            if not option.idle(case := _case(context, name, flags)):
                yield case


def random_case(context: Context, name: str, random: Random) -> Case:
    """A kind of cell that lacks this int8 gives way to the LSTM, which has them all."""
    context = context._replace(data_type="float", phase="fwd")
    if not _possible(context):
        lstm: Kind = kinds_of([CELLS["lstm"]])["lstm"]
        context = context._replace(kind=lstm)
    cell = context.kind.cell
    flags = sized(random.randint(4, 24), random.randint(1, 9), *random.choices(WIDTHS, k=2))
    flags["seed"] = random.getrandbits(32)
    flags["cell_order"] = tuple(random.sample(cell.gates, len(cell.gates)))
    extras: list[Flags] = [{"omit": (name,)} for name in ("b", *initial_states(cell))]
    extras += [{"reverse": True}, {"data_variant": ("strided",)}]
    if context.common["int8"] != FULL:
        extras += [_CHANNELS, _UNSIGNED, {"num_layers": 2}]
    flags = merged(flags, *(extra for extra in extras if random.random() < 0.25))
    return replace(_case(context, name, flags), tentative=True)
