"""The built-in ONNX kernels: ONNX Runtime, and the onnx package's own evaluator."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from ...spec.tensors import Array, Arrays
from .onnx_kernel import OnnxKernel
from .onnx_models import Model

_FATAL = 4


@contextmanager
def _refusing(*patterns: str) -> Iterator[None]:
    """Turns the errors in which a runtime says what it lacks into refusals, and no others."""
    try:
        yield
    except Exception as problem:
        if any(re.search(pattern, str(problem)) for pattern in patterns):
            raise NotImplementedError(problem) from problem
        raise


@_refusing(
    "NOT_IMPLEMENTED : Could not find an implementation",
    "Batchwise recurrent operations .* are not supported",
    r"Numpy_type \d+ can't be converted",  # bfloat16
    # The operator is newer than the runtime.
    r"Opset \d+ is under development|Unsupported model IR version|No Op registered for",
)
def _with_runtime(model: Model, feeds: Arrays) -> list[Array]:
    return list(_session(model.SerializeToString()).run(None, feeds))


@lru_cache(maxsize=1)  # a stream brings the same model with every frame
def _session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a session serves small calls; a pool would only spin
    options.log_severity_level = _FATAL  # it would print each refusal, as well as raise it
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@_refusing("Unknown activation function")
def _with_reference(model: Model, feeds: Arrays) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(model).run(None, feeds))


runtime = OnnxKernel(_with_runtime)
reference = OnnxKernel(_with_reference)
