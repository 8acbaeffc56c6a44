"""Makes the graphs that are run from a file's: a part of it, or one that shows more."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...kernels.adapters.litert_graph import Graph, Operator, Tensor, constant

_FLAT = np.array([-1], np.int32)
# These rewrite the buffer of a loop's results, which is too large to keep from every turn.
_BUFFERING = ("SLICE", "CONCATENATION", "DYNAMIC_UPDATE_SLICE")


def cut_down(graph: Graph, outputs: Sequence[Tensor], given: Collection[Tensor] = ()) -> Graph:
    """Only what these outputs need. The given tensors become inputs."""
    makers = {each: op for op in graph.operators for each in op.outputs if each not in given}
    effects = [op for op in graph.operators if not op.outputs]  # which set variables and tables
    needed: set[Operator] = set()
    pending = [makers[each] for each in outputs if each in makers]
    while pending:
        if (operator := pending.pop()) not in needed:
            needed.add(operator)
            pending += [makers[each] for each in operator.operands if each in makers]
            if any(each.type == "resource" for each in operator.outputs):
                pending += effects
    operators = [each for each in graph.operators if each in needed]
    read = {*outputs, *(each for operator in operators for each in operator.operands)}
    inputs = [each for each in dict.fromkeys([*given, *graph.inputs]) if each in read]
    return Graph(inputs, operators, outputs, graph.metadata)


def tapped(graph: Graph, names: Collection[str]) -> tuple[Graph, dict[str, Tensor]]:
    """A twin of the graph; and for each of these values that it can show, its tensor there.

    A value in a loop leaves it as one more carried value, to which every turn adds.
    """
    taps, operators = {each.name: each for each in graph.tensors if each.name in names}, []
    for operator in graph.operators:
        if operator.kind == "WHILE":
            condition, body = map(replace, operator.graphs)
            buffers = {t.name for op in body.operators if op.kind in _BUFFERING for t in op.outputs}
            body, inner = tapped(body, set(names) - buffers)
            called = dict(zip(operator.called, ([condition], [body]), strict=True))
            operator = replace(operator, called=called)
            for name, tensor in inner.items():
                taps[name] = _carried_out(tensor, operator, condition, body)
        operators.append(operator)
    return replace(graph, operators=operators), taps


def _carried_out(tensor: Tensor, loop: Operator, condition: Graph, body: Graph) -> Tensor:
    """Changes the loop and its graphs, and returns its new output."""
    start, unread, earlier, flat, longer, result = (
        Tensor(f"{tensor.name}\n{at}", tensor.type, (0,), signature=(-1,)) for at in range(6)
    )
    body.operators = [
        *body.operators,
        Operator("RESHAPE", [tensor, constant(f"{tensor.name}\nflat", _FLAT)], [flat]),
        Operator("CONCATENATION", [earlier, flat], [longer], schema.ConcatenationOptionsT()),
    ]
    body.inputs, body.outputs = [*body.inputs, earlier], [*body.outputs, longer]
    loop.inputs, loop.outputs = [*loop.inputs, start], [*loop.outputs, result]
    condition.inputs = [*condition.inputs, unread]
    return result
