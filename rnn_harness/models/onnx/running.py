"""Computes values of a model that are not under test: weights, and what reaches a node."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...host.resources import usable_cores
from ...spec.tensors import Arrays
from ..obstacles import brief
from .external import external_tensors, load
from .graphs import Model

OLDEST_IR = 4  # before that, an initializer had to be an input too
_FATAL = 4
_LACKS = re.compile("NOT_IMPLEMENTED|bfloat16|IR version|official support")  # in the runtime


class CannotRun(Exception):
    """The model does not run. It holds the runtime's message."""


class CannotOpen(CannotRun):
    """No runtime accepts the model, so the inputs are not to blame."""


def evaluate(model: Model, folder: str, feeds: Arrays) -> Arrays:
    return opened(model, folder)(feeds)


def opened(model: Model, folder: str) -> Callable[[Arrays], Arrays]:
    """By ONNX Runtime; or, if that is absent or lacks an operator, by onnx's own evaluator."""
    model.ir_version = max(model.ir_version, OLDEST_IR)
    names = [each.name for each in model.graph.output]
    complaints: list[str] = []

    def run_on(run: Callable[..., Any], feeds: Arrays) -> Arrays:
        try:
            with np.errstate(all="ignore"):
                return dict(zip(names, map(np.asarray, run(None, feeds)), strict=True))
        except MemoryError:
            raise
        except Exception as problem:
            # onnx's evaluator opens even a broken model, so ONNX Runtime's refusal stands.
            if complaints and not _LACKS.search(complaints[0]):
                raise CannotOpen(complaints[0]) from None
            raise CannotRun(brief(problem)) from None

    for start in (with_runtime, _with_reference):
        try:
            return partial(run_on, start(model, folder))
        except ImportError:
            continue
        except MemoryError:
            raise
        except Exception as problem:
            complaints.append(brief(problem))
    raise CannotOpen(complaints[0])


def with_runtime(model: Model, folder: str, threads: int = 0) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL
    options.intra_op_num_threads = threads or usable_cores()
    # A few runs do not repay what any of these cost in time and memory.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
    )
    if any("bfloat16" in each.type for each in (*session.get_inputs(), *session.get_outputs())):
        raise TypeError("ONNX Runtime exchanges no bfloat16 with numpy")
    run: Callable[..., Any] = session.run
    return run


def _with_reference(model: Model, folder: str) -> Callable[..., Any]:
    from onnx.reference import ReferenceEvaluator

    for tensor in external_tensors(model):
        load(tensor, folder)
    run: Callable[..., Any] = ReferenceEvaluator(model).run
    return run
