"""Mistakes at the seams between chunks of time: a state lost or narrowed, or its gradient cut."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ...data.datasets import to_data_type
from ...spec.findings import Finding, Kind
from ...spec.layer import cell_of
from ...spec.tensors import Array, Role
from ..hypothesis import Clue, Fate, Guess, Hypothesis, Seams, alone_and_together, periods

# bfloat16 first, since half can hold most of its values too.
NARROWER: dict[str, tuple[Fate, ...]] = {
    "float": ("bfloat16", "half"),
    "half": ("bfloat16",),
    "bfloat16": (),
}
_CLEAR_SHARE = 2  # a smaller failure could hide in the doubt about which way a state is rounded
_GROSS_ERROR = 0.05  # no rounding does that
_LEAP = 1000  # between the errors of two steps in a row
_MOST_BLIND_STEPS = 64  # beyond this, only the commonest forms are tried where no site shows

Rhythm = Callable[[Hypothesis], Array]  # marks the steps that a seam follows: (S, B, directions)

# What the forward and the reverse direction count their steps from, the commonest first.
_CLOCKS = (
    ("start", "start"),
    ("start", "end"),
    ("start", "length"),
    ("start", "second"),
    ("second", "second"),
    ("second", "start"),
    ("end", "start"),
    ("length", "start"),
)
_COMMON_CLOCKS = _CLOCKS[:3]


class _Site(NamedTuple):
    """The first wrong step of a row, in the order of computation."""

    row: int
    direction: int
    steps: Array  # of the row up to that one, in the same order


def seam_guesses(clue: Clue) -> Iterator[Guess]:
    hypothesis, tensor = clue.hypothesis, clue.tensor
    if not _steps_may_be_wrong(clue):
        return
    groups = alone_and_together(hypothesis.layer.states)
    if not _site(clue) and hypothesis.layer.sequence_size > _MOST_BLIND_STEPS:
        groups = groups[-1:]
    rhythms = {shown: list(_rhythms(clue, shown)) for shown in (False, True)}
    for states in groups:
        fates: list[tuple[Kind, Fate, bool]] = [("gradient-cut", "no-gradient", False)]
        if not tensor.backward:
            fates = [("state-lost", "zero", False)]
            if any(f"{state}0" in hypothesis.inputs for state in states):
                fates.append(("state-restarts", "initial", False))
            periodic = (each for each in _narrowings(clue, states) if not _always(clue, each[0]))
            fates += [("state-narrowed", *each) for each in periodic]
        for kind, fate, shown in fates:
            for size, rhythm in rhythms[shown]:
                mistake = Finding(kind, " ".join(states), tensors=states, type=fate, sizes=[size])
                yield Guess(mistake, partial(_seamed, rhythm, states, fate, shown))


def narrow_state_guesses(clue: Clue) -> Iterator[Guess]:
    """A seam after every step."""
    if clue.tensor.backward or not _steps_may_be_wrong(clue):
        return
    always = partial(_marks, 1, _CLOCKS[0], 0)
    for states in alone_and_together(clue.hypothesis.layer.states):
        for fate, shown in _narrowings(clue, states):
            mistake = Finding("state-narrow", " ".join(states), tensors=states, type=fate)
            yield Guess(mistake, partial(_seamed, always, states, fate, shown))


def _steps_may_be_wrong(clue: Clue) -> bool:
    """Not if a tensor that shows every step has passed."""
    cell, tensor = cell_of(clue.hypothesis.layer), clue.tensor
    witness = Role.SEQUENCE.stem(cell.sequences[0], True) if tensor.backward else cell.output.stem
    return tensor.per_step or witness not in clue.hypothesis.outputs


def _narrowings(clue: Clue, states: tuple[str, ...]) -> Iterator[tuple[Fate, bool]]:
    """Each narrower type, and whether the kernel returns the states after narrowing them."""
    if clue.share.max() > _CLEAR_SHARE and clue.error < _GROSS_ERROR:
        returned = (
            any(name in clue.hypothesis.outputs for name in states) or not clue.tensor.per_step
        )
        yield from product(NARROWER[clue.hypothesis.layer.data_type], (False, True)[: 1 + returned])


def _always(clue: Clue, data_type: str) -> bool:
    """Whether the tensor shows that every step is narrow, though some may stay within budget."""
    actual = clue.hypothesis.outputs[clue.tensor.name]
    return clue.tensor.per_step and np.array_equal(actual, to_data_type(actual, data_type))


def _site(clue: Clue) -> _Site | None:
    """There is none where the tensor mixes the directions, or hides the steps, or where the
    first seam may lie in the padding."""
    layer, tensor = clue.hypothesis.layer, clue.tensor
    if not tensor.per_step or (layer.bidirectional and (tensor.backward or tensor.level)):
        return None
    sites = []
    sides = clue.wrong.reshape(*clue.wrong.shape[:2], layer.directions, -1).max(axis=-1)
    for row, direction in np.argwhere(sides.any(axis=0)).tolist():
        steps = np.arange(clue.hypothesis.lengths[row])
        steps = steps[::-1] if (layer.reverse or direction > 0) != tensor.backward else steps
        for turn in np.flatnonzero(sides[steps, row, direction])[:1]:
            sites.append(_Site(row, direction, steps[: turn + 1]))
    at_once = [site for site in sites if len(site.steps) == 1 and not tensor.backward]
    if at_once and all(_after_padding(clue.hypothesis, site) for site in at_once):
        return None
    return min(sites, key=lambda site: len(site.steps), default=_Site(0, 0, np.arange(0)))


def _after_padding(hypothesis: Hypothesis, site: _Site) -> bool:
    turned = hypothesis.layer.reverse or site.direction > 0
    return turned and bool(hypothesis.lengths[site.row] < hypothesis.layer.sequence_size)


def steps_before_failure(clue: Clue) -> int | None:
    """How many steps every row gets right, where that can be told."""
    site = _site(clue)
    return max(len(site.steps) - 1, 0) if site else None


def _rhythms(clue: Clue, shown: bool) -> Iterator[tuple[int, Rhythm]]:
    """Each period, and way of counting it, whose first seam lies where the failure begins."""
    hypothesis, site, seen = clue.hypothesis, _site(clue), set()
    steps = hypothesis.layer.sequence_size
    sizes, all_clocks = periods(steps), _CLOCKS if site else _COMMON_CLOCKS
    if site:
        # The steps that a seam may follow: only the last of them has one.
        leading = site.steps[1:] if clue.tensor.backward else site.steps[: None if shown else -1]
        if not len(leading):
            return
    for clocks in all_clocks:
        if site:
            count = _counts(clocks, hypothesis)[leading, site.row, site.direction]
            any_size = range(len(count), abs(count[-1]) + 1) if count[-1] else periods(steps)
            sizes = [n for n in any_size if n > 1 and not count[-1] % n and (count[:-1] % n).all()]
            if clue.tensor.backward and steps > _MOST_BLIND_STEPS:
                sizes = [size for size in sizes if _errors_keep_time(clue, site, clocks, size)]
        for size, reach in product(sizes, (0,) if clue.tensor.backward else (0, 1, steps)):
            rhythm = partial(_marks, size, clocks, reach)
            if (marks := (size, rhythm(hypothesis).tobytes())) not in seen:
                seen.add(marks)
                yield size, rhythm


def _errors_keep_time(clue: Clue, site: _Site, clocks: tuple[str, str], size: int) -> bool:
    """Whether the row's gradient is wrong after most seams, and its error leaps nowhere else."""
    order = np.arange(clue.hypothesis.lengths[site.row])[
        :: 1 if clue.hypothesis.layer.reverse else -1
    ]
    shares = clue.share[order, site.row].reshape(len(order), -1).max(axis=1)
    seams = _counts(clocks, clue.hypothesis)[order[1:], site.row, site.direction] % size == 0
    leaps = shares[1:] > _LEAP * np.maximum(shares[:-1], 1)
    return bool(seams[leaps].all() and np.mean(shares[1:][seams] > 1) > 0.5)


def _marks(size: int, clocks: tuple[str, str], reach: int, hypothesis: Hypothesis) -> Array:
    """A reversed row also meets the seams within `reach` steps of padding, before it starts."""
    layer, marked = hypothesis.layer, _counts(clocks, hypothesis) % size == 0
    past = (np.arange(layer.sequence_size)[:, None] - hypothesis.lengths)[..., None]
    turned = np.arange(layer.directions) + layer.reverse > 0
    met = (marked & (past >= 0) & (past < reach)).any(axis=0) & turned
    return np.asarray(np.where(past < 0, marked, met & (past == 0)))


def _counts(clocks: tuple[str, str], hypothesis: Hypothesis) -> Array:
    """What each direction's clock reads as it leaves a step: (S, B, directions)."""
    layer = hypothesis.layer
    origins: dict[str, Array | int] = {
        "start": 0,
        "second": 1,
        "end": layer.sequence_size,
        "length": hypothesis.lengths,
    }
    time = np.arange(layer.sequence_size)[:, None] + np.zeros(layer.batch_size, int)
    both = [time + 1 - origins[clocks[0]], time - origins[clocks[1]]]
    return np.stack(both if layer.bidirectional else [both[layer.reverse]], axis=-1)


def _seamed(
    rhythm: Rhythm, states: tuple[str, ...], fate: Fate, shown: bool, hypothesis: Hypothesis
) -> Hypothesis:
    return hypothesis._replace(seams=Seams(rhythm(hypothesis), states, fate, shown))
