"""Any ONNX runtime as a kernel."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from ...spec.findings import Finding, NoVerdict
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Role, having, trace_suffixes
from ..interface import OwnNode, describe_exception, identify
from . import onnx_attention
from .onnx_models import SUPPORT, Model, model_of, result_shapes
from .onnx_nodes import from_results, read_outputs
from .plain import run_plain

Evaluate = Callable[[Model, Arrays], Iterable[Any]]  # (model, feeds) -> the outputs, in order

_SLIPS = (NameError, AttributeError, ImportError, LookupError)  # a bug, in the file of `evaluate`
_LONGEST_MESSAGE = 400


class OnnxKernel:
    options = SUPPORT.opt_ins

    def __init__(self, evaluate: Evaluate) -> None:
        self.evaluate = evaluate

    def __call__(self, layer: Layer, inputs: Arrays) -> Arrays:
        if layer.cell in onnx_attention.SUPPORT.cells:
            return self._run_attention(layer, inputs)
        return run_plain(SUPPORT, self._run_stack, layer, inputs)

    def run_own(self, own: OwnNode, layer: Layer, inputs: Arrays) -> Arrays:
        """Run a file's node as it is. `layer` and `inputs` are what we read it as."""
        outputs: Arrays = {}
        for model in map(onnx.load_model_from_string, own.models):
            node, names = model.graph.node[0], [output.name for output in model.graph.output]
            results = self.run_model(model, {name: a.copy() for name, a in own.feeds.items()})
            outputs |= read_outputs(layer, node, dict(zip(names, results, strict=True)))
        if layer.empty_rows == "keep" and "lengths" in inputs:
            for name, tensor in having(layer, Role.FINAL).items():
                initial = inputs.get(Role.INITIAL.stem(tensor.slot))
                if name in outputs and initial is not None:
                    outputs[name] = _kept_if_zeroed(outputs[name], initial, inputs["lengths"] == 0)
        return outputs

    def run_model(self, model: Model, feeds: Arrays) -> list[Array]:
        """The graph's outputs. Only NotImplementedError is a refusal; any other may be a crash."""
        try:
            returned = self.evaluate(model, feeds)
            if isinstance(returned, Iterator):  # the runtime may not have run yet
                returned = list(returned)
        except NotImplementedError as problem:
            raise NotImplementedError(_shortened(str(problem))) from problem
        except Exception as problem:
            if self._is_own_slip(problem):
                raise
            words = _shortened(describe_exception(problem))
            raise NoVerdict(Finding("no-result", identify(problem), exception=words)) from problem
        names = ", ".join(output.name for output in model.graph.output)
        if not isinstance(returned, Iterable) or isinstance(returned, Mapping | str | np.ndarray):
            raise TypeError(f"evaluate must return a list [{names}], not {type(returned).__name__}")
        results = [np.array(result) for result in returned]  # a runtime may reuse its buffers
        if len(results) != len(model.graph.output):
            raise ValueError(f"evaluate must return [{names}], but its list has {len(results)}")
        return results

    def _is_own_slip(self, problem: Exception) -> bool:
        """Whether it is surely a bug in `evaluate` itself, which fails as any kernel's does."""
        frames = traceback.extract_tb(problem.__traceback__)[1:]
        if not _takes_two_arguments(self.evaluate):
            return True
        if not (frames and isinstance(problem, _SLIPS)):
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
            levels.append(
                from_results(layer, dict(zip(result_shapes(layer), results, strict=True)))
            )
            x = levels[-1]["h"]
        outputs = {"h": x}
        if layer.int8:  # its quantiser can be replayed only on the h of every level
            shown = zip(trace_suffixes(layer), levels, strict=True)
            outputs |= {"h" + suffix: level["h"] for suffix, level in shown}
        for name, tensor in having(layer, Role.FINAL).items():
            final = np.stack([level[name] for level in levels]).reshape(tensor.shape)
            initial = inputs.get(Role.INITIAL.stem(tensor.slot))
            if layer.empty_rows == "keep" and "lengths" in inputs and initial is not None:
                final = _kept_if_zeroed(final, initial, inputs["lengths"] == 0)
            outputs[name] = final
        return outputs


def _shortened(message: str) -> str:
    """On one line. The cause may be at either end."""
    line, half = " ".join(message.split()), _LONGEST_MESSAGE // 2
    return f"{line[:half]} ... {line[-half:]}" if len(line) > _LONGEST_MESSAGE else line


def _takes_two_arguments(function: Evaluate) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind("model", "feeds")
    except TypeError:
        return False
    except ValueError:  # a runtime's native function may have no signature
        pass
    return True


def _kept_if_zeroed(final: Array, initial: Array, empty: Array) -> Array:
    """ONNX does not say where an empty row ends, so zero is as right as its initial state."""
    return final if final[..., empty, :].any() else np.where(empty[:, None], initial, final)
