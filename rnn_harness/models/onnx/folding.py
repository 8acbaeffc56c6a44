"""Computes those operands of a node that do not depend on the model's inputs."""

from collections.abc import Collection
from copy import copy
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ...spec.tensors import Array, Arrays
from .external import load
from .graphs import Node, ancestry, stored_in, subgraphs, walk
from .reading import ModelFile
from .running import evaluate
from .sites import Site


def constants_of(file: ModelFile, site: Site, fed: Collection[str]) -> Arrays:
    """`fed` names the inputs that were given, since one may override an initializer."""
    nodes = [_as_plain_cast(node, site) for graph in site.scopes for node in graph.node]
    stored: dict[str, Any] = {}
    varying = set(fed)
    for graph in site.scopes:
        own = stored_in(graph)
        stored |= own
        varying |= {each.name for each in graph.input} - own.keys()
    varying.update(name for node in nodes if _is_random(node) for name in node.output)
    sources = {name: ancestry(nodes, [name]) for name in site.operands}
    fixed = [name for name in site.operands if not sources[name] & varying]

    at_hand = {
        name: array_of(tensor, file.folder)
        for name in fixed
        if isinstance(tensor := stored.get(name), TensorProto)
    }
    wanted = [name for name in fixed if name not in at_hand]
    if not wanted:
        return at_hand
    needed = set().union(*(sources[name] for name in wanted))
    tensors = [stored[name] for name in needed & stored.keys()]
    copies = [helper.make_node("Identity", [name], [f"{name} folded"]) for name in wanted]
    graph = helper.make_graph(
        [*(node for node in nodes if needed.intersection(node.output)), *copies],
        "constants",
        [],
        [helper.make_empty_tensor_value_info(each.output[0]) for each in copies],
        [each for each in tensors if isinstance(each, TensorProto)],
        sparse_initializer=[each for each in tensors if not isinstance(each, TensorProto)],
    )
    versions = {"opset_imports": file.model.opset_import, "ir_version": file.model.ir_version}
    folded = evaluate(helper.make_model(graph, **versions), file.folder, {})
    return at_hand | dict(zip(wanted, folded.values(), strict=True))


def array_of(tensor: Any, folder: str) -> Array:
    """External data is read into a copy, so that the model stays small."""
    if not isinstance(tensor, TensorProto):  # it is sparse
        dense, at = array_of(tensor.values, folder), array_of(tensor.indices, folder)
        whole = np.zeros(tensor.dims, dense.dtype)
        whole.flat[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), whole.shape)] = dense
        return whole
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor = copy(tensor)
        load(tensor, folder)
    return np.asarray(numpy_helper.to_array(tensor))


def _as_plain_cast(node: Node, site: Site) -> Node:
    """Turns CastLike into Cast, since it takes only a type from its second input."""
    like = site.declared.get(node.input[-1]) if node.op_type == "CastLike" else None
    if like and like.element_type:
        return helper.make_node("Cast", node.input[:1], node.output, to=like.element_type)
    return node


def _is_random(node: Node) -> bool:
    inner = (each for graph in subgraphs(node) for each, _, _ in walk(graph))
    kinds = ("Random", "Bernoulli", "Multinomial")
    return any(each.op_type.startswith(kinds) for each in (node, *inner))
