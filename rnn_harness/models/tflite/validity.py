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
from .operators import MOST_ELEMENTS, NUMERIC, is_quantised, unchecked_evaluator, variable_name

_MOST_AXES = 16
_MOST_TRIED = 2**22  # elements of an operand, if the operator is to be tried for its shapes
_COUNTED = {"SPLIT": "numSplits", "SPLIT_V": "numSplits", "UNPACK": "num", "PACK": "valuesCount"}
_WITHOUT_SIZES = "GATHER", "CONCATENATION", "PACK"  # among their operands
_BY_ROWS = Nature.PLAIN, Nature.ACTIVATION, Nature.PRODUCT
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
    values: dict[object, Tensor] = {}
    names: dict[Tensor, object] = {}  # by handle, since graphs share a variable by its name
    for operator in (each for each, _, _ in graph.walk() if each.kind in _ON_VARIABLES):
        inputs, outputs = _ON_VARIABLES[operator.kind]
        _require_counts(operator, (operator.inputs, inputs), (operator.outputs, outputs))
        handle, *others = *operator.operands, *operator.outputs
        if handle.type != "resource":
            raise Damaged(f"{handle.name} is no variable, but {handle.type}")
        if operator.kind == "VAR_HANDLE":
            names[handle] = variable_name(operator)
        for value in others:
            _require_alike(value, values.setdefault(names.get(handle, handle), value), operator)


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
    for first, *others in zip(loop.operands, *carried[1:], strict=True):
        for other in others:
            _require_alike(other, first, loop)


def _check_quantiser(operator: Operator) -> None:
    _require_counts(operator, (operator.inputs, 1), (operator.outputs, 1))
    _require_alike(operator.outputs[0], operator.operands[0], operator)


def _can_be_tried(tensor: Tensor, operator: Operator, nature: Nature) -> bool:
    """An integer may be a size, on which the result's shape depends.

    Open rows are tried as one row, where any number of them has to suit the operator.
    """
    if tensor.type not in NUMERIC or tensor.sparsity:
        return False
    if tensor.constant and not is_quantised(tensor):
        return True
    sizes = not (_is_real(tensor) or operator.kind in _WITHOUT_SIZES)
    known = not sizes and (tensor.shape or (operator.kind == "GATHER" and not _is_real(tensor)))
    by_rows = nature in _BY_ROWS and operator.kind != "BATCH_MATMUL" and len(tensor.shape) > 1
    fixed = -1 not in tensor.signature[by_rows:]
    return bool(known) and fixed and math.prod(tensor.shape) <= _MOST_TRIED


def _is_real(tensor: Tensor) -> bool:
    return tensor.type.startswith("float") or is_quantised(tensor)


def _stand_in(tensor: Tensor) -> Array:
    if tensor.constant and not is_quantised(tensor):
        return tensor.array
    shape = [abs(size) for size in tensor.signature or tensor.shape]
    return np.broadcast_to(np.zeros((), np.float32 if _is_real(tensor) else tensor.type), shape)


@np.errstate(all="ignore")
def _check_plain(operator: Operator) -> None:
    """Tries the operator on zeros, if no shape that it gets or gives can vary."""
    if field := _COUNTED.get(operator.kind):
        parts = operator.inputs if operator.kind == "PACK" else operator.outputs
        _require_counts(operator, (parts, operator.option(field)))
    try:
        nature, compute = unchecked_evaluator(operator)
        if not operator.outputs:
            raise ValueError("it has no result")
        if nature is Nature.JUMP and operator.outputs[0].type != "bool":
            raise ValueError("its result is no bool")
        if not all(_can_be_tried(each, operator, nature) for each in operator.operands):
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
    open_rows = any(-1 in each.signature for each in operator.operands)
    for tensor, shape in pairs:
        if open_rows:  # which may be broadcast, or be joined with other axes
            shape = tuple(-1 if size == 1 or not at else size for at, size in enumerate(shape))
        _require_shape(tensor, shape, operator)


_CHECKS = {
    LSTM: _check_lstm,
    "IF": _check_branch,
    "WHILE": _check_loop,
    "QUANTIZE": _check_quantiser,
}
