"""Stands in for a kernel's roundings, in several samples at once.

Each value moves by a whole roundoff. The direction is that of a real rounding on a stretched
grid, so equal values err alike, as they do in a kernel on constant data or repeated keys.
Independent noise would cancel there, where real errors add up.
"""

import math
from collections.abc import Iterator
from itertools import cycle

import numpy as np

from ..budget.number import Array
from ..budget.precision import LIMITS, Precision

_SITES = 61  # more than the roundings in a chunk's forward and backward passes
_STAGNATION = 1 / 2  # of a roundoff, lost the same way at each addition of like terms
_LEANING = 1 / 8  # of a roundoff, by which every decay may err the same way
_FLOAT = LIMITS["float"]


class Noise:
    """Adds rounding errors to arrays. Its results have a new first axis, for the samples."""

    def __init__(
        self, precision: Precision, samples: int, seed: int, state_shape: tuple[int, ...]
    ) -> None:
        self.precision, self.type = precision, precision.sample_type
        self.samples, self.random = samples, np.random.default_rng(seed)
        self.stretches = self.random.uniform(0.5, 1, (_SITES, samples, 1, 1, 1, 1, 1))
        self.stretches = self.stretches.astype(self.type)
        (keys, values), steps = state_shape[-2:], precision.chunk_size
        self.state_signs = self._signs(keys, values)
        # One roundoff covers a value's own rounding, a sum's in the partials' type, and those of a
        # step loop, which rounds the state at every step of the chunk.
        self.roundoff = math.hypot(
            precision.data.roundoff,
            precision.operand_roundoff,
            precision.partials.roundoff * max(keys, values, steps) * _STAGNATION / 2,
            precision.state.roundoff * math.sqrt(steps) * 3 / 4,
        )
        self.restart()

    def restart(self) -> None:
        """Each place in a chunk's equations has the same grid in every chunk."""
        self._grids: Iterator[Array] = cycle(self.stretches)

    def __call__(self, value: Array) -> Array:
        """The value as stored in the data type, with NaN where it could overflow."""
        limits, size = self.precision.data, value * self.roundoff
        if limits.tiny > _FLOAT.tiny:
            size += np.clip(value, -limits.tiny, limits.tiny)
        moved = self._signed(size, value, limits.roundoff)
        moved += value
        return _within(moved, limits.largest)

    def state(self, state: Array, steps: Array, alike: Array) -> Array:
        """The state with √n roundings in its own type for n `steps`, which differ by row.

        Like additions stagnate, which adds up to n/2 more. `alike`, from 0 to 1, says how far the
        steps' additions to an element share a sign.
        """
        limits = self.precision.state
        size = state * limits.roundoff + np.clip(state, -limits.tiny, limits.tiny)
        fresh = self._signed(size * np.sqrt(steps), state, limits.roundoff)
        lasting = size * (_STAGNATION * steps * alike * self.state_signs)
        return _within(state + fresh + lasting, limits.largest)

    def decays(self, g: Array, summed: Array) -> Array:
        """Each step's error in the logarithm of the decay, in float64.

        The factor has the state's type. A chunk sums the logarithms in float, and `summed` is the
        most that such a sum can have reached, wherever the chunk starts.
        """
        roundoff = self.precision.state.roundoff
        size = (roundoff / 2 + 2 * _FLOAT.roundoff * summed).astype(self.type)
        fresh = self._signed(size, g.astype(self.type), LIMITS["half"].roundoff)
        return np.asarray(np.float64(fresh) + _LEANING * roundoff * self._signs(1, 1))

    def _signs(self, rows: int, columns: int) -> Array:
        bits = self.random.integers(0, 2, (self.samples, 1, 1, 1, rows, columns), np.int8)
        return np.asarray(2 * bits - 1, self.type)

    def _signed(self, size: Array, value: Array, roundoff: float) -> Array:
        """The first digit that a rounding of the value would drop says which way it goes."""
        info, word = np.finfo(self.type), f"u{np.dtype(self.type).itemsize}"
        bits = (value * next(self._grids)).view(word)
        bits >>= max(0, info.nmant + round(math.log2(roundoff)))
        bits <<= info.bits - 1
        bits ^= size.view(word)
        return np.asarray(bits.view(self.type))


def _within(value: Array, largest: float) -> Array:
    if -largest <= value.min() and value.max() <= largest:
        return value
    return np.where(np.abs(value) <= largest, value, np.nan)
