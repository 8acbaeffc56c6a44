"""Number formats, and rounding to them.

Values of every format are held in float32 arrays, which represent all of them exactly.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Format(NamedTuple):
    name: str
    bytes: int
    precision: int  # significand bits, the hidden one included
    max_exponent: int

    @property
    def largest(self) -> float:
        return (2.0 - 2.0 ** (1 - self.precision)) * 2.0**self.max_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.max_exponent)


HALF = Format("half", 2, 11, 15)
BFLOAT16 = Format("bfloat16", 2, 8, 127)
FLOAT = Format("float", 4, 24, 127)
FORMATS: dict[str, Format] = {format.name: format for format in (HALF, BFLOAT16, FLOAT)}

# Below this many elements, numpy's slow cast to half beats the nine calls that replace it.
_CAST_LIMIT = 1024
_EXPONENT_MASKS: dict[int, Any] = {4: np.uint32(0x7F80_0000), 8: np.uint64(0x7FF0 << 48)}


def _binade(values: Array, format: Format) -> Array:
    """The power of two that sets the format's spacing at each value."""
    mask = _EXPONENT_MASKS[values.itemsize]
    power: Array = (values.view(mask.dtype) & mask).view(values.dtype)
    np.maximum(power, format.smallest_normal, out=power)
    np.minimum(power, 2.0**format.max_exponent, out=power)
    return power


def _narrow(rounded: Array, signs: Array, format: Format) -> Array:
    """Restore the sign of zero, and take whatever left the format's range to infinity."""
    narrow: Array = np.copysign(rounded, signs, out=rounded).astype(np.float32, copy=False)
    if headroom := FLOAT.max_exponent - format.max_exponent:
        narrow *= 2.0**headroom
        narrow *= 2.0**-headroom
    return narrow


def round_nearest(values: Array, format: Format) -> Array:
    """Round to nearest, ties to even. NaN and -0 are kept; overflow gives infinity.

    numpy reports that overflow unless the caller has silenced it, as the engines do.
    """
    if format == FLOAT:
        return values.astype(np.float32, copy=False)
    if format == HALF and values.size < _CAST_LIMIT:
        return values.astype(np.float16).astype(np.float32)
    if format.max_exponent == FLOAT.max_exponent:
        values = values.astype(np.float64, copy=False)  # the shift below needs spare exponents
    # Adding a number whose last place is the format's spacing makes the processor round for us.
    shift = _binade(values, format)
    shift *= 1.5 * 2.0 ** ((24 if values.itemsize == 4 else 53) - format.precision)
    rounded = values + shift
    rounded -= shift
    return _narrow(rounded, values, format)


def round_stochastic(values: Array, format: Format, noise: Array) -> Array:
    """Round up with probability equal to the fraction dropped; `noise` is uniform in [0, 1)."""
    values = values.astype(np.float64, copy=False)
    spacing = _binade(values, format) * 2.0 ** (1 - format.precision)
    return _narrow(np.floor(values / spacing + noise) * spacing, values, format)


def _mix(words: Array) -> Array:
    """The output function of the SplitMix64 generator."""
    words = (words ^ (words >> 30)) * 0xBF58_476D_1CE4_E5B9
    words = (words ^ (words >> 27)) * 0x94D0_49BB_1331_11EB
    return np.asarray(words ^ (words >> 31))


class Rounder(NamedTuple):
    """How a run stores its results."""

    stochastic: bool = False
    seed: int = 0
    saturate: bool = False  # half stops at ±65504, as on hardware

    def store(
        self, values: Array, format: Format, name: str, step: int, elements: Array | None = None
    ) -> Array:
        """Round the result of the operation `name`.

        `elements` gives each value's flat position in the whole result (default: these are
        all of them). Random bits depend on that, not on the tile, so the engines agree.
        """
        if self.stochastic:
            if elements is None:
                elements = np.arange(values.size).reshape(values.shape)
            stored = round_stochastic(values, format, self._noise(name, step, elements))
        else:
            stored = round_nearest(values, format)
        if self.saturate and format == HALF:
            np.clip(stored, -HALF.largest, HALF.largest, out=stored)
        return stored

    def _noise(self, name: str, step: int, elements: Array) -> Array:
        site = np.array([self.seed << 32 | zlib.crc32(name.encode())], np.uint64)
        key = _mix(_mix(site) + np.uint64(step))
        bits = _mix(key + elements.astype(np.uint64) * 0x9E37_79B9_7F4A_7C15)
        return (bits >> 40) * 2.0**-24
