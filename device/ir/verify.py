"""The rules that a graph must satisfy when it is built, and again after every pass."""

from collections.abc import Iterable

from .graph import Graph, GraphError, Node, Value
from .ops import OPS, Kind, kind_of, require
from .overwriting import overwritable


def verify(graph: Graph) -> None:
    _verify_scope(graph, set(), set())


def _verify_scope(graph: Graph, outer: set[Value], defined: set[Value]) -> None:
    visible = set(outer)

    def define(values: Iterable[Value]) -> None:
        for value in values:
            require(value not in defined, f"{value.name} is defined twice")
            defined.add(value)
            visible.add(value)

    def use(values: Iterable[Value]) -> None:
        for value in values:
            require(value in visible, f"{value.name} is used where it is not defined")

    define(graph.inputs)
    for node in graph.nodes:
        use(node.inputs)
        check_node(node)
        if node.body:
            _verify_scope(node.body, visible, defined)
        define(node.outputs)
    use(graph.outputs)
    _check_overwrites(graph)


def _check_overwrites(graph: Graph) -> None:
    in_place = [node for node in graph.nodes if node.in_place is not None]
    allowed = overwritable(graph) if in_place else {}
    for node in in_place:
        require(
            node.in_place in allowed.get(node, ()),
            f"{node.op} {node.name} cannot run in place: its input is still needed, "
            "or has no memory of its own that fits the result",
        )


def check_node(node: Node) -> None:
    """Check one node's shapes and types."""
    try:
        if node.body:
            _check_loop(node, node.body)
        elif kind_of(node) is not Kind.EMIT:
            _check_operation(node)
    except GraphError as problem:
        raise GraphError(f"{node.op} {node.name}: {problem}") from None


def _check_operation(node: Node) -> None:
    shape = OPS[node.op].shape([value.shape for value in node.inputs], node.attrs)
    require(shape == node.output.shape, f"gives {shape}, not {node.output.shape}")
    places = [*enumerate(node.inputs), (-1, node.output)]
    typed = [value for place, value in places if place not in OPS[node.op].any_type]
    require(len({value.type for value in typed}) == 1, f"types differ: {typed}")


def _check_loop(node: Node, body: Graph) -> None:
    carried, steps = node.attrs["carried"], node.attrs["steps"]
    for outside, inside in ((node.inputs, body.inputs), (node.outputs, body.outputs)):
        require(len(outside) == len(inside), "its body has other inputs or outputs")
        for position, (whole, part) in enumerate(zip(outside, inside, strict=True)):
            shape = part.shape if position < carried else (steps, *part.shape)
            require((whole.shape, whole.type) == (shape, part.type), f"{part} does not fit {whole}")
    for before, after in zip(body.inputs[:carried], body.outputs, strict=False):
        same = (before.shape, before.type) == (after.shape, after.type)
        require(same, f"{before} is carried on as {after}")
