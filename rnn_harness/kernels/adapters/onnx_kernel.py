"""Any ONNX runtime as a kernel."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx

from ...spec.cells.declaration import Family
from ...spec.findings import Finding, NoVerdict
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Array, Arrays, Role, having, trace_suffixes
from ...spec.words import shortened
from ..interface import OwnNode, describe_exception, from_torch, identify, require_unchanged
from . import onnx_attention
from .onnx_models import SUPPORT, Model, model_of, result_shapes, widened
from .onnx_to_layer import from_results, read_outputs
from .runtime_form import run_plain

Evaluate = Callable[[Model, Arrays], Iterable[Any]]  # (model, feeds) -> the outputs, in order

_PYTHON_BUGS = (NameError, AttributeError, ImportError, LookupError)  # if `evaluate` raised one
_held = bytearray()  # a whole model, which this process is sent once for all of a stream's frames


class OnnxKernel:
    options = SUPPORT.opt_ins

    def __init__(self, evaluate: Evaluate) -> None:
        self.evaluate = evaluate

    def __call__(self, layer: Layer, inputs: Arrays) -> Arrays:
        by_family: dict[Family, Callable[[Layer, Arrays], Arrays]] = {
            Family.STEPWISE: partial(run_plain, SUPPORT, self._run_stack),
            Family.ATTENTION: self._run_attention,
        }
        by_family[Family.INTEGER] = by_family[Family.STEPWISE]  # whose SUPPORT declines it
        return by_family[cell_of(layer).family](layer, inputs)

    def run_own(self, own: OwnNode, layer: Layer, inputs: Arrays) -> Arrays:
        """Run a file's node as it is. `layer` and `inputs` are what we read it as."""
        outputs: Arrays = {}
        for model in map(onnx.load_model_from_string, own.models):
            node, names = model.graph.node[0], [output.name for output in model.graph.output]
            results = self.run_model(model, {name: a.copy() for name, a in own.feeds.items()})
            outputs |= read_outputs(layer, node, dict(zip(names, results, strict=True)))
        return _with_empty_rows_kept(layer, inputs, outputs)

    def run_model(self, model: Model, feeds: Arrays) -> list[Array]:
        """The graph's outputs. Only NotImplementedError is a refusal; any other may be a crash."""
        try:
            returned = self.evaluate(model, feeds)
            if isinstance(returned, Iterator):  # the runtime may not have run yet
                returned = list(returned)
        except NotImplementedError as problem:
            raise NotImplementedError(shortened(str(problem))) from problem
        except Exception as problem:
            if self._is_bug_in_evaluate(problem):
                raise
            words = shortened(describe_exception(problem))
            raise NoVerdict(Finding("no-result", identify(problem), exception=words)) from problem
        names = ", ".join(output.name for output in model.graph.output)
        if not isinstance(returned, Iterable) or isinstance(returned, Mapping | str | np.ndarray):
            raise TypeError(f"evaluate must return a list [{names}], not {type(returned).__name__}")
        results = [np.array(from_torch(each)) for each in returned]  # it may reuse its buffers
        if len(results) != len(model.graph.output):
            raise ValueError(f"evaluate must return [{names}], but its list has {len(results)}")
        return results

    def _is_bug_in_evaluate(self, problem: Exception) -> bool:
        """Whether `evaluate` itself is surely at fault. That fails, like any kernel's bug."""
        frames = traceback.extract_tb(problem.__traceback__)[1:]
        if not _takes_two_arguments(self.evaluate):
            return True
        if not (frames and isinstance(problem, _PYTHON_BUGS)):
            return False
        own = getattr(inspect.unwrap(self.evaluate), "__code__", None)  # under any decorators
        return frames[-1].filename in (frames[0].filename, own and own.co_filename)

    def _run_attention(self, layer: Layer, inputs: Arrays) -> Arrays:
        onnx_attention.SUPPORT.require(layer)
        results = self.run_model(*onnx_attention.model_of(layer, inputs))
        named = dict(zip(onnx_attention.RESULTS, results, strict=True))
        return onnx_attention.from_results(layer, named)

    def _run_stack(self, layer: Layer, inputs: Arrays) -> Arrays:
        x, levels = inputs["x"], []
        for level in range(layer.num_layers):
            results = self.run_model(*model_of(layer, inputs | {"x": x}, level))
            named = dict(zip(result_shapes(layer), results, strict=True))
            levels.append(from_results(layer, named))
            x = levels[-1]["h"]
        outputs = {"h": x}
        if layer.int8:  # its quantiser can be replayed only on the h of every level
            shown = zip(trace_suffixes(layer), levels, strict=True)
            outputs |= {"h" + suffix: level["h"] for suffix, level in shown}
        for name, tensor in having(layer, Role.FINAL).items():
            outputs[name] = np.stack([level[name] for level in levels]).reshape(tensor.shape)
        return _with_empty_rows_kept(layer, inputs, outputs)


def takes_models(kernel: object) -> bool:
    return isinstance(kernel, OnnxKernel)


def hold_model(kernel: OnnxKernel, model: bytes) -> None:
    _held[:] = model


def run_held_model(kernel: OnnxKernel, feeds: Arrays) -> list[Array]:
    """`evaluate` gets a fresh copy of the model each time, which it may change."""
    copies = {name: array.copy() for name, array in feeds.items()}
    results = kernel.run_model(onnx.load_model_from_string(bytes(_held)), copies)
    require_unchanged(feeds, copies)
    return list(map(widened, results))


def _takes_two_arguments(function: Evaluate) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind("model", "feeds")
    except TypeError:
        return False
    except ValueError:  # a runtime's native function may have no signature
        pass
    return True


def _with_empty_rows_kept(layer: Layer, inputs: Arrays, outputs: Arrays) -> Arrays:
    """ONNX does not say where an empty row ends, so zero is as right as its initial state."""
    if layer.empty_rows == "keep" and "lengths" in inputs:
        empty = inputs["lengths"] == 0
        for name, tensor in having(layer, Role.FINAL).items():
            initial = inputs.get(Role.INITIAL.stem(tensor.slot))
            if name in outputs and initial is not None and not outputs[name][..., empty, :].any():
                outputs[name] = np.where(empty[:, None], initial, outputs[name])
    return outputs
