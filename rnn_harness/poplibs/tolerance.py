"""Upstream's comparison rule: too loose for small values, and too strict for a chaotic layer."""

import numpy as np

from ..spec.layer import Layer
from ..spec.tensors import Array


def default_tolerances(layer: Layer) -> tuple[float, float]:
    """Upstream's relative and absolute tolerance."""
    return (0.1, 1e-5) if layer.data_type == "float" else (0.3, 0.07)


def share_of_tolerance(actual: Array, expected: Array, relative: float, absolute: float) -> Array:
    """At most 1 exactly where upstream accepts the element.

    Its last rule uses the relative tolerance as an absolute band: +0.29 matches -0.29 in half.
    """
    with np.errstate(all="ignore"):
        sizes = np.abs(actual), np.abs(expected)
        close = np.abs(actual - expected) / np.maximum(absolute, relative * np.minimum(*sizes))
        share = np.minimum(close, np.maximum(*sizes) / relative)
    return np.where(actual == expected, 0, np.where(np.isnan(share), np.inf, share))
