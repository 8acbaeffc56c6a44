"""Replaces each call of a model's own functions with the function's nodes."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from onnx import helper, inliner, shape_inference

from ...spec.errors import BadInput
from ..obstacles import brief
from .graphs import Graph, Model, Node, walk
from .sites import is_recurrent

# What inlining may add. A few kilobytes of functions that call each other can stand for any size.
MOST_ADDED = {"nodes": 100_000, "recurrent nodes": 2_000, "bytes": 500_000_000}

Function = Any  # onnx.FunctionProto
# The totals of MOST_ADDED; and under ("uses", name), how often a caller's attribute is copied.
Size = Counter[str | tuple[str, str]]


def inlined(path: str, model: Model) -> Model:
    try:
        _require_room(model)
        _settle_defaults(model)
        return _expanded(model)
    except MemoryError:
        raise
    except BadInput as problem:
        cause = str(problem)
    except RecursionError:
        cause = "its functions call themselves, or are nested too deeply"
    except Exception as problem:
        cause = f"onnx cannot inline its functions ({brief(problem)})"
    raise BadInput(f"{path}: {cause}; export it without functions")


def _by_call(model: Model) -> dict[tuple[str, str, str], Function]:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def _called(node: Node) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _require_room(model: Model) -> None:
    functions = _by_call(model)

    @cache
    def of_function(key: tuple[str, str, str]) -> Size:
        return of_nodes(functions[key].node)

    def of_nodes(nodes: Iterable[Node]) -> Size:
        total = Size()
        for node in nodes:
            given = {each.name: each for each in node.attribute}
            if function := functions.get(_called(node)):
                body = of_function(_called(node))
                total.update({unit: body[unit] for unit in MOST_ADDED})
                copied = [*given.values(), *function.attribute_proto]
                uses = [body["uses", each.name] for each in copied]
            else:
                copied, uses = list(given.values()), [1] * len(given)
                total["recurrent nodes"] += is_recurrent(node)
            total.update(nodes=1, bytes=sum(map(len, (node.name, *node.input, *node.output))))
            for attribute, count in zip(copied, uses, strict=True):
                total.update({key: count * n for key, n in of_attribute(attribute).items()})
        return total

    def of_attribute(attribute: Any) -> Size:
        if attribute.ref_attr_name:
            return Size({("uses", attribute.ref_attr_name): 1})
        graphs = [attribute.g] if attribute.HasField("g") else attribute.graphs
        if not graphs:
            return Size({"bytes": attribute.ByteSize()})
        stored = sum(each.ByteSize() for graph in graphs for each in graph.initializer)
        return of_nodes(node for graph in graphs for node in graph.node) + Size(bytes=stored)

    after = of_nodes(model.graph.node)
    functions.clear()
    added = after - of_nodes(model.graph.node)
    for unit, most in MOST_ADDED.items():
        if added[unit] > most:
            raise BadInput(f"inlining its functions would add more than the limit, {most:,} {unit}")


def _settle_defaults(model: Model) -> None:
    """Spells out each default at its call, since the inliner would drop the attribute.

    A function may pass on an attribute that it was not given, and then the next one's default
    holds. So it gets one copy for each set of attributes that it is called with.
    """
    originals = _by_call(model)
    copies: dict[tuple[tuple[str, str, str], frozenset[str]], Function] = {}

    def settle(body: Graph, given: frozenset[str]) -> None:
        for node, _, _ in walk(body):
            for at in reversed(range(len(node.attribute))):
                if (source := node.attribute[at].ref_attr_name) and source not in given:
                    del node.attribute[at]
            if not (function := originals.get(_called(node))):
                continue
            own = {each.name for each in node.attribute}
            node.attribute.extend(each for each in function.attribute_proto if each.name not in own)
            key = _called(node), frozenset(each.name for each in node.attribute)
            if key not in copies:
                copy = copies[key] = type(function)()
                copy.CopyFrom(function)
                copy.overload = str(len(copies))
                settle(copy, key[1])
            node.overload = copies[key].overload

    settle(model.graph, frozenset())
    del model.functions[:]
    model.functions.extend(copies.values())


def _expanded(model: Model) -> Model:
    domains = {each.domain for each in model.opset_import}
    for opset in (each for function in model.functions for each in function.opset_import):
        if opset.domain not in domains:
            domains.add(opset.domain)
            model.opset_import.append(opset)
    model = inliner.inline_local_functions(model)
    if model.functions:  # those of another operator set, whose conversion needs every type
        model.graph.value_info.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            for each in model.graph.initializer
        )
        model = shape_inference.infer_shapes(model)
        model = inliner.inline_local_functions(model, convert_version=True)
    return model
