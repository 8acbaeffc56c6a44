"""How far a value that stays hidden may have drifted, over the steps so far.

A variance kept element by element cannot see errors cancel, nor line up with the directions that
the recurrence stretches. So seeded samples run through the very equations, each pushed at every
step by noise as large as that step's own budget. Their spread is the drift.
"""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .number import Array, Number

SAMPLES = 16
# Each step's noise is its σ with a new sign, plus this share of it with the same sign as before,
# since a chain can repeat one error.
_LASTING = 0.6
_SIGNS = 2**12
_SHORTEST_BLOCK, _BLOCKS_IN_THE_NEXT = 16, 4
_ELEMENTS_AT_ONCE = 2**16  # of samples: narrow states get their noise for many steps together

# From a step's place in its span, and the hidden values before it: those after it, and any others.
Advance = Callable[[int, Sequence[Array]], list[Array]]


@cache
def _signs(dtype: np.dtype[Any]) -> Array:
    """Drawing is slow, so every step takes a stretch of these. They come twice, to wrap round."""
    bits = np.random.RandomState(0).randint(0, 2, (SAMPLES, _SIGNS), dtype=np.int8)
    return np.tile(2 * bits - 1, 2).astype(dtype)


class Noise:
    """The signs that push the samples of one hidden value. They are seeded, so budgets repeat."""

    def __init__(self, stream: int, first: Number) -> None:
        """`first` is the value after one step. Units that are alike there go on to err alike."""
        signs, digits = _signs(first.budget.dtype), first.value.astype(np.float32).view(np.uint32)
        kinds = (digits * np.uint32(2654435761)) // np.uint32(2**32 // _SIGNS)  # Knuth's hash
        self.lasting = _LASTING * signs.take(kinds, axis=1)
        self.fresh = signs if digits.size <= _SIGNS else np.tile(signs, 1 + digits.size // _SIGNS)
        self.stream = stream

    def at(self, steps: Sequence[int]) -> Array:
        """For each step and sample, the multiple of σ."""
        lasting = self.lasting.reshape(SAMPLES, -1)
        found = np.empty((len(steps), *lasting.shape), lasting.dtype)
        for step, signs in zip(steps, found, strict=True):
            start = hash((step, self.stream)) % _SIGNS
            np.add(self.fresh[:, start : start + lasting.shape[1]], lasting, out=signs)
        return found.reshape(-1, *self.lasting.shape)


def sigmas(local: Number) -> Array:
    """Each σ, with NaN for an unjudged one: unlike infinity, NaN survives a bounded function."""
    return np.asarray(np.sqrt(local.budget) + 0 * local.budget)


class Hidden(NamedTuple):
    """One hidden value at each step of a span."""

    noise: Noise
    value: Array
    sigmas: Array  # of what that step adds
    variance: Array  # to which `follow` adds the drift


def follow(
    advance: Advance,
    start: int,
    order: range,
    samples: list[Array],
    hidden: Sequence[Hidden],
    sums: Collection["BlockSums"],
) -> list[Array]:
    """Takes the samples through the span that begins at `start`. The other results go to `sums`."""
    count = max(1, _ELEMENTS_AT_ONCE // max(each.noise.lasting.size for each in hidden))
    for places in (order[at : at + count] for at in range(0, len(order), count)):
        pushes = [each.noise.at([start + at for at in places]) for each in hidden]
        for push, each in zip(pushes, hidden, strict=True):
            push *= each.sigmas[places, None]
        errors = list(map(np.empty_like, pushes))
        for turn, at in enumerate(places):
            results, samples = iter(advance(at, samples)), [push[turn] for push in pushes]
            for each, sample, error, moved in zip(hidden, samples, errors, results, strict=False):
                np.subtract(moved, each.value[at], out=error[turn])
                sample += moved
            for total, term in zip(sums, results, strict=True):
                total.add(start + at, term)
        for each, error in zip(hidden, errors, strict=True):
            each.variance[places] += _mean_square(error.swapaxes(0, 1))
    return samples


def _mean_square(samples: Array) -> Array:
    return np.asarray(np.einsum("k...,k...->...", samples, samples) / SAMPLES)


def block_lengths(steps: int) -> list[int]:
    """The numbers of steps for which an error might last: 16, 64, 256 and so on."""
    lengths = [_SHORTEST_BLOCK]
    while lengths[-1] < steps:
        lengths.append(lengths[-1] * _BLOCKS_IN_THE_NEXT)
    return lengths


class BlockSums:
    """How far a gradient's sum over each block of steps has drifted: it shows how long errors last.

    The steps come last first.
    """

    def __init__(self, steps: int) -> None:
        self.lengths = block_lengths(steps)
        self.totals: list[Any] = [0.0] * len(self.lengths)  # of each length's unfinished block
        self.variances: list[list[Array]] = [[]] * len(self.lengths)  # for each length and block

    def copy(self) -> "BlockSums":
        other = copy(self)
        other.totals, other.variances = self.totals[:], self.variances[:]
        return other

    def add(self, step: int, samples: Array) -> None:
        for at, length in enumerate(self.lengths):
            self.totals[at] = self.totals[at] + samples
            if step % length:
                return
            samples, self.totals[at] = self.totals[at], 0.0
            self.variances[at] = [_mean_square(samples - samples.mean(axis=0)), *self.variances[at]]
