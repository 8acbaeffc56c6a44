"""LiteRT as a kernel. Its native code is loaded only when a model is run."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...data.packing import as_given, padded_inputs
from ...spec.findings import Finding, NoVerdict
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name, Role, Shape, having, suffixes
from ...spec.words import shortened
from ..interface import identify
from .litert_graph import Graph, Operator, Tensor, flatbuffer
from .litert_layers import SUPPORT, graph_of
from .runtime_form import run_plain
from .stream_kernel import Feed, StreamKernel

_STDERR = 2
# The errors in which LiteRT says what it lacks.
_REFUSALS = re.compile("unresolved custom op|Didn't find op for builtin|Select TensorFlow op")


class LiteRT:
    options = SUPPORT.opt_ins

    def __init__(self, resolver: str) -> None:
        self.resolver = resolver
        self.session: Session | None = None  # of a whole model, between its frames

    def interpreter(self, model: bytes) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        resolver = OpResolverType[self.resolver]
        return Interpreter(model_content=model, experimental_op_resolver_type=resolver)

    def __call__(self, layer: Layer, inputs: Arrays) -> Arrays:
        return run_plain(SUPPORT, self._run_stack, layer, inputs)

    def _run_stack(self, layer: Layer, given: Arrays) -> Arrays:
        inputs = padded_inputs(layer, given)
        x = inputs["x"]
        runs: list[Arrays] = []
        for sides in suffixes(layer):
            for side, suffix in enumerate(sides):
                order = slice(None, None, -1 if side or layer.reverse else 1)
                own = _inputs_of_one(layer, inputs, suffix, len(runs)) | {"x": x[order]}
                found = self.run_operator(graph_of(layer, own), layer, own, [len(x)])
                run = found.get(len(x), found[1])
                runs.append(run | {name: run[name][order] for name in layer.states if name in run})
            top = runs[-len(sides) :]
            x = np.concatenate([each["h"] for each in top], axis=-1)
        outputs = {"h": x}
        if all("c" in each for each in top):
            outputs["c"] = np.concatenate([each["c"] for each in top], axis=-1)
        for name, tensor in having(layer, Role.FINAL).items():
            outputs[name] = np.stack([each[name] for each in runs]).reshape(tensor.shape)
        return as_given(layer, outputs, given)

    def opened(self, layer: Layer, inputs: Arrays) -> Feed:
        """For a StreamKernel."""
        SUPPORT.require(layer)
        if layer.num_layers > 1 or layer.no_input_weights:
            raise NotImplementedError("a stream on LiteRT is one layer, with input weights")
        return _Stream(self, graph_of(layer, inputs), layer, inputs)

    def run_operator(
        self, graph: Graph, layer: Layer, inputs: Arrays, lengths: Collection[int]
    ) -> dict[int, Arrays]:
        """Runs a fused operator on x, (S, B, I), in calls of one step and of each other length.

        Only calls of one step show c. So a length is left out if it gives the same bits as those.
        """
        x, found = inputs["x"], dict[int, Arrays]()
        for steps in dict.fromkeys([1, *lengths]):
            feed = _Stream(self, graph, layer, inputs)
            calls = [feed({"x": x[at : at + steps]}) for at in range(0, len(x), steps)]
            outputs = calls[-1] | {"h": np.concatenate([each["h"] for each in calls])}
            if steps == 1 and "c" in layer.states:
                outputs["c"] = np.stack([each["c_last"] for each in calls])
            if steps == 1 or any(a.tobytes() != found[1][n].tobytes() for n, a in outputs.items()):
                found[steps] = outputs
        return found


def _inputs_of_one(layer: Layer, inputs: Arrays, suffix: str, position: int) -> Arrays:
    """The parameters and the initial states of one direction of one level, by their stems."""
    parameters = having(layer, Role.PARAMETER)
    own = {Name.parse(n).stem: inputs[n] for n, t in parameters.items() if t.suffix == suffix}
    for name in having(layer, Role.INITIAL).keys() & inputs.keys():
        own[name] = inputs[name].reshape(-1, *inputs[name].shape[-2:])[position]
    return own


class Session:
    """One interpreter. Its variables last from call to call."""

    def __init__(self, kernel: LiteRT, graph: Graph) -> None:
        self._numbers = {tensor.name: at for at, tensor in enumerate(graph.tensors)}
        self._shapes = {tensor.name: tensor.shape for tensor in graph.inputs}
        self._variables = [tensor.name for tensor in graph.tensors if tensor.variable]
        model = flatbuffer(graph)
        with _native_code():
            self._interpreter = kernel.interpreter(model)
            self._interpreter.allocate_tensors()

    def run(self, feeds: Mapping[str, Array], wanted: Collection[str]) -> Arrays:
        """Sets these inputs or variables, and reads those outputs or variables after one call."""
        interpreter, numbers = self._interpreter, self._numbers
        with _native_code():
            shapes = {name: feeds[name].shape for name in self._shapes}
            if shapes != self._shapes:
                # Allocating resets the variables.
                feeds = {n: interpreter.get_tensor(numbers[n]) for n in self._variables} | {**feeds}
                for name, shape in shapes.items():
                    interpreter.resize_tensor_input(numbers[name], shape)
                interpreter.allocate_tensors()
                self._shapes = shapes
            for name, array in feeds.items():
                interpreter.set_tensor(numbers[name], np.array(array, order="C"))
            interpreter.invoke()
            return {name: interpreter.get_tensor(numbers[name]) for name in wanted}


class _Stream:
    """Feeds blocks to the graph's last operator, which keeps the states in its variables."""

    def __init__(self, kernel: LiteRT, graph: Graph, layer: Layer, inputs: Arrays) -> None:
        self._graph, self._open = graph, partial(Session, kernel)
        self._session: Session | None = None
        variables = [each for each in graph.operators[-1].operands if each.variable]
        self._states = dict(zip(layer.states, variables, strict=True))
        self._initial = {
            variable.name: inputs[f"{state}0"]
            for state, variable in self._states.items()
            if f"{state}0" in inputs
        }

    def __call__(self, block: Arrays) -> Arrays:
        steps, rows, _ = block["x"].shape
        if not steps:
            return {}
        (x,), (y,) = self._graph.inputs, self._graph.outputs
        axes = (0, 1, 2) if self._graph.operators[-1].option("timeMajor") else (1, 0, 2)
        self._session = self._session or self._open(_sized(self._graph, steps, rows))
        feeds, self._initial = self._initial | {x.name: block["x"].transpose(axes)}, {}
        results = self._session.run(feeds, [each.name for each in (y, *self._states.values())])
        finals = {f"{s}_last": results[t.name] for s, t in self._states.items()}
        return {"h": results[y.name].transpose(axes), **finals}


def sizes_of(operator: Operator) -> tuple[int, int]:
    """The steps and the rows of a fused operator's input."""
    first, second, _ = operator.operands[0].shape
    return (first, second) if operator.option("timeMajor") else (second, first)


def _sized(graph: Graph, steps: int, rows: int) -> Graph:
    """The graph, with its last operator on so many steps and rows."""
    *others, operator = graph.operators
    sizes = (steps, rows) if operator.option("timeMajor") else (rows, steps)
    shapes: dict[Tensor, Shape] = {
        t: (*sizes, *t.shape[2:]) for t in (*graph.inputs, *graph.outputs)
    }
    for each in (each for each in operator.operands if each.variable):
        shapes[each] = rows, math.prod(each.shape) // sizes_of(operator)[1]
    new = {each: replace(each, shape=shape, signature=()) for each, shape in shapes.items()}
    x, y = new[graph.inputs[0]], new[graph.outputs[0]]
    inputs = [each and new.get(each, each) for each in operator.inputs]
    return Graph([x], [*others, replace(operator, inputs=inputs, outputs=[y])], [y], graph.metadata)


@contextmanager
def _native_code() -> Iterator[None]:
    """Drops LiteRT's log, which it writes even when all is well. Its errors come as exceptions."""
    kept = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), _STDERR)
        yield
    except (RuntimeError, ValueError) as problem:
        words = shortened(str(problem))
        if _REFUSALS.search(words):
            raise NotImplementedError(words) from problem
        raise NoVerdict(Finding("no-result", identify(problem), exception=words)) from problem
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)


optimised, reference = LiteRT("AUTO"), LiteRT("BUILTIN_REF")
stream = StreamKernel(optimised.opened)
stream.options = tuple(each for each in optimised.options if each != "batch-first")
