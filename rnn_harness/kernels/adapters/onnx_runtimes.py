"""The built-in ONNX kernels: ONNX Runtime, and the onnx package's own evaluator."""

import numpy as np

from ...spec.tensors import Array, Arrays
from .onnx_kernel import OnnxKernel
from .onnx_models import Model

_FATAL = 4


def _with_runtime(model: Model, feeds: Arrays) -> list[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a session serves one small call; a pool would only spin
    options.log_severity_level = _FATAL  # it would print each refusal, as well as raise it
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return list(session.run(None, feeds))


def _with_reference(model: Model, feeds: Arrays) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(model).run(None, feeds))


runtime = OnnxKernel(_with_runtime)
reference = OnnxKernel(_with_reference)
