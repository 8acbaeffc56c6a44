"""The rules of a call: what a kernel receives, and what it must give back."""

import re
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ..data.variants import strided
from ..spec.errors import KernelFailure
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Shape, outputs_of

Kernel = Callable[[Layer, dict[str, Any]], Mapping[str, Any]]

# Names that are outputs of some layer. A kernel may return these whatever it was asked for.
_ANY_OUTPUT = re.compile(
    r"(xw|gates|[hc]|dz)(_l\d+)?|[hc]_last|d(x|attention|[hc]0)|d(w_[xh]|b|b_h)(_l\d+)?(_reverse)?"
)


def strided_names(inputs: Mapping[str, Array]) -> list[str]:
    return [name for name, array in inputs.items() if not array.flags.c_contiguous]


def guarded_call(
    kernel: Kernel, layer: Layer, inputs: Mapping[str, Array], spaced: Collection[str]
) -> Arrays:
    """Call a Python kernel on copies of the inputs, and return copies of its outputs."""
    copies = {n: strided(a) if n in spaced else a.copy(order="C") for n, a in inputs.items()}
    try:
        returned = kernel(layer, dict(copies))
    except NotImplementedError:
        raise
    except (Exception, SystemExit) as problem:
        raise KernelFailure(f"the kernel raised {describe_exception(problem)}") from problem
    require_unchanged(inputs, copies)
    if not isinstance(returned, Mapping):
        kind = type(returned).__name__
        raise KernelFailure(f"the kernel returned {kind}; return a dict such as {{'h': array}}")
    return {str(n): _as_array(n, value) for n, value in returned.items() if value is not None}


def describe_exception(problem: BaseException) -> str:
    """Its type and message, and the innermost line that raised it."""
    text = f"{type(problem).__name__}: {problem}"
    frames = traceback.extract_tb(problem.__traceback__)[1:]
    if frames and not isinstance(problem, SyntaxError):
        text += f" (at {frames[-1].filename}, line {frames[-1].lineno})"
    return text


def require_unchanged(before: Mapping[str, Array], after: Mapping[str, Array]) -> None:
    for name, array in before.items():
        now = after[name]
        if (array.shape, array.dtype, array.tobytes()) != (now.shape, now.dtype, now.tobytes()):
            raise KernelFailure(f"the kernel changed its input {name}; work on a copy")


def _as_array(name: str, value: Any) -> Array:
    try:
        array = np.array(value)
        # Extension types such as ml_dtypes' bfloat16 are opaque to numpy, but can be widened.
        array = array.astype(np.float32) if array.dtype.kind == "V" else array
    except Exception as problem:
        raise KernelFailure(f"the kernel's {name} is not a numpy array: {problem}") from None
    if array.dtype.kind == "O":
        raise KernelFailure(f"the kernel's {name} is a {type(value).__name__}, not a numpy array")
    return array


def form_of(shape: Shape, per_step: bool, inputs: Mapping[str, Array]) -> Shape:
    """A padded shape, as it is in this call: packed if the inputs are."""
    return (int(inputs["offsets"][-1]), *shape[2:]) if per_step and "offsets" in inputs else shape


def accept_outputs(
    layer: Layer, inputs: Mapping[str, Array], returned: Mapping[str, Array]
) -> tuple[Arrays, list[str]]:
    """The outputs to judge, and the names that mean nothing."""
    kinds, outputs = outputs_of(layer), {}
    if missing := [name for name, kind in kinds.items() if kind.required and name not in returned]:
        raise KernelFailure(
            f"--phase {layer.phase} requires the outputs {', '.join(missing)}, which are missing; "
            f"there are only: {', '.join(returned) or 'none'}"
        )
    for name in (name for name in kinds if name in returned):
        array, shape = returned[name], form_of(kinds[name].shape, kinds[name].per_step, inputs)
        if array.shape != shape:
            raise KernelFailure(f"the output {name} has shape {array.shape}; expected {shape}")
        if array.dtype.kind != "f":
            raise KernelFailure(f"the output {name} has type {array.dtype}; expected a float type")
        with np.errstate(over="ignore"):
            outputs[name] = array.astype(f"=f{min(8, array.itemsize)}", copy=False)
    return outputs, [name for name in returned if not _ANY_OUTPUT.fullmatch(name)]
