"""For a float file that a runtime computes in 16 bits: the declaration, and the advice to give."""

from dataclasses import replace

import numpy as np

from ..checking.check import Outcome
from ..data.datasets import all_rounded_to, to_data_type
from ..data.packing import Run
from ..reference.budget.precision import LIMITS
from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, inputs_of, type_of
from ..verdict.expected import exact_results
from ..verdict.judge import judge

TYPES = ("float", "half", "bfloat16")  # ever coarser
_LEAST_ERROR = 1 / 16  # roundoffs, that a typical element of a rounded tensor is off by
_LEFT = 0.6  # of rounding errors, once the best factor and offset are taken out
_ENOUGH_VALUES = 8  # that do not lie on a type's grid by chance
_ITS_SYMPTOMS = "narrow-storage", "narrow-operands", "narrow-weights", "state-narrow"


def narrower_types(data_type: str) -> tuple[str, ...]:
    return TYPES[TYPES.index(data_type) + 1 :]


def narrowed(layer: Layer, inputs: Arrays, data_type: str) -> tuple[Layer, Arrays]:
    """The layer and its inputs in that type, unless they are quantised or as narrow already."""
    if layer.int8 or data_type not in narrower_types(layer.data_type):
        return layer, inputs
    layer = replace(layer, data_type=data_type, accumulators_type=data_type)
    types = {n: type_of(layer, tensor) for n, tensor in inputs_of(layer).items() if n in inputs}
    return layer, inputs | {name: to_data_type(inputs[name], own) for name, own in types.items()}


def looks_rounded(expected: Array, actual: Array, data_type: str, on_grid: bool = False) -> bool:
    """Whether the values lie on that type's grid; or else, unless they have to, whether their
    errors are large enough for the type and follow no factor or offset.
    """
    counted = np.isfinite(actual) & (expected != 0)
    expected, actual = expected[counted], actual[counted].astype(np.float64)
    if len(np.unique(actual)) >= _ENOUGH_VALUES and all_rounded_to([actual], data_type):
        return True
    if on_grid or not actual.size:
        return False
    error, least = actual - expected, _LEAST_ERROR * LIMITS[data_type].roundoff
    terms = np.stack([expected, np.ones_like(expected)], axis=1)
    rest = error - terms @ np.linalg.lstsq(terms, error)[0]
    scattered = actual.size < _ENOUGH_VALUES or np.linalg.norm(rest) > _LEFT * np.linalg.norm(error)
    return bool(scattered and np.median(np.abs(error / expected)) > least)


def advise_a_type(outcome: Outcome) -> None:
    """Names the type in which a node's wrong results would be right, if no mistake fits them."""
    found, run = outcome.findings, outcome.run
    if not (run and found.first_failure) or found.case.layer.int8:
        return
    if any(mistake.kind not in _ITS_SYMPTOMS for mistake in found.mistakes):
        return
    layer, name = found.case.layer, found.first_failure.tensor
    expected = exact_results(layer, run.inputs)[name]
    for data_type in narrower_types(layer.data_type):
        if looks_rounded(expected, run.outputs[name], data_type, on_grid=bool(found.near_miss)):
            narrow, inputs = narrowed(layer, run.inputs, data_type)
            case = replace(found.case, layer=narrow)
            if not judge(case, Run(run.data, inputs, run.outputs)).first_failure:
                found.mistakes, found.near_miss = [Finding("computed-in", data_type)], None
                found.pattern = None
                return
