"""The cases of a function's suite. Each is named type/phase/scenario."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple, Protocol

from ...spec.errors import BadInput
from ...spec.function_case import (
    INCOMING,
    LAYOUTS,
    OWN_TYPES,
    PHASES,
    FunctionCase,
    settings,
)
from ..cases.selection import Filters
from ..running.runner import KernelRunner
from .sizing import NO_DTYPE, Argument, Signature, Sizes, Sizing, Survey

_EDGES = sorted([1, 2, 3, 8, 48, 1025, *(2**n + past for n in range(4, 9) for past in (-1, 0, 1))])
_COSTLY = 0.4  # of what a case may cost. Such a case is no pair's, and none of these edges'
_LESSER_EDGES = (127, 255, 256)
# Two sizes take the first values of each row that `args` accepts and that are cheap enough.
_PAIRS = (
    ((1, 1),),
    ((1, 65), (1, 17), (1, 64)),
    ((65, 1), (17, 1), (64, 1)),
    ((17, 17), (3, 3)),
    ((64, 64), (32, 32), (16, 16)),
    ((129, 129), (65, 65), (33, 33), (128, 128)),
)
_LEAST_AXES = {"pitched": 2, "transposed": 2, "permuted": 3}  # with fewer, it changes nothing
_OVERFLOWING = 128  # exp overflows float from 89
_MANY_CALLS = 16


class Source(Protocol):
    """The user's functions, in this process or in a worker."""

    def signature(self) -> Signature: ...
    def survey(self, sizes: Sizes, data_type: str | None, most_work: float) -> Survey: ...


class Plan(NamedTuple):
    cases: list[FunctionCase]
    left_out: list[str]


def plan_in(runner: KernelRunner, task: tuple[FunctionCase, Filters]) -> Iterator[Plan]:
    """Plans in the pool, so that the import serves the cases too."""
    yield plan(runner.open(task[0]), *task)


def plan(source: Source, common: FunctionCase, filters: Filters) -> Plan:
    """Returns every case, with the settings of `common`. The caller applies the filters."""
    signature = source.signature()
    if filters.data_type and not signature.data_types:
        raise BadInput(NO_DTYPE)
    for other in set(filters.phase) - set(PHASES):
        raise BadInput(f"a function has no --phase {other}; use {' or '.join(PHASES)}")
    types: Sequence[str | None] = signature.data_types or [None]
    chosen = [each for each in types if each in filters.data_type] or types
    sizing = Sizing(signature.sizes, lambda sizes, most: source.survey(sizes, types[0], most))
    phases = PHASES if sizing.sample.differentiable else ("fwd",)
    if not (phase := next((each for each in phases if each in (filters.phase or phases)), None)):
        raise BadInput("--phase all has no gradient to judge; let an argument require one")
    cases = list(_Scenarios(sizing, replace(common, data_type=chosen[0], phase=phase)).defaults())
    for data_type, phase in product(types, phases):
        scenarios = _Scenarios(sizing, replace(common, data_type=data_type, phase=phase))
        cases += scenarios.every([each for each in chosen if each != data_type])
    # The first has the user's own sizes, so it must run and reach a verdict.
    cases[0] = replace(cases[0], tentative=False)
    left_out = [f"other values of {', '.join(signature.fixed)}"] if signature.fixed else []
    return Plan(list({case.name: case for case in cases}.values()), left_out)


class _Scenarios:
    """Those of one type and phase, the most revealing first."""

    def __init__(self, sizing: Sizing, common: FunctionCase) -> None:
        self.sizing, self.common = sizing, common
        self.share = partial(sizing.share, gradients=common.phase != "fwd")
        self.arguments = sizing.sample.arguments

    def case(self, name: str, sizes: Sizes, own: Sizes | None = None, **more: Any) -> FunctionCase:
        """`own` holds the sizes that its name promises."""
        common, sizing = self.common, self.sizing
        usual = {**sizing.usual, **(own or {})}
        return replace(
            common,
            name=f"{common.data_type or OWN_TYPES}/{common.phase}/{name}",
            size=self._ordered(sizes),
            stand_in=(self._ordered(usual), sizing.most_work) if usual != sizes else None,
            generated="+" in name,
            tentative=True,
            **more,
        )

    def _ordered(self, sizes: Sizes) -> Any:
        return settings(dict(sorted(sizes.items(), key=lambda item: item[0] != self.sizing.steps)))

    def defaults(self) -> Iterator[FunctionCase]:
        """The sizes that the user chose run once, whatever they cost."""
        if self.sizing.share(defaults := self.sizing.defaults) > 1:
            yield self.case("defaults", defaults, defaults)

    def every(self, other_types: Sequence[str | None]) -> Iterator[FunctionCase]:
        sizing = self.sizing
        plain = sizing.defaults if sizing.share(sizing.defaults) <= 1 else sizing.long
        yield self.case("plain", plain, spare_seeds=2)
        for scenarios in (self._scales(), self._layouts(), self._edges(), self._pairs()):
            yield from scenarios
        yield from self._calls(other_types)

    def _edges(self) -> Iterator[FunctionCase]:
        sizing = self.sizing
        for name, default in sizing.defaults.items():
            start, values = sizing.short, list(_EDGES)
            for value in values:
                sizes = sizing.around(own := {name: value}, start)
                if not sizing.accepts(sizes):  # it may want multiples of something
                    values += [n * default for n in (1, 2, 3) if n * default not in values]
                elif self.share(sizes) > 1:
                    break
                elif self.share(sizes) > _COSTLY and value in _LESSER_EDGES:
                    continue
                else:
                    start = {other: min(size, sizing.short[other]) for other, size in sizes.items()}
                yield self.case(_label(own), sizes, own)

    def _pairs(self) -> Iterator[FunctionCase]:
        sizing = self.sizing

        def fits(own: Sizes) -> bool:
            return sizing.accepts(sizes := sizing.around(own)) and self.share(sizes) <= _COSTLY

        for names in combinations(sizing.defaults, 2):
            for row in _PAIRS:
                for own in (dict(zip(names, values, strict=True)) for values in row):
                    # Each alone comes first, so that `args` is never asked for far too much.
                    alone = (sizing.around({name: size}) for name, size in own.items())
                    if all(sizing.share(sizes) <= 1 for sizes in alone) and fits(own):
                        yield self.case(_label(own), sizing.around(own), own)
                        break

    def _one_step(self, name: str, **twist: Any) -> Iterator[FunctionCase]:
        """Decoding often has code of its own."""
        if steps := self.sizing.steps:
            sizes = self.sizing.around(own := {steps: 1})
            if self.sizing.accepts(sizes):
                yield self.case(f"{name}+{_label(own)}", sizes, own, **twist)

    def _scales(self) -> Iterator[FunctionCase]:
        """A decay that is a little too strong or weak shows only over a chunk's steps."""
        short, long = self.sizing.short, self.sizing.long
        for argument in (each for each in self.arguments if each.magnitude):
            assert argument.magnitude
            far = max(32, 2 ** round(math.log2(_OVERFLOWING / argument.magnitude)))
            ways = {"far-up": (far, short), "far-down": (2**-10, short)}
            for way, (factor, sizes) in (ways | {"up": (8, long), "down": (2**-4, long)}).items():
                name, scale = f"{_word(argument)}-{way}", settings({argument.name: factor})
                yield self.case(name, sizes, scale=scale)
                if way == "far-up":
                    yield from self._one_step(name, scale=scale)

    def _layouts(self) -> Iterator[FunctionCase]:
        short, long = self.sizing.short, self.sizing.long
        for layout in LAYOUTS:
            names = {_word(each): each.name for each in self.arguments if _can_have(each, layout)}
            if self.common.phase != "fwd":
                names[INCOMING] = INCOMING
            for word, name in names.items():
                yield self.case(f"{word}-{layout}", short, layout=settings({name: layout}))
            if names and layout in ("strided", "pitched", "permuted"):
                together = settings(dict.fromkeys(names.values(), layout))
                yield self.case(layout, long, layout=together)
                yield from self._one_step(layout, layout=together)

    def _calls(self, other_types: Sequence[str | None]) -> Iterator[FunctionCase]:
        """Finds caches and scratch memory that outlive a call."""
        sizing, common = self.sizing, self.common
        short, long, steps = sizing.short, sizing.long, sizing.steps
        # Where the seed changes nothing, a scale has to.
        scale = settings({a.name: 0.5 for a in self.arguments if a.magnitude and not a.random})

        def call(sizes: Sizes, number: int = 1, **more: Any) -> FunctionCase:
            other = FunctionCase(self._ordered(sizes), common.data_type, common.phase)
            seed = (common.seed + number) % 2**32
            return replace(other, seed=seed, scale=scale if number else (), **more)

        yield self.case("new-data", long, after=(call(long),))
        yield self.case("same-again", short, after=(call(short, 0),))
        yield self.case(
            "many-calls", short, after=tuple(call(short, n + 1) for n in range(_MANY_CALLS))
        )
        yield self.case("overlapping-calls", long, then=(call(long),))
        for name in (name for name, size in short.items() if size > 0):
            base = long if name == steps else short
            more = sizing.around({name: 2 * base[name]}, base)
            if sizing.accepts(more):
                yield self.case(f"after-more-{name}", base, after=(call(more),))
                if name == steps:
                    base, more = short, long
                yield self.case(f"after-fewer-{name}", more, after=(call(base),))
        if other_types:
            earlier = tuple(call(short, data_type=each) for each in other_types)
            yield self.case("after-other-types", short, after=earlier)
        if common.phase != "fwd":
            yield self.case("after-forward", short, after=(call(short, phase="fwd"),))


def _label(sizes: Sizes) -> str:
    return "+".join(f"{name}-{size}" for name, size in sizes.items())


def _word(argument: Argument) -> str:
    """Its name without brackets and quotes, which a glob or a shell would read."""
    return re.sub(r"\W+", ".", argument.name).strip(".")


def _can_have(argument: Argument, layout: str) -> bool:
    # Repeated, an integer may be one address twice; and shared memory cannot be updated.
    if layout == "broadcast" and (argument.magnitude is None or argument.updated):
        return False
    return argument.axes >= _LEAST_AXES.get(layout, 1)
