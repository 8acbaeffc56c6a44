"""The graph: typed values, and the nodes that define each of them once.

    graph := inputs, nodes, outputs
    node  := outputs = op(inputs; attributes)
    loop  := finals, histories = loop(initials, sequences; carried, steps, reverse, ...) { graph }

A loop's body takes the carried values and one slice of each sequence, and gives the new carried
values and one slice of each history. It may also read any value of the graphs around it.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .formats import Format

Shape = tuple[int, ...]


class GraphError(Exception):
    """The graph is ill-formed, or cannot be compiled as asked."""


@dataclass(slots=True, eq=False)
class Value:
    """A tensor. Values and nodes compare by identity, and never change."""

    name: str
    shape: Shape
    type: Format

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.type.name}{list(self.shape)}"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One operation. Its name seeds stochastic rounding, so copies of a node round alike."""

    name: str
    op: str
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    attrs: Mapping[str, Any]
    body: "Graph | None" = None
    backward: bool = False  # it belongs to the backward pass, or comes after it

    def __post_init__(self) -> None:
        self.inputs, self.outputs = tuple(self.inputs), tuple(self.outputs)

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def reads(self) -> tuple[Value, ...]:
        """The inputs, and whatever a loop's body takes from outside."""
        return (*self.inputs, *self.body.captured) if self.body else tuple(self.inputs)

    @property
    def in_place(self) -> int | None:
        """Which input's memory the result overwrites, if any."""
        return self.attrs.get("in_place")

    def replace(self, **changes: Any) -> "Node":
        return Node(**{field: getattr(self, field) for field in self.__slots__} | changes)


class Graph:
    def __init__(
        self, inputs: Iterable[Value], nodes: Iterable[Node], outputs: Iterable[Value]
    ) -> None:
        self.inputs = tuple(inputs)
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def captured(self) -> tuple[Value, ...]:
        """Values that are used here but defined outside, in order of first use."""
        used = [value for node in self.nodes for value in node.reads] + list(self.outputs)
        defined = {*self.inputs, *self.producers}
        return tuple(dict.fromkeys(value for value in used if value not in defined))

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        return Graph(self.inputs, nodes, self.outputs)

    def walk(self) -> Iterator[Node]:
        """Every node, those inside loops included."""
        for node in self.nodes:
            yield node
            if node.body:
                yield from node.body.walk()

    def substitute(self, replacements: Mapping[Value, Value]) -> "Graph":
        """The same graph, reading each replacement wherever it read the original."""

        def swap(values: Sequence[Value]) -> list[Value]:
            return [replacements.get(value, value) for value in values]

        nodes = [
            node.replace(
                inputs=swap(node.inputs), body=node.body and node.body.substitute(replacements)
            )
            for node in self.nodes
        ]
        return Graph(self.inputs, nodes, swap(self.outputs))

    def __str__(self) -> str:
        return "\n".join(_lines(self))


def _lines(graph: Graph) -> Iterator[str]:
    yield f"inputs {', '.join(map(repr, graph.inputs))}"
    for node in graph.nodes:
        arguments = [value.name for value in node.inputs]
        arguments += [f"{key}={getattr(attr, 'name', attr)}" for key, attr in node.attrs.items()]
        results = ", ".join(map(repr, node.outputs))
        yield f"{results}{' = ' if results else ''}{node.op}({', '.join(arguments)})"
        if node.body:
            yield from (f"  {line}" for line in _lines(node.body))
    yield f"outputs {', '.join(value.name for value in graph.outputs)}"
