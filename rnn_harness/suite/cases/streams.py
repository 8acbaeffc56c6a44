"""A stream's suite: the forward cases that it can have, and the ways to cut and interleave it.

Each way is a scenario, and also a value of the generated cases. Those find their way round what a
library refuses, such as several rows or an initial state.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from random import Random
from typing import TYPE_CHECKING

from ...spec.case import Case
from ...spec.cells.declaration import CellSpec
from ...spec.layer import Layer, cell_of
from ...spec.options import FORWARD_ONLY, options_of
from ...spec.streams import FIXED, OTHER_STREAMS, cuts_for, default_cuts, obstacle
from .building import Flags, initial_states
from .covering import Meeting
from .factors import PLAIN, Factor, Group, Plan, Value

if TYPE_CHECKING:
    from .generated import Space


def _cut(steps: int, *cuts: int) -> Flags:
    return {"sequence_size": steps, "cuts": cuts}


_SHORT = {
    "single-steps": _cut(6, 1),
    "uneven-blocks": _cut(22, 3, 1, 7, 2, 4, 5),
    "empty-block": _cut(5, 0, 2, 0, 3, 0),
    "long-then-steps": _cut(45, 40, 1),
}
_LONG = {
    "long-block": _cut(1030, 3, 1025, 2),  # past an inner buffer
    "hundreds-of-calls": _cut(520, 1),  # past a counter's end
}
_OTHER: dict[str, Flags] = {
    f"{name}{suffix}": {"other_stream": other, **weights}
    for name, other in zip(
        ("after-another-stream", "interleaved-with-older", "interleaved-with-newer"),
        OTHER_STREAMS[1:],
        strict=True,
    )
    for suffix, weights in (("", {}), ("-same-weights", {"same_weights": True}))
}
_GRADIENTS = {each.field for each in options_of(Layer) if each.idle is FORWARD_ONLY}


def _other_streams(cell: CellSpec) -> dict[str, Flags]:
    return {k: v for k, v in _OTHER.items() if cell.parameters or "same_weights" not in v}


def stream_cases(cases: Iterable[Case]) -> Iterator[Case]:
    """Keeps the cases that a stream can have, with cuts. Its own scenarios follow each `plain`."""
    for case in cases:
        layer = case.layer
        if layer.sequence_size > 1 and not any(obstacle(c.layer) for c in (case, *case.after)):
            cuts = layer.cuts or default_cuts(layer.sequence_size)
            yield (case := replace(case, layer=replace(layer, cuts=cuts)))
            if case.name.endswith("/plain"):
                yield from _scenarios(case)


def _scenarios(plain: Case) -> Iterator[Case]:
    cell, stem = cell_of(plain.layer), plain.name.removesuffix("plain")
    bare = {"batch_size": 1, "omit": initial_states(cell)}  # all that a library for audio may take
    forms: dict[str, Flags] = {"": {}, "+one-row+no-states": bare}
    ways = _SHORT | _LONG | _other_streams(cell)
    for (name, flags), (suffix, form) in product(ways.items(), forms.items()):
        layer = replace(plain.layer, **flags, **form)
        # A user's cell, or a narrow state, may lose too many digits at these sizes.
        tentative = plain.tentative or bool(cell.outline) or layer.state_type != "float"
        yield replace(plain, layer=layer, name=stem + name + suffix, tentative=tentative)


def randomly_cut(case: Case, random: Random) -> Case:
    """A random case as a stream can have it, with random cuts."""
    steps = case.layer.sequence_size + 1
    sizes = [random.choice((0, 1, 1, 2, 3, steps // 2)) for _ in range(random.randint(0, 6))]
    cuts = cuts_for((random.randint(1, steps - 1), *sizes), steps)
    flags = FIXED | _cut(steps, *cuts) | random.choice([{}] * 6 + list(_OTHER.values()))
    if not cell_of(case.layer).parameters:
        flags["same_weights"] = False
    layer = replace(case.layer, **flags, final_state_gradients=False)
    variants = tuple(name for name in case.data_variant if name != "junk-padding")
    return replace(case, layer=layer, data_variant=variants, tentative=True)


def stream_factors(factors: list[Factor], cell: CellSpec) -> list[Factor]:
    """The cuts take the place of the numbers of steps, and the other stream is a new factor."""

    def possible(value: Value) -> bool:
        fixed = all(value.flags[field] == FIXED[field] for field in FIXED.keys() & value.flags)
        return fixed and _GRADIENTS.isdisjoint(value.flags)

    def values(table: dict[str, Flags]) -> tuple[Value, ...]:
        return PLAIN, *(Value(label, flags) for label, flags in table.items())

    own = [
        factor._replace(values=values(_SHORT | _LONG))
        if factor.name == "sequence-size"
        else factor._replace(values=tuple(filter(possible, factor.values)))
        for factor in factors
    ]
    own.append(Factor("other-stream", Group.OPTION, values(_other_streams(cell))))
    return [factor for factor in own if factor.values != (PLAIN,)]


def _stateless(cell: CellSpec) -> list[str]:
    return [f"no-{name}" for name in initial_states(cell)]


def _pairs(space: "Space") -> list[Meeting]:
    """The long cases meet only the forms and the types."""
    quick = space.values.keys() - space.slow
    return [(quick, quick)]


def _triples(space: "Space") -> list[Meeting]:
    kinds, types, *_ = space.numbered
    others = space.numbers(*_OTHER)
    stateless = space.numbers(*_stateless(space.cell))
    return [
        (space.numbers(*_SHORT, *_LONG) + others, kinds, types),
        (others, stateless, kinds + types),  # a state that is given would replace a stale one
    ]


def stream_plan(plan: Plan, cell: CellSpec) -> Plan:
    """The family's plan. What it says of its longest sequence holds for the long cuts."""

    def relabelled(lines: Iterable[str]) -> list[str]:
        return [line.replace("steps-1025", "|".join(_LONG)) for line in lines]

    return plan._replace(
        small=plan.small | {"cuts": lambda cell, steps, rows: default_cuts(steps)},
        slow=tuple(_LONG),
        round_sizes=(("rows-1", *_stateless(cell)), *plan.round_sizes),
        pairs=_pairs,
        triples=_triples,
        extra=(),
        costly=relabelled(plan.costly),
        hard=relabelled(plan.hard),
        undecidable={words: relabelled(lines) for words, lines in plan.undecidable.items()},
    )
