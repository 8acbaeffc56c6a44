"""Measures how far an int8 layer lies from the float one. That is no part of the verdict.

The float layer has the dequantised weights, so what quantising those lost is not counted.
"""

import numpy as np

from ..data.int8 import dequantised
from ..data.packing import Run, padded_run
from ..spec.findings import FromFloat
from ..spec.layer import Layer
from ..spec.tensors import outputs_of
from .expected import padded_results


def from_float(layer: Layer, run: Run) -> FromFloat | None:
    """Both references run freely from the first step, so their errors build up as in use."""
    name = next(name for name, kind in outputs_of(layer).items() if kind.required)
    if not (layer.int8 and name in run.outputs):
        return None
    _, inputs, outputs = padded_run(layer, run)
    exact = padded_results(*dequantised(layer, inputs))[name]
    results = outputs[name], padded_results(layer, inputs)[name]
    with np.errstate(invalid="ignore"):
        kernel, quantiser = (float(np.abs(result - exact).max()) for result in results)
    return FromFloat(name, run.data, kernel, quantiser)
