"""Linear attention's hand-written cases, and its random ones.

A real kernel has one form, few types and often no backward pass, so every form has them all, in
every type, with and without one. No case is large enough to overflow a 32-bit offset.
"""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ...spec.case import LAYOUTS, VARIANTS, Case
from ...spec.layer import Layer
from ...spec.options import Option
from .building import WIDTHS, Context, Flags, after_calls, merged

_USUAL_CHUNK = Layer().chunk_size
# Without s0, a row's first dg is what is left of sums that cancel, and cannot be checked. Among
# this many steps, or half as many, it is too small a share to leave the verdict open.
STEPS_WITHOUT_S0 = 24
_BASE: Flags = {"sequence_size": 5, "batch_size": 4, "heads": 2, "key_size": 16, "value_size": 32}
_BASE |= {"data_set": ("scaled",)}
_FINAL: Flags = {"final_state_gradients": True}
_LENGTHS: Flags = {"variable_time_steps": (4, 0, 5, 1), "data_variant": ("junk-padding",)}
_STATELESS: Flags = {"sequence_size": STEPS_WITHOUT_S0}

_SHORT: dict[str, Flags] = {
    "one-step": {"sequence_size": 1} | _FINAL,
    "one-row": {"batch_size": 1} | _FINAL,
    "square": {"value_size": 16} | _FINAL,  # a transposed state still has the right shape
    "lengths": _LENGTHS | _FINAL,
    "no-s0": {"omit": ("s0",)} | _STATELESS,
    # As many sharers as key heads would hide a division by the wrong one of the two.
    "value-heads": {"batch_size": 2, "value_heads": 6} | _FINAL,
    "query-heads": {"batch_size": 2, "query_heads": 6} | _FINAL,
    **{name: {"data_variant": (name,)} for name in ("fused", "open-gates", "large-beta")},
}
_WITH_AN_OPTION: dict[str, Flags] = {
    "": {},
    # Swapped axes still have the right shape.
    "+square+lengths": _LENGTHS | {"batch_size": 5, "variable_time_steps": (4, 0, 5, 1, 2)},
}
_AFTER_EARLIER_CALLS = {"lengths-after-full": {}, "no-states-after-states": _STATELESS}
_VIEWS = [name for name in LAYOUTS if not name.startswith("broadcast")]  # which keep the data


def _chunked(chunk: int) -> Iterator[tuple[str, Flags]]:
    def one_row(steps: int, *variants: str) -> Flags:
        return {"sequence_size": steps, "batch_size": 1, "data_variant": variants}

    def packed(*lengths: int) -> Flags:
        sizes = {"sequence_size": max(lengths), "batch_size": len(lengths)}
        return sizes | {"packed": True, "variable_time_steps": lengths} | _FINAL

    for steps in filter(None, (chunk - 1, chunk, chunk + 1)):
        yield f"steps-{steps}", one_row(steps) | _FINAL
    suffix = "" if chunk == _USUAL_CHUNK else f"+chunk-{chunk}"
    # A delta rule overwrites its state in about K steps, however weak the decay.
    wide = {"heads": 1, "key_size": 64, "value_size": 16}
    yield f"four-chunks{suffix}", one_row(3 * chunk + 1, "long-memory") | wide | _FINAL
    # All but the first start inside a chunk, and the last crosses an edge of its own.
    yield f"packed{suffix}", packed(chunk // 2 + 5, 0, chunk + 6)
    # The rest of the chunk has several tiles. The second of three heads remembers s0 that long.
    early = packed(chunk // 8 + 1, chunk + 6) | {"heads": 3, "key_size": 64, "value_size": 16}
    yield f"packed-early{suffix}", early
    # Much decay lies before the start, and s0 is still fresh when it is passed on.
    yield f"packed-late{suffix}", packed(max(chunk - 3, 0), chunk // 4 + 4)
    # Sequences start just past an edge, in mid-chunk, at an edge, and just before one.
    several = packed(chunk + 1, chunk // 2 + chunk, (chunk - 1) // 2, chunk - 1, 5)
    yield f"packed-several{suffix}", several
    # The third head decays fastest: by e^-87, where a float ends, in about 9 steps.
    yield f"strong-decay{suffix}", one_row(chunk + 1, "strong-decay") | {"heads": 3}


def _case(context: Context, name: str, flags: Flags) -> Case:
    flags = merged(_BASE, flags)
    if context.phase == "fwd":
        flags.pop("final_state_gradients", None)
    case = context.case(name, flags)
    variants = tuple(each for each in case.data_variant if not VARIANTS[each](case.layer))
    # The cases are decisive for a state in float. A narrow one loses digits at each step.
    if case.layer.state_type != "float" and case.layer.sequence_size > _BASE["sequence_size"]:
        case = replace(case, tentative=True, spare_seeds=0)
    return replace(case, data_variant=variants)


def scenarios(context: Context) -> Iterator[Case]:
    plain = _case(context, "plain", {})
    yield plain
    if context.phase in ("bwd", "wu"):  # they ask for the same results as `all`
        return
    declared = context.common.get("chunk_size", _USUAL_CHUNK)
    for name, flags in (_SHORT | dict(_chunked(_USUAL_CHUNK)) | dict(_chunked(declared))).items():
        lacks = VARIANTS.get(name.partition("+")[0])  # if it is named after its data
        if not (lacks and lacks(plain.layer)):
            yield _case(context, name, flags)
    for name, flags in _AFTER_EARLIER_CALLS.items():
        yield dict(after_calls(_case(context, name, flags)))[name]


def option_scenarios(context: Context, option: Option) -> Iterator[Case]:
    for label, value in option.tried.items() if context.phase in ("fwd", "all") else ():
        for name, flags in _WITH_AN_OPTION.items():
            yield _case(context, label + name, flags | {option.field: value})


def random_case(context: Context, name: str, random: Random) -> Case:
    chunk = context.common.get("chunk_size", _USUAL_CHUNK)
    near_an_edge = max(1, chunk * random.randint(1, 2) + random.randint(-2, 2))
    steps = random.choice((random.randint(1, 20), random.randint(1, 3 * chunk), near_an_edge))
    rows, heads = random.randint(1, 9 if steps <= 20 else 3), random.randint(1, 3)
    flags: Flags = {
        "sequence_size": steps,
        "batch_size": rows,
        "heads": heads,
        random.choice(("value_heads", "query_heads")): heads * random.choice((1, 1, 2, 3)),
        "key_size": random.choice(WIDTHS),
        "value_size": random.choice(WIDTHS),
        "seed": random.getrandbits(32),
        "final_state_gradients": random.random() < 0.5,
        "data_variant": (random.choice(_VIEWS),),
    }
    if random.random() >= 0.25:
        del flags["data_variant"]
    lengths = [steps] * rows
    if random.random() < 0.6:
        lengths = [random.randint(0, steps) for _ in range(rows)]
        lengths[random.randrange(rows)] = steps
        flags["variable_time_steps"] = tuple(lengths)
        padded = {"data_variant": ("junk-padding",)}
        flags = merged(flags, random.choice((padded, {"packed": True})))
    if random.random() < 0.4 and sum(lengths) >= STEPS_WITHOUT_S0 * rows:
        flags["omit"] = ("s0",)
    return _case(context, name, flags)
