"""Measures how far an int8 layer lies from the float one. That is no part of the verdict.

The float layer has the dequantised weights, so what quantising those lost is not counted.
"""

from typing import cast

import numpy as np

from ..data import int8, integer
from ..data.packing import Run, padded_run
from ..reference.integer.lstm import IntegerLstm
from ..spec.cells.declaration import Family
from ..spec.findings import FromFloat
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, outputs_of
from .expected import padded_results, reference_of


def from_float(layer: Layer, run: Run) -> FromFloat | None:
    """Both references run freely from the first step, so their errors build up as in use."""
    name = next(name for name, kind in outputs_of(layer).items() if kind.required)
    if not (layer.int8 and name in run.outputs):
        return None
    return _MEASURES[cell_of(layer).family](layer, name, padded_run(layer, run))


def _dynamic(layer: Layer, name: str, run: Run) -> FromFloat:
    exact = padded_results(*int8.dequantised(layer, run.inputs))[name]
    results = run.outputs[name], padded_results(layer, run.inputs)[name]
    return FromFloat(name, run.data, *(_distance(each, exact) for each in results))


def _integer(layer: Layer, name: str, run: Run) -> FromFloat:
    lstm, inputs = cast(IntegerLstm, reference_of(layer)), run.inputs
    exact = padded_results(*integer.dequantised(layer, inputs))[name]
    kernel, faultless, saturation = (
        _distance(integer.real(layer, inputs | results, name), exact)
        for results in (run.outputs, lstm.exact(inputs), lstm.exact(inputs, rounds=False))
    )
    step = integer.scale_of(layer, inputs, name)[0].item()
    return FromFloat(name, run.data, kernel, faultless, saturation, step)


_MEASURES = {Family.STEPWISE: _dynamic, Family.INTEGER: _integer}


def _distance(result: Array, exact: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.abs(result - exact).max())
