"""How far a value that stays hidden may have drifted, over the steps so far.

A variance kept element by element cannot see errors cancel, nor line up with the directions that
the recurrence stretches. So seeded samples run through the very equations, each pushed at every
step by noise as large as that step's own budget. Their spread is the drift.
"""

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
        self.stream, self.size = stream, digits.size

    def at(self, step: int) -> Array:
        start = hash((step, self.stream)) % _SIGNS
        fresh = self.fresh[:, start : start + self.size]
        return np.asarray(fresh.reshape(self.lasting.shape) + self.lasting)


def sigmas(local: Number) -> Array:
    """Each σ, with NaN for an unjudged one: unlike infinity, NaN survives a bounded function."""
    return np.asarray(np.sqrt(local.budget) + 0 * local.budget)


def spread(samples: Array, value: Array) -> Array:
    errors = samples - value
    return np.asarray(np.einsum("k...,k...->...", errors, errors) / len(samples))


def block_lengths(steps: int) -> list[int]:
    """The numbers of steps for which an error might last: 16, 64, 256 and so on."""
    lengths = [_SHORTEST_BLOCK]
    while lengths[-1] < steps:
        lengths.append(lengths[-1] * _BLOCKS_IN_THE_NEXT)
    return lengths


class BlockSums(NamedTuple):
    """How far a gradient's sum over each block of steps has drifted: it shows how long errors last.

    The steps come last first.
    """

    lengths: list[int]
    total: Array  # of each sample
    marks: list[Array]  # for each length: the total when its last block ended
    variances: list[list[Array]]  # for each length and block

    @classmethod
    def over(cls, steps: int) -> "BlockSums":
        lengths, zero = block_lengths(steps), np.zeros((), np.float32)
        return cls(lengths, zero, [zero] * len(lengths), [[]] * len(lengths))

    def after(self, step: int, samples: Array) -> "BlockSums":
        total, marks, variances = self.total + samples, self.marks[:], self.variances[:]
        for at, length in enumerate(self.lengths):
            if step % length == 0:
                variances[at] = [np.var(total - marks[at], axis=0), *variances[at]]
                marks[at] = total
        return BlockSums(self.lengths, total, marks, variances)
