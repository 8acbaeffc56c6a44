"""Linear attention's hand-written cases.

A real kernel has one form, few types and often no backward pass, so every form has them all, in
every type, with and without one.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from ...spec.case import VARIANTS, Case
from ...spec.layer import DATA_TYPES, PHASES, Layer
from .requested_options import opted
from .scenarios import Flags, Kind, build, merged, with_earlier_calls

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
    "plain": {},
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


def _chunked(chunk: int) -> Iterator[tuple[str, Flags]]:
    def one_row(steps: int, *variants: str) -> Flags:
        return {"sequence_size": steps, "batch_size": 1, "data_variant": variants}

    def packed(*lengths: int) -> Flags:
        sizes = {"sequence_size": max(lengths), "batch_size": len(lengths)}
        return sizes | {"packed": True, "variable_time_steps": lengths} | _FINAL

    for steps in filter(None, (chunk - 1, chunk, chunk + 1)):
        yield f"steps-{steps}", one_row(steps) | _FINAL
    suffix = f"+chunk-{chunk}" * (chunk != _USUAL_CHUNK)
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


def for_its_state(case: Case) -> Case:
    """The cases were made decisive for a state in float. A narrow one loses digits at each step."""
    layer = case.layer
    if layer.state_type == "float" or layer.sequence_size <= _BASE["sequence_size"]:
        return case
    return replace(case, tentative=True, spare_seeds=0)


def _case(
    context: tuple[str, ...], name: str, kind: Kind, flags: Flags, common: Mapping[str, Any]
) -> Case:
    _, data_type, phase = context
    flags = merged(_BASE, flags, {"data_type": data_type, "phase": phase})
    if phase == "fwd":
        flags.pop("final_state_gradients", None)
    case = build("/".join((*context, name)), kind, flags, common)
    variants = tuple(each for each in case.data_variant if not VARIANTS[each](case.layer))
    return for_its_state(replace(case, data_variant=variants))


def attention_cases(kinds: Mapping[str, Kind], common: Mapping[str, Any]) -> Iterator[Case]:
    declared = common.get("chunk_size", _USUAL_CHUNK)
    scenarios = _SHORT | dict(_chunked(_USUAL_CHUNK)) | dict(_chunked(declared))
    for context in product(kinds, DATA_TYPES, ("fwd", "all", "bwd", "wu")):
        kind = kinds[context[0]]
        plain = _case(context, "plain", kind, {}, common)
        if plain.layer.phase in ("bwd", "wu"):  # they ask for the same results as `all`
            yield plain
            continue
        for name, flags in scenarios.items():
            lacks = VARIANTS.get(name.partition("+")[0])  # if it is named after its data
            if not (lacks and lacks(plain.layer)):
                yield _case(context, name, kind, flags, common)
        for name, flags in _AFTER_EARLIER_CALLS.items():
            yield dict(with_earlier_calls(_case(context, name, kind, flags, common)))[name]


def attention_option_cases(
    kinds: Mapping[str, Kind], options: Collection[str], common: Mapping[str, Any]
) -> Iterator[Case]:
    for context in product(kinds, DATA_TYPES, (PHASES[0], PHASES[-1])):
        kind = kinds[context[0]]
        for option in opted(kind[0].name, options):
            for (label, value), (name, flags) in product(
                option.tried.items(), _WITH_AN_OPTION.items()
            ):
                yield _case(context, label + name, kind, flags | {option.field: value}, common)
