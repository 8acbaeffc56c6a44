"""Stands in for a kernel's roundings, in several samples at once.

Each value moves by a whole roundoff. The direction is that of a real rounding on a stretched
grid, so equal values err alike, as they do in a kernel on constant data or repeated keys.
Independent noise would cancel there, where real errors add up.
"""

import math
from typing import Any

import numpy as np

from ..budget.number import Array
from ..budget.precision import LIMITS, Limits, Precision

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
        self._data = _Format(precision.data, self.type)
        self._state = _Format(precision.state, self.type)
        self._roundoff = np.array(self.roundoff, self.type)
        self.site = 0  # counts a chunk's roundings, since each has the same grid in every chunk

    def __call__(self, value: Array) -> Array:
        """The value as stored in the data type, with NaN where it could overflow."""
        data, size = self._data, value * self._roundoff
        if data.limits.tiny > _FLOAT.tiny:
            size += data.underflow(value)
        moved = data.signed(size, self._stretched(value))
        moved += value
        return data.within(moved)

    def state(self, state: Array, steps: Array, alike: Array) -> Array:
        """The state with √n roundings in its own type for n `steps`, which differ by row.

        Like additions stagnate, which adds up to n/2 more. `alike`, from 0 to 1, says how far the
        steps' additions to an element share a sign.
        """
        own = self._state
        size = state * own.limits.roundoff
        size += own.underflow(state)
        moved = own.signed(size * np.sqrt(steps), self._stretched(state))
        moved += state
        moved += size * (_STAGNATION * steps * alike * self.state_signs)
        return own.within(moved)

    def decays(self, g: Array, summed: Array) -> Array:
        """Each step's error in the logarithm of the decay, in float64.

        The factor has the state's type. A chunk sums the logarithms in float, and `summed` is the
        most that such a sum can have reached, wherever the chunk starts.
        """
        roundoff = self.precision.state.roundoff
        size = (roundoff / 2 + 2 * _FLOAT.roundoff * summed).astype(self.type)
        stretched = self._stretched(g.astype(self.type))
        fresh = _Format(LIMITS["half"], self.type).signed(size, stretched)
        return np.asarray(np.float64(fresh) + _LEANING * roundoff * self._signs(1, 1))

    def _stretched(self, value: Array) -> Array:
        stretched: Array = value * self.stretches[self.site]
        self.site += 1
        return stretched

    def _signs(self, rows: int, columns: int) -> Array:
        bits = self.random.integers(0, 2, (self.samples, 1, 1, 1, rows, columns), np.int8)
        return np.asarray(2 * bits - 1, self.type)


class _Format:
    """A kernel's type, for samples in a wider one. Its constants are converted only once."""

    def __init__(self, limits: Limits, type: type[np.floating[Any]]) -> None:
        info, self.limits = np.finfo(type), limits
        self._word = np.dtype(f"u{info.dtype.itemsize}")
        self._dropped = np.array(max(0, info.nmant + round(math.log2(limits.roundoff))), self._word)
        self._sign = np.array(info.bits - 1, self._word)
        self._tiny = np.array(-limits.tiny, type), np.array(limits.tiny, type)

    def underflow(self, value: Array) -> Array:
        """The most that a rounding near zero can take from each value."""
        return value.clip(*self._tiny)

    def signed(self, size: Array, stretched: Array) -> Array:
        """Turns `stretched` into ±size, by the first digit that its rounding would drop."""
        bits = stretched.view(self._word)
        bits >>= self._dropped
        bits <<= self._sign
        bits ^= size.view(self._word)
        return stretched

    def within(self, value: Array) -> Array:
        """With NaN for what is out of range. One quick sum of squares usually rules that out."""
        largest = self.limits.largest
        if math.sqrt(np.vdot(value, value)) < largest / 2:
            return value
        return np.where(np.abs(value) <= largest, value, np.nan)
