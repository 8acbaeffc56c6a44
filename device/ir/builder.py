"""Builds a graph one operation at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .formats import FLOAT, Format
from .graph import Graph, GraphError, Node, Shape, Value
from .ops import OPS
from .permutation import Permutation
from .verify import check_node, verify

# (carried values, one slice of each sequence) -> (new carried values, one slice of each history)
LoopBody = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


class Builder:
    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []  # of the innermost open scope
        self.backward = False  # true once differentiation has begun
        self._prefix = ""
        self._names: Counter[str] = Counter()

    def finish(self, outputs: Sequence[Value]) -> Graph:
        graph = Graph(self.inputs, self.nodes, outputs)
        verify(graph)
        return graph

    @contextmanager
    def named(self, prefix: str) -> Iterator[None]:
        """Put `prefix/` before the names made inside, so that profiles say what a step is for."""
        outer, self._prefix = self._prefix, f"{self._prefix}{prefix}/"
        yield
        self._prefix = outer

    @contextmanager
    def scope(self) -> Iterator[list[Node]]:
        """Collect the nodes made inside in a list of their own: a loop's body."""
        outer, self.nodes = self.nodes, []
        yield self.nodes
        self.nodes = outer

    def name(self, stem: str) -> str:
        stem = self._prefix + stem
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}.{self._names[stem]}"

    def value(self, stem: str, shape: Shape, type: Format) -> Value:
        return Value(self.name(stem), shape, type)

    def input(self, name: str, shape: Shape, type: Format) -> Value:
        self.inputs.append(self.value(name, shape, type))
        return self.inputs[-1]

    def apply(
        self, op: str, *inputs: Value, type: Format | None = None, name: str = "", **attrs: Any
    ) -> Value:
        """Add any single-result operation. The result has the last input's type by default."""
        shape = OPS[op].shape([value.shape for value in inputs], attrs)
        output = self.value(name or op, shape, type or inputs[-1].type)
        node = Node(output.name, op, inputs, [output], attrs, backward=self.backward)
        check_node(node)
        self.nodes.append(node)
        return output

    # Views

    def slice(self, value: Value, axis: int, start: int, stop: int) -> Value:
        if (start, stop) == (0, value.shape[axis]):
            return value
        return self.apply("slice", value, axis=axis % len(value.shape), start=start, stop=stop)

    def split(self, value: Value, parts: int, axis: int = -1) -> list[Value]:
        size = value.shape[axis] // parts
        return [self.slice(value, axis, part * size, (part + 1) * size) for part in range(parts)]

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if len(values) == 1:
            return values[0]
        return self.apply("concat", *values, axis=axis % len(values[0].shape))

    def pad(self, value: Value, starts: Sequence[int], shape: Shape) -> Value:
        """`value` at `starts` in a tensor of zeros."""
        # Adding -0 changes no bit, where adding +0 would turn a -0 into +0. pad-sum relies on it.
        zero = self.constant(-0.0, value.type)
        return self.apply("pad", value, zero, starts=tuple(starts), shape=shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return value if shape == value.shape else self.apply("reshape", value, shape=shape)

    def rows(self, value: Value) -> Value:
        """The value as a matrix whose columns are its last axis."""
        return self.reshape(value, (math.prod(value.shape[:-1]), value.shape[-1]))

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return value if shape == value.shape else self.apply("broadcast", value, shape=shape)

    def transpose(self, value: Value, axes: Sequence[int] = (1, 0)) -> Value:
        return self.apply("transpose", value, axes=tuple(axes))

    def permute(self, value: Value, rows: Permutation) -> Value:
        return self.apply("permute", value, rows=rows)

    def constant(self, number: float, type: Format, shape: Shape = (1,)) -> Value:
        return self.broadcast(self.apply("constant", type=type, value=number), shape)

    # Arithmetic

    def elementwise(self, op: str, *inputs: Value, **options: Any) -> Value:
        """Apply `op` after broadcasting the inputs to one shape."""
        shapes = {value.shape for value in inputs}
        try:
            shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise GraphError(f"{op}: cannot broadcast {list(inputs)} to one shape") from None
        return self.apply(op, *(self.broadcast(value, shape) for value in inputs), **options)

    def add(self, a: Value, b: Value, **options: Any) -> Value:
        return self.elementwise("add", a, b, **options)

    def multiply(self, a: Value, b: Value, **options: Any) -> Value:
        return self.elementwise("multiply", a, b, **options)

    def one_minus(self, value: Value) -> Value:
        return self.elementwise("subtract", self.constant(1, value.type), value)

    def scale(self, value: Value, factor: float) -> Value:
        return self.apply("scale", value, factor=factor)

    def cast(self, value: Value, type: Format) -> Value:
        return value if value.type == type else self.apply("cast", value, type=type)

    def narrowed(self, value: Value, type: Format) -> Value:
        """Rounds the value to `type`, and widens it again. Its gradient is not rounded."""
        if value.type == type:
            return value
        return self.apply("widen", self.apply("cast", value, type=type), value)

    def select(self, mask: Value, chosen: Value | None, otherwise: Value | None) -> Value:
        """`chosen` where the mask is non-zero, else `otherwise`. None stands for zeros."""
        type = (chosen or otherwise or mask).type
        chosen, otherwise = (side or self.constant(0, type) for side in (chosen, otherwise))
        return self.elementwise("select", mask, chosen, otherwise)

    def activate(self, activation: str, value: Value, **options: Any) -> Value:
        return value if activation == "identity" else self.apply(activation, value, **options)

    def matmul(self, left: Value, right: Value, partials: Format = FLOAT, **options: Any) -> Value:
        """With `plan_rows=n`, split the work as for n rows, which fixes the order of the sums."""
        return self.apply("matmul", left, right, partials=partials, **options)

    # Time, and values for the host

    def loop(
        self,
        body: LoopBody,
        initial: Sequence[Value],
        sequences: Sequence[Value],
        *,
        reverse: bool = False,
        first: int = 0,
        stride: int = 1,
        batch_weights: bool = True,
        recompute: bool = False,
    ) -> tuple[list[Value], list[Value]]:
        """Run `body` over the first axis of the sequences; return final values and histories.

        Iteration i is time step `first + i * stride`, counted from the enclosing loop's step.
        With `batch_weights`, a weight's gradient is one matmul after the backward loop;
        without, it is added up iteration by iteration. With `recompute`, only the initial values
        are kept for the backward pass, which runs the loop again.
        """
        carried = [self.value("carried", value.shape, value.type) for value in initial]
        slices = [self.value("slice", value.shape[1:], value.type) for value in sequences]
        with self.scope() as nodes:
            updated, results = body(carried, slices)
        attrs = {
            "carried": len(carried),
            "steps": sequences[0].shape[0],
            "reverse": reverse,
            "first": first,
            "stride": stride,
            "batch_weights": batch_weights,
            **({"recompute": True} if recompute else {}),
        }
        graph = Graph([*carried, *slices], nodes, [*updated, *results])
        outputs = self.add_loop(graph, [*initial, *sequences], attrs)
        return outputs[: len(carried)], outputs[len(carried) :]

    def add_loop(self, body: Graph, inputs: Sequence[Value], attrs: dict[str, Any]) -> list[Value]:
        carried = attrs["carried"]
        outputs = [self.value("state", value.shape, value.type) for value in body.outputs[:carried]]
        outputs += [self.history(value, attrs["steps"]) for value in body.outputs[carried:]]
        node = Node(self.name("loop"), "loop", inputs, outputs, attrs, body, self.backward)
        check_node(node)
        self.nodes.append(node)
        return outputs

    def history(self, value: Value, steps: int) -> Value:
        return Value(f"history({value.name})", (steps, *value.shape), value.type)

    def emit(self, label: str, value: Value) -> None:
        """Stream the rows of `value` to the host, which joins them in the order of time."""
        node = Node(self.name("emit"), "emit", [value], [], {"label": label}, None, self.backward)
        self.nodes.append(node)

    def watch(self, label: str, value: Value) -> Value:
        """`value` itself; its gradient will be emitted under `label`."""
        return self.apply("watch", value, label=label)
