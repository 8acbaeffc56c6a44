"""The rules of a call: what a kernel receives, and what it must give back."""

import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..data.layouts import Strides, with_strides
from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays

Kernel = Callable[[Layer, dict[str, Any]], Mapping[str, Any]]


def guarded_call(
    kernel: Kernel, layer: Layer, inputs: Mapping[str, Array], strides: Mapping[str, Strides]
) -> Arrays:
    """Call a Python kernel on copies of the inputs, and return copies of its outputs."""
    copies = {name: with_strides(array, strides.get(name)) for name, array in inputs.items()}
    try:
        returned = kernel(layer, dict(copies))
    except NotImplementedError:
        raise
    except (Exception, SystemExit) as problem:
        # Its figures change with the sizes, while it is still the same error.
        raised = type(problem).__name__ + re.sub(r"\d+", "", str(problem)) + _origin(problem)
        finding = Finding("raised", raised, exception=describe_exception(problem))
        raise KernelFailure(finding) from problem
    require_unchanged(inputs, copies)
    if not isinstance(returned, Mapping):
        raise KernelFailure(Finding("not-a-dict", type(returned).__name__))
    return {str(n): _as_array(n, value) for n, value in returned.items() if value is not None}


def describe_exception(problem: BaseException) -> str:
    return f"{type(problem).__name__}: {problem}{_origin(problem)}"


def _origin(problem: BaseException) -> str:
    """The innermost line that raised it."""
    frames = traceback.extract_tb(problem.__traceback__)[1:]
    known = frames and not isinstance(problem, SyntaxError)
    return f" (at {frames[-1].filename}, line {frames[-1].lineno})" if known else ""


def require_unchanged(before: Mapping[str, Array], after: Mapping[str, Array]) -> None:
    for name, array in before.items():
        now = after[name]
        if (array.shape, array.dtype, array.tobytes()) != (now.shape, now.dtype, now.tobytes()):
            raise KernelFailure(Finding("changed-input", name))


def _as_array(name: str, value: Any) -> Array:
    try:
        array = np.array(value)
        # Extension types such as ml_dtypes' bfloat16 are opaque to numpy, but can be widened.
        array = array.astype(np.float32) if array.dtype.kind == "V" else array
    except Exception as problem:
        raise KernelFailure(Finding("not-an-array", name, problem=str(problem))) from None
    if array.dtype.kind == "O":
        raise KernelFailure(Finding("not-an-array", name, problem=type(value).__name__))
    return array
