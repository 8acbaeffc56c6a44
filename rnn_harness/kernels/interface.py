"""The rules of a call: what a kernel receives, and what it must give back."""

import re
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.layouts import Strides, with_strides
from ..data.packing import valid_steps
from ..spec.findings import Finding, KernelFailure, NoVerdict
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, outputs_of
from .unknown_outputs import stand_ins

Kernel = Callable[[Layer, dict[str, Any]], Mapping[str, Any]]


class OwnNode(NamedTuple):
    """A model file's node, which an ONNX runtime gets in place of one that we write."""

    models: list[bytes]  # each of one node. A later one's outputs replace an earlier one's
    feeds: Arrays


def guarded_call(
    kernel: Kernel, layer: Layer, inputs: Mapping[str, Array], strides: Mapping[str, Strides]
) -> Arrays:
    """Call a Python kernel on copies of the inputs, and return copies of its outputs."""
    copies = {name: with_strides(array, strides.get(name)) for name, array in inputs.items()}
    try:
        returned = kernel(layer, dict(copies))
    except (NotImplementedError, NoVerdict, KernelFailure):
        raise
    except (Exception, SystemExit) as problem:
        finding = Finding("raised", identify(problem), exception=describe_exception(problem))
        raise KernelFailure(finding) from problem
    require_unchanged(inputs, copies)
    if not isinstance(returned, Mapping):
        raise KernelFailure(Finding("not-a-dict", type(returned).__name__))
    values = {str(name): value for name, value in returned.items() if value is not None}
    kinds = outputs_of(layer)
    outputs: Arrays = {}
    for name, value in values.items():
        if name in kinds:
            outputs[name] = _as_array(name, value)
            lengths = inputs.get("lengths") if kinds[name].per_step else None
            _require_unmasked(name, value, lengths, layer.batch_first)
        else:
            outputs |= stand_ins(name, value)
    return outputs


def identify(problem: BaseException) -> str:
    """A key for an exception, without its figures, which change as a case shrinks."""
    return type(problem).__name__ + re.sub(r"\d+", "", str(problem)) + _origin(problem)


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


def _require_unmasked(name: str, value: Any, lengths: Array | None, batch_first: bool) -> None:
    """What lies under a mask is not what the kernel's callers see. Only padding may have one."""
    is_masked_array = isinstance(value, np.ndarray) and hasattr(value, "mask")
    if is_masked_array or isinstance(value, list | tuple):
        hidden = np.ma.getmaskarray(np.ma.array(from_torch(value)))
        if lengths is not None and batch_first and hidden.ndim > 1:
            hidden = hidden.swapaxes(0, 1)
        if lengths is not None and hidden.shape[1:2] == lengths.shape:
            hidden = hidden[valid_steps(lengths, len(hidden))]
        if count := np.count_nonzero(hidden):
            raise KernelFailure(Finding("masked", name, count=int(count)))


def from_torch(value: Any) -> Any:
    """The value, with an array in place of each PyTorch tensor. It may share the tensor's memory.

    numpy alone cannot read one that is bfloat16, requires a gradient, or is on another device.
    """
    torch = sys.modules.get("torch")  # without it, nothing is a tensor
    if torch and isinstance(value, list | tuple):
        return [from_torch(each) for each in value]
    if not (torch and isinstance(value, torch.Tensor)):
        return value
    numpy_lacks = value.is_floating_point() and value.itemsize < 4 and value.dtype != torch.half
    return (value.float() if numpy_lacks else value).numpy(force=True)


def _as_array(name: str, value: Any) -> Array:
    try:
        array = np.array(from_torch(value))
        # Extension types such as ml_dtypes' bfloat16 are opaque to numpy, but can be widened.
        array = array.astype(np.float32) if array.dtype.kind == "V" else array
    except Exception as problem:
        raise KernelFailure(Finding("not-an-array", name, problem=str(problem))) from None
    if array.dtype.kind == "O":
        raise KernelFailure(Finding("not-an-array", name, problem=type(value).__name__))
    return array
