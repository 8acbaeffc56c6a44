"""Dynamic int8: the products of integer weights with an x and an h that are quantised on the way.

A quantiser's step is far too coarse to allow for as rounding, so it is replayed instead.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..budget.number import Array, Number
from ..budget.precision import Precision
from ..budget.products import Matrix, times

WEIGHTS = ("w_x", "w_h")
SCALE, ZERO_POINT = "{}_scale", "{}_zero_point"
_ROUNDINGS = 4  # on the way to value / scale: the range, the scale, its reciprocal, the product
_INT16 = np.iinfo(np.int16)
_PAIRS_AT_ONCE = 2**20


class Quantiser(NamedTuple):
    """An affine quantiser, whose range runs from the least value to the largest and includes 0."""

    steps: int  # in that range. With 0, nothing is quantised but the weights
    least_scale: float = 0.0
    packs: bool = False  # only valid steps count, and both directions advance by their time index
    rows: int = 0  # that share the range of h; 0 for all
    # These are faults, for a diagnosis to try.
    saturates: bool = False  # each pair of products is added in int16
    truncates: bool = False
    x_by_step: bool = False
    symmetric: bool = False
    leaves_zero_point: bool = False  # in the product


QUANTISERS = {
    "onnxruntime": Quantiser(255),
    "torch": Quantiser(127, least_scale=6.1e-5, packs=True),
}


class Range(NamedTuple):
    low: Array
    high: Array


class Weights(NamedTuple):
    integers: Array
    scale: Array
    zero_point: Array

    @classmethod
    def among(cls, parameters: Mapping[str, Array], stem: str) -> "Weights":
        names = stem, SCALE.format(stem), ZERO_POINT.format(stem)
        return cls(*(np.asarray(parameters[name], np.float64) for name in names))

    @property
    def real(self) -> Array:
        return np.asarray((self.integers - self.zero_point) * self.scale)


def others(parameters: Mapping[str, Array]) -> dict[str, Array]:
    """The parameters that are no part of the quantised weights."""
    return {name: array for name, array in parameters.items() if not name.startswith(WEIGHTS)}


def range_of_x(quantiser: Quantiser, x: Array, lengths: Array) -> Range:
    """One range for all of x. Unless it is packed, padding counts, up to the longest row."""
    counted = np.arange(len(x))[:, None] < (lengths if quantiser.packs else lengths.max())
    x, axes = np.where(counted[..., None], x, 0), (1, 2) if quantiser.x_by_step else None
    return Range(x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0))


def range_of_h(quantiser: Quantiser, h: Array, alive: Array) -> Range:
    """One range for each step. `h` is what enters the steps, and zero after a row's last h."""
    h = np.where(alive[..., None], h, 0) if quantiser.packs else h
    rows = np.arange(h.shape[1])
    size = quantiser.rows or len(rows)
    low = np.minimum.reduceat(h.min(axis=-1, initial=0), rows[::size], axis=1)
    high = np.maximum.reduceat(h.max(axis=-1, initial=0), rows[::size], axis=1)
    return Range(low[:, rows // size, None], high[:, rows // size, None])


def product(
    quantiser: Quantiser, values: Array, span: Range, weights: Weights, precision: Precision | None
) -> Number:
    """values · weights. A range that is not finite leaves it unjudged."""
    lost = ~np.isfinite(span.high - span.low)
    values, doubt = np.where(lost | ~np.isfinite(values), 0, values), None
    real, excess = weights.real, None
    if quantiser.steps:
        if quantiser.symmetric:
            span = Range(np.minimum(span.low, -span.high), np.maximum(span.high, -span.low))
        scale = np.maximum((span.high - span.low) / quantiser.steps, quantiser.least_scale)
        scale = np.where(lost | (scale == 0), 1, scale)
        low, high = _neighbours(quantiser, values / scale, precision)
        values, doubt = (low + high) / 2 * scale, (high - low) / 2 * scale
        # Only faults depend on it. In float, to settle a tie as a kernel would.
        zero_point = np.rint(-span.low.astype(np.float32) / scale.astype(np.float32))
        unsigned = (low + high) / 2 + np.where(lost, 0, zero_point)
        if quantiser.leaves_zero_point:
            values = unsigned * scale
        if quantiser.saturates:
            excess = _lost_in_pairs(unsigned, weights.integers) * scale * weights.scale
    # A kernel may as well dequantise both, and multiply them in float.
    result = times(Number.observed(values, precision), Matrix(Number.observed(real, precision)))
    if precision:  # the scale's own roundings are the same in every term
        result.variance = result.budget + _ROUNDINGS * precision.data.roundoff**2 * result.square()
        if doubt is not None and doubt.any():
            result = result.off_by(doubt @ np.abs(real))
    if excess is not None:
        result.value = result.value - excess
    if not precision:
        return Number(np.where(lost, np.nan, result.value))
    return result.unjudged(np.broadcast_to(lost, result.value.shape))


def _neighbours(
    quantiser: Quantiser, exact: Array, precision: Precision | None
) -> tuple[Array, Array]:
    """The least and the largest integer that a kernel may get. They differ only near a tie.

    The zero point cancels. So does the clamp, which acts only where both ends of the range tie.
    """
    roundoff = precision.data.roundoff if precision else 0
    reach = roundoff * (_ROUNDINGS * np.abs(exact) + quantiser.steps)  # and adding the zero point
    rounded = np.trunc if quantiser.truncates else np.rint
    return rounded(exact - reach), rounded(exact + reach)


def _lost_in_pairs(unsigned: Array, integers: Array) -> Array:
    """What a product loses if the terms 2k and 2k + 1 are first added in a saturating int16."""
    rows, even = unsigned.reshape(-1, len(integers)), len(integers) // 2 * 2
    first, second = integers[0:even:2], integers[1:even:2]
    columns, pairs = np.nonzero(_INT16.max / 255 < np.abs(first + second).T)  # no other can
    lost = np.zeros((len(rows), integers.shape[1]))
    if pairs.size:
        (some, starts), band = np.unique(columns, return_index=True), _PAIRS_AT_ONCE // pairs.size
        first, second = first[pairs, columns], second[pairs, columns]
        for at in range(0, len(rows), band + 1):
            part = rows[at : at + band + 1]
            sums = part[:, 2 * pairs] * first + part[:, 2 * pairs + 1] * second
            sums -= sums.clip(_INT16.min, _INT16.max)
            lost[at : at + band + 1, some] = np.add.reduceat(sums, starts, axis=1)
    return lost.reshape(*unsigned.shape[:-1], -1)
