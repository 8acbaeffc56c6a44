"""Finds the recurrent nodes of a model, wherever they lie."""

import re
from collections import ChainMap, Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from onnx import helper, shape_inference

from ...spec.words import printable
from ..naming import listed, names_a_recurrence
from .graphs import Graph, Model, Node, is_small, subgraphs, walk

ATTENTION, QUANTISED = "LinearAttention", "DynamicQuantizeLSTM"
# The operators that can be judged, each with its cell.
OPERATORS = {"RNN": "rnn", "LSTM": "lstm", "GRU": "gru", ATTENTION: "linear-attention"}
OPERATORS[QUANTISED] = "lstm"
# These only cache their inputs, as CausalConvWithState does, or could hold anything.
_STATEFUL = re.compile("State|^(EPContext|Snpe|ATen)$")


class Declared(NamedTuple):
    """What the file says or implies of a value."""

    element_type: int = 0
    shape: tuple[int | None, ...] | None = None

    def size(self, axis: int) -> int | None:
        return self.shape[axis] if self.shape and axis < len(self.shape) else None


class Site(NamedTuple):
    name: str  # printable, and unique in the file
    node: Node
    owners: tuple[Node, ...]  # the If, Loop and Scan nodes around it, outermost first
    scopes: tuple[Graph, ...]  # the main graph, and then one for each owner
    declared: Mapping[str, Declared]

    @property
    def operands(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.node.input)))


def declared_of(value: Any) -> Declared:
    tensor = value.type.tensor_type
    shape = tuple(each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim)
    return Declared(tensor.elem_type, shape if tensor.HasField("shape") else None)


def find_sites(model: Model, twin: Graph) -> list[Site]:
    """`twin` is from `with_shapes`."""
    found = [each for each in walk(model.graph) if is_recurrent(each[0])]
    typed = (scopes for node, _, scopes in walk(twin) if is_recurrent(node))
    sites: dict[str, Site] = {}
    copies: Counter[str] = Counter()
    known: dict[int, tuple[Graph, dict[str, Declared]]] = {}  # a graph's nodes share its record
    for (node, owners, scopes), twins in zip(found, typed, strict=True):
        name = stem = printable_name(node.name or node.op_type)
        while name in sites:
            copies[stem] += 1
            name = f"{stem}#{copies[stem] + 1}"
        known |= {id(each): (each, _declared(each)) for each in twins if id(each) not in known}
        declared = ChainMap(*(known[id(each)][1] for each in reversed(twins)))
        sites[name] = Site(name, node, owners, scopes, declared)
    return list(sites.values())


def stateful_operators(model: Model) -> Counter[str]:
    """Counts the other nodes that may carry a state, unless a recurrent node lies in them."""
    return Counter(
        printable_name(node.op_type)
        for node, _, _ in walk(model.graph)
        if _STATEFUL.search(str(node.op_type)) and not is_recurrent(node)
        if not any(is_recurrent(each) for inner in subgraphs(node) for each, _, _ in walk(inner))
    )


def is_recurrent(node: Node) -> bool:
    return names_a_recurrence(str(node.op_type))


def printable_name(name: str | bytes) -> str:
    """A name as reports show it, and as --node takes it."""
    return printable(name.decode(errors="backslashreplace") if isinstance(name, bytes) else name)


def with_shapes(model: Model) -> Graph:
    """A twin of the graph, without the weights: inference would copy those several times."""
    graph = model.graph
    inputs = {each.name: each for each in graph.input}
    for each in graph.initializer:
        if not is_small(each):
            inputs[each.name] = helper.make_tensor_value_info(each.name, each.data_type, each.dims)
    small = list(filter(is_small, graph.initializer))
    twin = helper.make_model(
        helper.make_graph(
            graph.node, "twin", inputs.values(), graph.output, small, value_info=graph.value_info
        ),
        opset_imports=model.opset_import,
    )
    with suppress(Exception):  # then only what the file declares is known
        twin = shape_inference.infer_shapes(twin, data_prop=True)
    return twin.graph


def _declared(graph: Graph) -> dict[str, Declared]:
    values = (*graph.output, *graph.value_info, *graph.input)
    known = {each.name: declared_of(each) for each in values}
    return known | {t.name: Declared(t.data_type, tuple(t.dims)) for t in graph.initializer}


def nothing_found(model: Model) -> str:
    counts = Counter(node.op_type for node, _, _ in walk(model.graph))
    del counts["Constant"]
    *others, last = OPERATORS
    return f"{', '.join(others)} or {last} node; it has {listed(counts)}"
