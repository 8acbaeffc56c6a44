"""How much of each gradient leaves its type's range, and which loss scales would keep it in."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..reference.budget.precision import LIMITS
from ..spec.case import Case
from ..spec.tensors import Array, Arrays, Role, having, outputs_of
from ..verdict.expected import exact_results
from .batch import Batch
from .expected import LossHead, incoming, logits_of
from .recipe import LEAST_SCALE, MOST_SCALE, Recipe

ALIVE_SHARE = 0.99  # some elements are always near zero by chance, so no scale saves them all


class Scales(NamedTuple):
    """A range of loss scales, as powers of two. It is empty if `least` exceeds `most`."""

    least: float  # keeps ALIVE_SHARE of the elements normal
    most: float  # lets none overflow

    @property
    def advised(self) -> float:
        """The middle, which leaves room for partial sums and for later steps."""
        middle = 2.0 ** math.floor((math.log2(self.least) + math.log2(self.most)) / 2)
        return min(max(min(middle, self.most / 4), LEAST_SCALE), MOST_SCALE)


class GradientRange(NamedTuple):
    """The shares of a gradient's non-zero elements that leave its type's range."""

    name: str
    underflow: float  # below the smallest normal number, so digits are lost
    overflow: float
    scales: Scales

    def worst_of(self, other: "GradientRange") -> "GradientRange":
        shares = max(self.underflow, other.underflow), max(self.overflow, other.overflow)
        return GradientRange(self.name, *shares, common_scales([self, other]))


def common_scales(ranges: Iterable[GradientRange]) -> Scales:
    least, most = zip(*(each.scales for each in ranges), strict=True)
    return Scales(max(least), min(most))


def gradient_ranges(
    case: Case, recipe: Recipe, batch: Batch, inputs: Arrays, outputs: Arrays
) -> list[GradientRange]:
    """Measures the exact gradients, since the device's own no longer show what they lost."""
    layer = case.layer
    if not np.isfinite(logits_of(layer, outputs)).all():
        return []
    with np.errstate(all="ignore"):
        found = LossHead(layer, recipe, outputs, batch.labels, None).gradients()
    exact = {name: number.value for name, number in found.items()}
    results = exact_results(layer, inputs | incoming(layer, exact["dy"]))
    exact |= {name: results[name] for name, kind in outputs_of(layer).items() if kind.backward}
    accumulated = having(layer, Role.PARAMETER, backward=True)
    ranges = []
    for name, gradient in exact.items():
        sizes = np.abs(gradient[np.isfinite(gradient) & (gradient != 0)])
        if sizes.size:
            type = layer.accumulators_type if name in accumulated else layer.data_type
            ranges.append(_range(name, sizes, type, recipe.loss_scale))
    return ranges


def _range(name: str, sizes: Array, type: str, scale: float) -> GradientRange:
    small, large = LIMITS[type].smallest_normal, LIMITS[type].largest
    low = float(np.quantile(sizes, 1 - ALIVE_SHARE, method="lower"))

    def power(size: float, limit: float, towards: Callable[[float], int]) -> float:
        exponent = towards(math.log2(limit) - math.log2(size))
        return math.ldexp(1, min(max(exponent, -1000), 1000))

    scales = Scales(power(low, small, math.ceil), power(float(sizes.max()), large, math.floor))
    shares = float(np.mean(sizes < small / scale)), float(np.mean(sizes > large / scale))
    return GradientRange(name, *shares, scales)


def spell_scale(scale: float) -> str:
    return f"{scale:.0f}" if 1 <= scale < 1e10 and scale.is_integer() else repr(scale)


def scale_advice(case: Case, recipe: Recipe, scales: Scales) -> str:
    """The flags to try, or nothing if the run already has them."""
    flags = []
    scale = recipe.loss_scale
    if not scales.least <= scale <= scales.most and scale != scales.advised:
        scale = scales.advised
        flags.append(f"--loss-scale {spell_scale(scale)}")
    if scale_misfits(case, replace(recipe, loss_scale=scale)):
        flags.append("--fp32-loss-scale")
    return " ".join(flags)


def scale_misfits(case: Case, recipe: Recipe) -> bool:
    """Whether the scale itself lies outside the normal numbers of its type."""
    limits = LIMITS[case.layer.data_type]
    fits = limits.smallest_normal <= recipe.loss_scale <= limits.largest
    return not (fits or recipe.fp32_loss_scale)
