"""Chooses sizes that `args` accepts, and at which the reference is cheap to follow.

Nothing is known of what a size means, so each choice is tried on the reference. Its cost is
counted and not timed, so that every shard and every computer arrives at the same cases.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...spec.errors import BadInput

Sizes = Mapping[str, int]

ELEMENTS_PER_OPERATOR = 2000  # following so many takes as long as following one more operator
_ROUND = (8, 16, 32, 64, 128)
_SHORT, _LONG = 5, 70  # steps: the second lies past the usual chunk, and is no multiple of it
_SLIGHT, _AFFORDABLE, _EVER = 150, 4000, 50_000  # work
_SHORT_RUNS = 55  # a case may cost so many, which lets even a costly loop reach 257 steps
_MOST_LANES = 800
# A count's largest default, and how the elements grow as it doubles. A width comes near 2 as well.
_COUNTS = (7, 1.9), (32, 2)
NO_DTYPE = "--data-type needs a parameter `dtype` in args; add one, or drop the flag"


class Signature(NamedTuple):
    """The parameters of `args`."""

    sizes: Sizes  # with their defaults
    data_types: Sequence[str]  # the default first; none if it has no `dtype`
    default_type: str | None  # None if it is none of those
    fixed: Sequence[str]  # the others, which keep their defaults


class Argument(NamedTuple):
    """A tensor among the arguments."""

    name: str
    axes: int
    magnitude: float | None  # its RMS; None if it holds no floats
    updated: bool  # in place, by the reference
    random: bool  # another seed gives it other values


class Survey(NamedTuple):
    """One forward run of the reference, which ends early once it has done enough work."""

    operators: int = 0
    elements: int = 0
    problem: str = ""  # why it could not run
    arguments: Sequence[Argument] = ()
    differentiable: bool = False

    @property
    def work(self) -> float:
        return self.operators + self.elements / ELEMENTS_PER_OPERATOR


class Sizing:
    """`steps` names the size over which the reference loops, or else the largest. `short` and
    `long` have few and many of those, and keep the other defaults as far as that is cheap."""

    def __init__(self, defaults: Sizes, survey: Callable[[Sizes, float], Survey]) -> None:
        self.defaults, self._survey = defaults, survey
        self._surveys: dict[tuple[int, ...], Survey] = {}
        self.most_work: float = _EVER
        self.steps, self._counts = self._classify()
        short = self._with_steps(defaults, (_SHORT, *_ROUND))
        for name in (name for name, size in short.items() if size == 1):  # it would hide a stride
            short = self._first_valid([{**short, name: 2}]) or short
        self.short = self._narrowed(short, [self.steps])
        self.sample = survey(self.short, math.inf)
        if self.sample.problem:
            raise BadInput(self.sample.problem)
        self.allowance = max(_AFFORDABLE, _SHORT_RUNS * self.sample.work)
        self.most_work = 4 * self.allowance
        self._most_lanes = max(_MOST_LANES, 4 * self._lanes(self.short))
        own = defaults.get(self.steps, 0)
        lengths = (own if 64 < own <= 2 * _LONG else _LONG, 80, 96, 128, 64, own)
        long = self._narrowed(self._with_steps(self.short, lengths), [self.steps])
        self.long = long if self.share(long) <= 1 else self.short
        # What a kernel is likeliest to take, if it declines the others.
        self.usual = self._with_steps(defaults, [128] if own > 2 * _LONG else [])

    def survey(self, sizes: Sizes) -> Survey:
        if (key := tuple(sizes.values())) not in self._surveys:
            self._surveys[key] = self._survey(sizes, self.most_work)
        return self._surveys[key]

    def accepts(self, sizes: Sizes) -> bool:
        return not self.survey(sizes).problem

    def share(self, sizes: Sizes, gradients: bool = True) -> float:
        """The share that these sizes take of what one case may cost."""
        work, lanes = self.survey(sizes).work, self._lanes(sizes) / self._most_lanes
        if gradients:
            return max(work / self.allowance, lanes)
        return max(work / self.most_work, lanes / 2)

    def _lanes(self, sizes: Sizes) -> int:
        """The independent recurrences, such as rows times heads. A kernel pads each to whole chunks
        and tiles, so it pays dearly for many, however little the reference does in each."""
        return math.prod(sizes[name] for name in self._counts)

    def around(self, own: Sizes, start: Sizes | None = None) -> Sizes:
        """Returns all the sizes for a case that is about some. Others may have to go with them,
        as the heads that are shared go with those that share them."""
        if self.steps in own and len(own) > 1:  # few steps show most of what has to give way
            start = self.around({name: size for name, size in own.items() if name != self.steps})
        first = {**(start or self.short), **own}
        others = [name for name in first if name not in own]
        matched = ({**first, name: size} for size in (*own.values(), 1) for name in others)
        valid = self._first_valid([first, *matched, {**self.defaults, **own}])
        return self._narrowed(valid, own) if valid else first

    def _first_valid(self, candidates: Iterable[Sizes]) -> Sizes | None:
        return next(filter(self.accepts, candidates), None)

    def _with_steps(self, sizes: Sizes, lengths: Iterable[int]) -> Sizes:
        candidates = ({**sizes, self.steps: length} for length in lengths if self.steps)
        return self._first_valid(candidates) or sizes

    def _classify(self) -> tuple[str, list[str]]:
        """Returns the size that counts steps, and those that count lanes."""
        names = [name for name, size in self.defaults.items() if size > 0]
        names.sort(key=lambda name: -self.defaults[name])
        small = self.defaults
        for name in names:
            smaller = ({**small, name: size} for size in _ROUND if size < small[name])
            small = self._first_valid(smaller) or small
        base = self.survey(small)
        doubled = {name: self.survey({**small, name: 2 * small[name]}) for name in names}
        added = {name: max(0, each.operators - base.operators) for name, each in doubled.items()}
        steps = next((name for name in names if 2 * added[name] >= max(added.values())), "")
        growth = {name: each.elements / max(base.elements, 1) for name, each in doubled.items()}
        counts = (
            n
            for n in names
            for most, least in _COUNTS
            if self.defaults[n] <= most and growth[n] >= least
        )
        return steps, [name for name in dict.fromkeys(counts) if name != steps]

    def _narrowed(self, sizes: Sizes, kept: Iterable[str]) -> Sizes:
        """Halves the largest other size, for as long as the elements are most of the work, or the
        lanes are many."""
        free = [name for name in sizes if name not in kept]
        while free := [name for name in free if sizes[name] > 3]:
            survey = self.survey(sizes)
            wide = survey.work > max(2 * survey.operators, _SLIGHT)
            many = self._counts if self._lanes(sizes) > _MOST_LANES // 4 else ()
            if not (excessive := [name for name in free if wide or name in many]):
                break
            name = max(excessive, key=sizes.__getitem__)
            if self.accepts(halved := {**sizes, name: sizes[name] // 2}):
                sizes = halved
            else:
                free.remove(name)
        return sizes
