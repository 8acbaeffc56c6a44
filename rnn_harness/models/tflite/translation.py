"""Presents a TFLite graph to the judge of spelled-out cells."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ...kernels.adapters import litert_graph as litert
from ...kernels.adapters.litert_graph import Tensor
from ...spec.tensors import Array
from ..graph.pairing import says_state
from ..graph.structure import Block, Branch, Graph, Loop, Nature, Operator, Port
from ..obstacles import Obstacle, reading_a_node
from .editing import cut_down
from .operators import NUMERIC, evaluator, folded, fused_activation, variable_name
from .reading import text_of
from .sites import is_recurrent, kind_of

_RESULT_TYPES = {"float16": "half", "float32": "float"}


def translated(main: litert.Graph, aliases: Mapping[str, str]) -> tuple[Graph, dict[str, Tensor]]:
    """The graph, and the tensor that has each of its outputs."""
    variables = _Variables(main, translator := _Translator())
    hidden = dict.fromkeys(t.name for op, _, _ in main.walk() for t in op.operands if t.variable)
    operators = [Operator(name, "a variable tensor", [], [name]) for name in hidden]
    operators += [part for each in main.operators for part in variables.operators(each)]
    results, kept = {each.name: each for each in main.outputs}, {}
    for variable, tensor in variables.assigned.items():
        results[shown := f"{variable} (assigned)"], kept[shown] = tensor, variable
        operators.append(_move("ASSIGN_VARIABLE", tensor.name, shown))
    ports = {name: _port(name, tensor) for name, tensor in results.items()}
    ports |= {variable: _port(variable, results[shown]) for shown, variable in kept.items()}
    ports |= {each.name: _port(each.name, each) for each in main.inputs}
    for tensor in results.values():
        translator.name(tensor, _MAIN)
    graph = Graph(
        [*_frame_first(main), *kept.values()],
        operators,
        list(results),
        ports=ports | translator.ports,
        constants=translator.constants,
        weights=translator.weights,
        kept=kept,
        aliases=aliases,
    )
    return graph, results


def _frame_first(graph: litert.Graph) -> list[str]:
    """The inputs' names. Pairing expects the frame first, and the converter shuffles them."""
    forms = {(each.type, each.shape) for each in graph.outputs}

    def place(each: Tensor) -> tuple[bool, bool, int, str]:
        return (each.type, each.shape) in forms, says_state(each.name), len(each.name), each.name

    return [each.name for each in sorted(graph.inputs, key=place)]


def _port(name: str, tensor: Tensor) -> Port:
    shape = tuple(None if size < 0 else size for size in tensor.signature or tensor.shape)
    return Port(name, np.dtype(tensor.type) if tensor.type in NUMERIC else None, shape)


def _move(kind: str, source: str, target: str) -> Operator:
    return Operator(target, kind, [source], [target], Nature.MOVE, lambda value: [value])


class _Scope(NamedTuple):
    """The names in a graph that stands in for a call of it."""

    bound: Mapping[Tensor, str]  # its inputs, as the values that it is called on
    suffix: str  # for the others, as a loop's condition is there twice


_MAIN = _Scope({}, "")


class _Translator:
    def __init__(self) -> None:
        self.constants: dict[str, Callable[[], Array]] = {}
        self.ports: dict[str, Port] = {}
        self.weights = 0

    def name(self, tensor: Tensor | None, scope: _Scope) -> str:
        if tensor is None:
            return ""
        if not (tensor.constant or (0 in tensor.shape and not tensor.signature)):
            return scope.bound.get(tensor, tensor.name + scope.suffix)
        readable = tensor.type in NUMERIC and not tensor.sparsity
        if tensor.name not in self.constants:
            self.constants[tensor.name] = lambda: tensor.array if readable else np.zeros(0)
            self.weights += math.prod(tensor.shape)
        return tensor.name

    def operators(self, operator: litert.Operator, scope: _Scope) -> list[Operator]:
        inputs = [self.name(each, scope) for each in operator.inputs]
        outputs = [each.name + scope.suffix for each in operator.outputs]
        name, kind = (*outputs, operator.kind)[0], kind_of(operator)
        if kind == "WHILE":
            return list(self._loop(operator, inputs, outputs, scope.suffix))
        if kind == "IF":
            blocks = [self._block(each, inputs[1:], scope.suffix) for each in operator.graphs]
            return [Branch(name, kind, inputs[:1], outputs, blocks=blocks)]
        if is_recurrent(operator):
            read = [self.name(each, scope) for each in operator.operands if not each.variable]
            return [Operator(name, kind, read, outputs, Nature.LAYER)]
        try:
            nature, compute = evaluator(operator)
        except NotImplementedError as lacking:
            return [Operator(name, str(lacking), inputs, outputs)]
        result_type = _RESULT_TYPES.get(operator.outputs[0].type, "")
        own = Operator(name, kind, inputs, outputs, nature, compute, result_type)
        if not (activation := fused_activation(operator)):
            return [own]
        own.outputs = [f"{name} (before {activation})"]
        last = Operator(name, activation, own.outputs, outputs)
        if activation.startswith("RELU"):  # LiteRT fuses no other
            last.nature, last.compute = evaluator(litert.Operator(activation, [], []))
        return [own, last]

    def _block(self, graph: litert.Graph, operands: list[str], suffix: str) -> Block:
        scope = _Scope(dict(zip(graph.inputs, operands, strict=True)), suffix)
        operators = [part for each in graph.operators for part in self.operators(each, scope)]
        return Block([], operators, [self.name(each, scope) for each in graph.outputs])

    def _loop(
        self, loop: litert.Operator, inputs: list[str], outputs: list[str], suffix: str
    ) -> Iterator[Operator]:
        condition, body = loop.graphs
        name, carried = outputs[0], [each.name + suffix for each in body.inputs]
        self.ports |= {n: _port(n, each) for n, each in zip(carried, body.inputs, strict=True)}
        before, turn = self._block(condition, inputs, suffix), self._block(body, carried, suffix)
        after = self._block(condition, list(turn.outputs), f"{suffix} (again)")
        yield from before.operators
        yield Loop(
            name,
            "WHILE",
            ["", *before.outputs, *inputs],
            outputs,
            body=Block(
                [f"{name} (turn)", f"{name} (go)", *carried],
                [*turn.operators, *after.operators],
                [*after.outputs, *turn.outputs],
            ),
        )


class _Variables:
    """Follows the resource variables of the main graph, in which Keras keeps a stream's state."""

    def __init__(self, main: litert.Graph, translator: _Translator) -> None:
        self.assigned: dict[str, Tensor] = {}  # so far
        self._names: dict[Tensor | None, str] = {}  # by their handles
        self._translator = translator
        for operator, graph, owners in main.walk():
            if operator.kind == "VAR_HANDLE":
                self._names[operator.outputs[0]] = f"variable {text_of(variable_name(operator))}"
            elif [each.kind for each in (*owners, operator)] == ["CALL_ONCE", "ASSIGN_VARIABLE"]:
                handle, value = operator.operands
                with suppress(Obstacle), reading_a_node():
                    start = folded(cut_down(graph, [value]))
                    translator.constants[self._names[handle]] = start.copy

    def operators(self, operator: litert.Operator) -> list[Operator]:
        """What stands for any operator of the main graph."""
        variable = self._names.get((*operator.inputs, None)[0])
        if operator.kind == "CALL_ONCE":
            return []
        if variable and operator.kind == "ASSIGN_VARIABLE":
            self.assigned[variable] = operator.operands[1]
            return []
        if not variable or operator.kind != "READ_VARIABLE":
            return self._translator.operators(operator, _MAIN)
        source = self._translator.name(self.assigned.get(variable), _MAIN) or variable
        read = _move(operator.kind, source, operator.outputs[0].name)
        if source == variable and variable not in self._translator.constants:
            read.kind, read.compute = "READ_VARIABLE of an unknown start", None
            self._translator.constants[variable] = partial(np.zeros, operator.outputs[0].shape)
        return [read]
