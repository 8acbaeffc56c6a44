"""Holds a graph to what it declares. LiteRT would mend some clashes, and crash on others."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from ...kernels.adapters.litert_graph import Graph, Operator, Tensor
from ...kernels.adapters.litert_layers import LSTM
from ...spec.tensors import Array, Shape
from ..graph.structure import Nature
from ..obstacles import brief
from .lstm import expected_shapes
from .operators import MOST_ELEMENTS, NUMERIC, evaluator

_MOST_AXES = 16
_MOST_TRIED = 2**22  # elements of an operand, if the operator is to be tried for its shapes
_COUNTED = {"SPLIT": "numSplits", "SPLIT_V": "numSplits", "UNPACK": "num", "PACK": "valuesCount"}
# The numbers of their operands and results.
_ON_VARIABLES = {"VAR_HANDLE": (0, 1), "READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}


class Damaged(Exception):
    """The file contradicts itself. It holds the clash."""


def require_consistent(graph: Graph) -> None:
    for tensor in graph.tensors:
        _check_tensor(tensor)
    known = set(graph.inputs)
    for operator in graph.operators:
        _require_values(operator.operands, known)
        for tensor in operator.outputs:
            if tensor in known or tensor.constant:
                raise Damaged(f"{tensor.name} gets two values")
            known.add(tensor)
        for inner in operator.graphs:
            require_consistent(inner)
        _CHECKS.get(operator.kind, _check_plain)(operator)
    _require_values(graph.outputs, known)
    _check_variables(graph)


def _check_tensor(tensor: Tensor) -> None:
    shape, signature, count = tensor.shape, tensor.signature, math.prod(tensor.shape[:_MOST_AXES])
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0:
        raise Damaged(f"{tensor.name} has shape {shape[:_MOST_AXES]}")
    if signature and not _alike(shape, signature):
        raise Damaged(f"{tensor.name} has shape {shape}, but signature {signature[:_MOST_AXES]}")
    if tensor.data is None and count > MOST_ELEMENTS:
        raise Damaged(f"{tensor.name} has shape {shape}, over {MOST_ELEMENTS:,} elements")
    if tensor.data is None or tensor.sparsity or tensor.type not in NUMERIC:
        return
    if tensor.data.size != count * np.dtype(tensor.type).itemsize:
        raise Damaged(f"{tensor.name} has {tensor.data.size:,} bytes for {tensor.type} {shape}")


def _require_values(tensors: Sequence[Tensor], known: set[Tensor]) -> None:
    for tensor in tensors:
        if not (tensor in known or tensor.constant or tensor.variable or 0 in tensor.shape):
            raise Damaged(f"{tensor.name} is read, but has no value")


def _alike(shape: Shape, other: Shape) -> bool:
    pairs = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(a == b or -1 in (a, b) for a, b in pairs)


def _require_shape(tensor: Tensor, shape: Shape, operator: Operator) -> None:
    """A file gives no axes to a tensor whose rank it does not know."""
    if tensor.shape and not _alike(tensor.signature or tensor.shape, shape):
        raise Damaged(f"{tensor.name} has shape {tensor.shape}, where {operator.kind} has {shape}")


def _require_alike(tensor: Tensor, other: Tensor, operator: Operator) -> None:
    if other.shape:
        _require_shape(tensor, other.signature or other.shape, operator)


def _check_lstm(operator: Operator) -> None:
    try:
        for tensor, shapes in expected_shapes(operator):
            if tensor.shape not in shapes:
                raise ValueError(f"{tensor.name} has shape {tensor.shape}, not {shapes[0]}")
    except ValueError as problem:
        raise Damaged(f"in an LSTM, {problem}") from None


def _require_counts(operator: Operator, *counts: tuple[Sized, int]) -> None:
    if None in operator.inputs or any(len(items) != count for items, count in counts):
        raise Damaged(f"{operator.kind} has the wrong number of operands, results or graphs")


def _check_variables(graph: Graph) -> None:
    """The handle comes first among an operator's tensors, and then any value."""
    values: dict[Tensor, Tensor] = {}
    for operator in (each for each in graph.operators if each.kind in _ON_VARIABLES):
        inputs, outputs = _ON_VARIABLES[operator.kind]
        _require_counts(operator, (operator.inputs, inputs), (operator.outputs, outputs))
        handle, *others = *operator.operands, *operator.outputs
        if handle.type != "resource":
            raise Damaged(f"{handle.name} is no variable, but {handle.type}")
        for value in others:
            _require_alike(value, values.setdefault(handle, value), operator)


def _check_branch(branch: Operator) -> None:
    inputs = [(each.inputs, len(branch.inputs) - 1) for each in branch.graphs]
    outputs = [(each.outputs, len(branch.outputs)) for each in branch.graphs]
    _require_counts(branch, (branch.graphs, 2), *inputs, *outputs)


def _check_loop(loop: Operator) -> None:
    _require_counts(loop, (loop.graphs, 2))
    condition, body = loop.graphs
    carried = loop.inputs, loop.outputs, condition.inputs, body.inputs, body.outputs
    count = max(len(loop.inputs), 1)
    _require_counts(loop, (condition.outputs, 1), *((each, count) for each in carried))
    for operand, inner in zip(loop.operands, body.inputs, strict=True):
        _require_alike(inner, operand, loop)


def _can_be_tried(tensor: Tensor, operator: Operator) -> bool:
    """An integer may be a size, on which the result's shape depends, unless it is an index."""
    known = tensor.shape if tensor.type.startswith("float") else operator.kind == "GATHER"
    return bool(known) and -1 not in tensor.signature and math.prod(tensor.shape) <= _MOST_TRIED


def _stand_in(tensor: Tensor) -> Array:
    zero = np.zeros((), tensor.type)
    return tensor.array if tensor.constant else np.broadcast_to(zero, tensor.shape)


@np.errstate(all="ignore")
def _check_plain(operator: Operator) -> None:
    """Tries the operator on zeros, if no shape that it gets or gives can vary."""
    if field := _COUNTED.get(operator.kind):
        parts = operator.inputs if operator.kind == "PACK" else operator.outputs
        _require_counts(operator, (parts, operator.option(field)))
    try:
        nature, compute = evaluator(operator)
        if not operator.outputs:
            raise ValueError("it has no result")
        if nature is Nature.JUMP and operator.outputs[0].type != "bool":
            raise ValueError("its result is no bool")
        if not all(each.constant or _can_be_tried(each, operator) for each in operator.operands):
            return
        operands: list[Any] = [each and _stand_in(each) for each in operator.inputs]
        if nature in (Nature.PLAIN, Nature.JUMP):  # element by element, so one will do
            compute(*(each.flat[:1] for each in operands))
            shapes = [np.broadcast_shapes(*(each.shape for each in operands))]
        else:
            shapes = [np.shape(each) for each in compute(*operands)]
        pairs = list(zip(operator.outputs, shapes, strict=True))
    except NotImplementedError:
        return
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as problem:
        listed = ", ".join(f"{each.name} {each.shape}" for each in operator.operands[:4])
        raise Damaged(f"{operator.kind} cannot take {listed} ({brief(problem)})") from None
    for tensor, shape in pairs:
        _require_shape(tensor, shape, operator)


_CHECKS = {LSTM: _check_lstm, "IF": _check_branch, "WHILE": _check_loop}
