"""Finds the fused recurrent operators of a model, and the other places that may hold a state."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...kernels.adapters.litert_graph import Graph, Operator
from ..naming import names_a_recurrence

_FOLLOWED = ("WHILE", "IF")  # by the judge of graphs
_OPAQUE = ("CUSTOM", "DELEGATE", "STABLEHLO_CUSTOM_CALL")
_ONLY_FIRST = "a cell in plain operators is judged only in the file's first signature"


class Site(NamedTuple):
    name: str  # unique in the file
    operator: Operator
    graph: Graph
    owners: tuple[Operator, ...]  # that call its graph, outermost first
    lack: str = ""  # why a recurrence here would go unjudged, unless it is a fused operator


def kind_of(operator: Operator) -> str:
    return operator.custom or operator.kind


def is_recurrent(operator: Operator) -> bool:
    """Whether it is a fused layer, by its name or by the variable tensors of a custom one."""
    composite = (operator.option("name", b"") or b"").decode(errors="replace")
    variables = any(each.variable for each in operator.operands)
    stateful = operator.kind == "SVDF" or (variables and operator.kind in _OPAQUE)
    return stateful or names_a_recurrence(composite or kind_of(operator))


def find_sites(entries: list[Graph]) -> Iterator[Site]:
    """Each is named after its first result."""
    for entry in entries:
        for operator, graph, owners in entry.walk():
            if is_recurrent(operator):
                lack = ""
            elif not (lack := _out_of_sight(operator, owners, entry is entries[0])):
                continue
            named = (*operator.outputs, *operator.operands[::-1])
            yield Site(named[0].name if named else operator.kind, operator, graph, owners, lack)
        if entry is not entries[0] and (looped := _returned_input(entry)):
            yield Site(looped.outputs[0].name, looped, entry, (), _ONLY_FIRST)


def _out_of_sight(operator: Operator, owners: tuple[Operator, ...], first: bool) -> str:
    """Why the judge of graphs does not see this operator, if it may carry a state."""
    for tensor in (each for each in operator.operands if each.variable):
        return (
            f"it reads {tensor.name}, a variable tensor that a fused layer may overwrite. The "
            "converter can merge such a state with other zeros of its shape, which is a fault"
        )
    if operator.kind not in ("WHILE", "STABLEHLO_WHILE", "READ_VARIABLE"):
        return ""
    if not first:
        return _ONLY_FIRST
    if operator.kind == "READ_VARIABLE" and owners:
        return f"a variable is not followed into {owners[-1].kind}"
    kinds = [each.kind for each in (*owners, operator) if each.graphs]
    return next((f"{kind} is not looked into" for kind in kinds if kind not in _FOLLOWED), "")


def _returned_input(graph: Graph) -> Operator | None:
    """The first operator with an output of the graph that could be fed back as an input."""
    forms = {(each.type, each.shape) for each in graph.inputs}
    alike = {each for each in graph.outputs if (each.type, each.shape) in forms}
    return next((each for each in graph.operators if alike.intersection(each.outputs)), None)


def opaque_operators(entries: list[Graph]) -> Counter[str]:
    """Counts the other operators that could hold anything."""
    operators = (operator for entry in entries for operator, _, _ in entry.walk())
    return Counter(kind_of(op) for op in operators if op.kind in _OPAQUE and not is_recurrent(op))
