"""Which inputs a node may overwrite with its result."""

from .graph import Graph, Node, Value
from .ops import KEEP_ELEMENT_ORDER, Kind, kind_of


def _bases(graph: Graph) -> dict[Value, set[Value]]:
    """For each value that the graph's own nodes define, those of them whose memory it shows."""
    bases: dict[Value, set[Value]] = {}
    for node in graph.nodes:
        if kind_of(node) is Kind.VIEW:
            bases[node.output] = {base for value in node.inputs for base in bases.get(value, ())}
        else:
            bases |= {value: {value} for value in node.outputs}
    return bases


def _buffer_behind(graph: Graph, value: Value) -> Value | None:
    """The computed value that this one shows whole and in order.

    Inputs and constants must survive a run, and what a loop's body takes from outside must
    survive an iteration, so none of them counts.
    """
    node = graph.producers.get(value)
    if node and node.op in KEEP_ELEMENT_ORDER:
        return _buffer_behind(graph, node.inputs[0])
    return value if node and node.inputs and kind_of(node) is not Kind.VIEW else None


def overwritable(graph: Graph) -> dict[Node, list[int]]:
    """For each node outside the graph's loops, the inputs that fit its result and die with it."""
    bases = _bases(graph)
    last_reader = {
        base: node for node in graph.nodes for value in node.reads for base in bases.get(value, ())
    }
    for value in graph.outputs:
        for base in bases.get(value, ()):
            last_reader.pop(base, None)
    return {
        node: [
            position
            for position, value in enumerate(node.inputs)
            if (value.shape, value.type) == (node.output.shape, node.output.type)
            and (buffer := _buffer_behind(graph, value))
            and last_reader.get(buffer) is node
        ]
        for node in graph.nodes
        if kind_of(node) in (Kind.ELEMENTWISE, Kind.ROWWISE) and node.op != "accumulate"
    }
