"""poplibs' comparison rule and mismatch lines, which people's scripts search for."""

import re

import numpy as np

from ..spec.layer import Layer
from ..spec.tensors import Array

MISMATCHES_SHOWN = 20

# A name ending in "[]" or "/" is compared step by step; the second also spells out the step.
_RNN_NAMES = {
    "xw": "feedFwdOutput[]",
    "h": "nextAct[]",
    "dx": "prevLayerGrad/",
    "dz": "gradientSum/",
    "dw_x": "FeedFwdWeightsDeltasAcc",
    "dw_h": "FeedbackWeightsDeltasAcc",
    "db": "BiasesDeltasAcc",
}
_GATED_NAMES = {
    "h": "nextLayerAct[]",
    "h_last": "nextLayerAct",
    "c_last": "lastCellState",
    "dx": "prevLayerGrads",
    "dattention": "attScoresGrads",
    "dh0": "lastGradLayerOut",
    "dc0": "lastGradCellState",
    "dw_x": "weightsInputDeltas",
    "dw_h": "weightsOutputDeltas",
    "db": "biasDeltas",
    "db_h": "recurrantBiasDeltas",
}


def upstream_name(layer: Layer, tensor: str) -> str | None:
    """None for a tensor that upstream does not compare."""
    return (_RNN_NAMES if layer.cell == "rnn" else _GATED_NAMES).get(tensor)


def default_tolerances(layer: Layer) -> tuple[float, float]:
    """Relative and absolute."""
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


def mismatch_line(
    layer: Layer, tensor: str, index: tuple[int, ...], expected: float, actual: float
) -> str:
    stem, suffix = re.split(r"((?:_l\d+)?(?:_reverse)?)$", tensor, maxsplit=1)[:2]
    name = upstream_name(layer, stem) or stem
    if name.endswith(("[]", "/")):
        step, index = index[0], index[1:]
        name = name.removesuffix("[]") + (str(step) if name.endswith("/") else "")
    elif stem == "dattention":
        index = index[::-1]
    elif layer.cell != "rnn" and stem.startswith(("dw", "db")):
        gate, unit = divmod(index[-1], layer.output_size)
        index = (gate, *index[:-1], unit)
    difference = actual - expected
    percent = 100 * difference / expected if expected else difference * float("inf")
    return (
        f"mismatch on element {name}{suffix}[{','.join(map(str, index))}]: "
        f"expected={expected:g} actual={actual:g} (abs={difference:g}, rel={percent:g}%)"
    )


def suppressed_line(count: int) -> str:
    return f"Number of mismatches {count} exceeded {MISMATCHES_SHOWN}, messages suppressed."
