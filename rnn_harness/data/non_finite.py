"""Finds NaNs and infinities in a user's inputs that would let any kernel pass."""

import numpy as np

from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.tensors import Arrays, Role, having, outputs_of


def non_finite_in(inputs: Arrays) -> list[str]:
    return [name for name, array in inputs.items() if not np.isfinite(array).all()]


def non_finite_doubt(layer: Layer, inputs: Arrays, outputs: Arrays) -> Finding | None:
    spoilt = non_finite_in(inputs)
    if weights := [name for name in spoilt if name in having(layer, Role.PARAMETER)]:
        return Finding("non-finite-parameters", tensors=weights)
    required = [n for n, t in outputs_of(layer).items() if spoilt and t.required and n in outputs]
    lost = [n for n in required if np.isnan(outputs[n]).any()]
    lost = [n for n in lost if not outputs[n][np.isfinite(outputs[n])].any()]
    return Finding("only-nan", inputs=spoilt, tensors=lost) if lost else None
