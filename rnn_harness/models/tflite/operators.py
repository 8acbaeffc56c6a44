"""LiteRT's plain operators in float64: those of a recurrent cell, and of what lies around one."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...kernels.adapters.litert_graph import ACTIVATIONS, Graph, Operator, Tensor
from ...spec.tensors import Array
from ..graph.structure import Compute, Nature

NUMERIC: tuple[str, ...] = ("bool", "float16", "float32", "float64")
NUMERIC += tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
MOST_ELEMENTS = 2**28  # of a tensor that the file does not hold
_TABLE: dict[str, tuple[Nature, Callable[..., Any]]] = {}


class Evaluator(NamedTuple):
    nature: Nature
    compute: Compute


def evaluator(operator: Operator) -> Evaluator:
    """Leaves out a fused activation. An operator or a form that we lack raises, by its name."""
    kind = operator.custom or operator.kind
    if operator.kind not in _TABLE:
        raise NotImplementedError(kind)
    # Weights may be stored in any type. Nothing else may be quantised.
    tensors = [*operator.operands, *operator.outputs]
    stored = operator.operands[:1] if kind == "DEQUANTIZE" else []
    for tensor in tensors:
        if tensor.type not in NUMERIC or tensor.sparsity:
            raise NotImplementedError(f"{'sparse' if tensor.sparsity else tensor.type} {kind}")
        if is_quantised(tensor) and not (tensor in stored and tensor.constant):
            hybrid = tensor.constant and not any(map(is_quantised, operator.outputs))
            raise NotImplementedError(f"{'hybrid ' if hybrid else ''}{tensor.type} {kind}")
    return unchecked_evaluator(operator)


def unchecked_evaluator(operator: Operator) -> Evaluator:
    """Takes every tensor for a float or a plain integer. Its shapes hold in any case."""
    if operator.kind not in _TABLE:
        raise NotImplementedError(operator.kind)
    nature, function = _TABLE[operator.kind]

    def compute(*operands: Any) -> Sequence[Any]:
        results = function(operator, *operands)
        return results if isinstance(results, list) else [np.asarray(results)]

    return Evaluator(nature, compute)


def fused_activation(operator: Operator) -> str:
    """The kind of operator that is applied to the result, if there is one."""
    code = operator.option("fusedActivationFunction") if operator.kind in _TABLE else 0
    return ACTIVATIONS.get(code, f"activation {code}") if code else ""


def folded(graph: Graph) -> Array:
    """The one output of a graph without inputs, such as weights that are stored as float16."""
    values = {each: each.array for each in graph.tensors if each.constant and each.type in NUMERIC}
    for operator in graph.operators:
        if activation := fused_activation(operator):
            raise NotImplementedError(activation)
        results = evaluator(operator).compute(*(each and values[each] for each in operator.inputs))
        values.update(zip(operator.outputs, results, strict=True))
    return values[graph.outputs[0]].astype(graph.outputs[0].type)


def variable_name(handle: Operator) -> bytes:
    """Of the resource variable that a VAR_HANDLE stands for."""
    return b"".join(handle.option(field, b"") or b"" for field in ("container", "sharedName"))


def is_quantised(tensor: Tensor) -> bool:
    return "int" in tensor.type and tensor.scales.size > 0


def _sized(shape: Any) -> tuple[int, ...]:
    """A shape that an operand asks for."""
    sizes = tuple(np.ravel(shape).tolist())
    if math.prod(sizes) > MOST_ELEMENTS:
        raise ValueError(f"a result of shape {sizes} is too large")
    return sizes


def _dequantize(operator: Operator, x: Array) -> Array:
    stored = operator.operands[0]
    if not is_quantised(stored):
        return x
    shape = [-1 if axis == stored.quantization.quantizedDimension else 1 for axis in range(x.ndim)]
    scales = stored.scales.astype(np.float64).reshape(shape)
    return np.asarray((x - stored.zero_points.reshape(shape)) * scales)


def _cast(operator: Operator, x: Array) -> Array:
    wanted = np.dtype(operator.outputs[0].type)
    return x.astype(np.float64 if wanted.kind == "f" else wanted)


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else np.trunc(a / b).astype(a.dtype))


def _fully_connected(operator: Operator, x: Array, w: Array, b: Array | None = None) -> Array:
    if operator.option("weightsFormat"):
        raise NotImplementedError("shuffled weights")
    units, width = w.shape
    y = x.reshape(-1, width) @ w.T + (0 if b is None else b.reshape(units))
    return np.asarray(y.reshape(*x.shape[:-1], units) if operator.option("keepNumDims") else y)


def _batch_matmul(operator: Operator, a: Array, b: Array) -> Array:
    a, b = (m.mT if operator.option(turned) else m for m, turned in ((a, "adjX"), (b, "adjY")))
    return np.asarray(a @ b)


def _windows(operator: Operator, x: Array, size: Sequence[int], fill: float = 0) -> Array:
    """The window of each result, as (rows, height, width, channels, *size)."""
    strides = [operator.option(f"stride{axis}") for axis in "HW"]
    steps = [operator.option(f"dilation{axis}Factor", 1) for axis in "HW"]
    spans = [(count - 1) * step + 1 for count, step in zip(size, steps, strict=True)]
    if operator.option("padding") == schema.Padding.SAME:
        axes = zip(x.shape[1:3], strides, spans, strict=True)
        lacking = [max((n - 1) // stride * stride + span - n, 0) for n, stride, span in axes]
        x = _pad(x, [(0, 0), *((n // 2, n - n // 2) for n in lacking), (0, 0)], fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axis=(1, 2))
    return np.asarray(windows[:, :: strides[0], :: strides[1], :, :: steps[0], :: steps[1]])


def _conv(operator: Operator, x: Array, w: Array, b: Array | None = None) -> Array:
    if x.shape[3] != w.shape[3] and not x.shape[3] % w.shape[3]:
        raise NotImplementedError("groups")
    y = np.tensordot(_windows(operator, x, w.shape[1:3]), w, ((4, 5, 3), (1, 2, 3)))
    return y if b is None else np.asarray(y + b)


def _depthwise_conv(operator: Operator, x: Array, w: Array, b: Array | None = None) -> Array:
    weights = w.reshape(*w.shape[1:3], x.shape[3], -1)
    y = np.einsum("nyxchw,hwcm->nyxcm", _windows(operator, x, w.shape[1:3]), weights)
    return np.asarray(y.reshape(*y.shape[:3], -1) + (0 if b is None else b))


def _pool(reduce: Callable[..., Any], operator: Operator, x: Array) -> Any:
    size = operator.option("filterHeight"), operator.option("filterWidth")
    inside = _windows(operator, np.ones(x.shape, bool), size)
    return reduce(_windows(operator, x, size), axis=(4, 5), where=inside)


def _reduce(reduce: Callable[..., Any], operator: Operator, x: Array, axes: Array) -> Any:
    chosen = tuple({axis % x.ndim for axis in axes.ravel().tolist()}) if x.ndim else ()
    return reduce(x, axis=chosen, keepdims=bool(operator.option("keepDims")))


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _gelu(operator: Operator, x: Array) -> Array:
    if operator.option("approximate"):
        return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
    return np.asarray(x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2)


def _reshape(operator: Operator, x: Array, shape: Array | None = None) -> Array:
    if shape is None or shape.ndim != 1:
        listed = operator.option("newShape", None)
        shape = np.array([] if listed is None or list(listed) == [0] else listed, int)
    return x.reshape(shape)


def _squeeze(operator: Operator, x: Array) -> Array:
    axes = operator.option("squeezeDims", None)
    return x.squeeze(None if axes is None or not len(axes) else tuple(axes))


def _split_v(operator: Operator, x: Array, sizes: Array, axis: Array) -> list[Array]:
    sizes = np.where(sizes < 0, x.shape[axis.item()] - sizes.sum() - 1, sizes)
    return np.split(x, np.cumsum(sizes)[:-1], axis.item())


def _slice(x: Array, begin: Array, size: Array) -> Array:
    return x[tuple(slice(a, None if n < 0 else a + n) for a, n in zip(begin, size, strict=True))]


def _strided_slice(operator: Operator, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    def index() -> Iterator[Any]:
        for axis, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
            masks = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
            has = {mask for mask in masks if operator.option(f"{mask}Mask") >> axis & 1}
            if has & {"ellipsis", "newAxis"}:
                yield ... if "ellipsis" in has else None
            elif "shrinkAxis" in has:
                yield 0 if "begin" in has else start
            else:
                yield slice(None if "begin" in has else start, None if "end" in has else stop, step)

    if operator.option("offset"):
        raise NotImplementedError("an end that is an offset")
    return np.asarray(x[tuple(index())])


def _gather(operator: Operator, x: Array, indices: Array) -> Array:
    if operator.option("batchDims"):
        raise NotImplementedError("batch_dims")
    return np.asarray(x.take(indices, operator.option("axis")))


def _update_slice(x: Array, update: Array, start: Array) -> Array:
    result = x.copy()
    start = np.clip(start, 0, np.subtract(x.shape, update.shape))
    _slice(result, start, np.array(update.shape))[...] = update
    return result


def _select(condition: Array, a: Array, b: Array) -> Array:
    """A condition of one axis chooses rows."""
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _pad(x: Array, widths: Any, fill: Any = 0) -> Array:
    _sized(x.shape + np.sum(widths, axis=1))
    return np.pad(x, widths, constant_values=np.asarray(fill).item())


def _tile(x: Array, counts: Array) -> Array:
    _sized(counts.astype(np.int64) * x.shape)
    return np.tile(x, counts)


def _define(nature: Nature, **functions: Callable[..., Any]) -> None:
    """For functions that take the operator, for its options, and then its operands."""
    _TABLE.update({kind: (nature, function) for kind, function in functions.items()})


def _define_bare(nature: Nature, **functions: Callable[..., Any]) -> None:
    """For functions of the operands alone."""
    _define(nature, **{kind: partial(_without_options, f) for kind, f in functions.items()})


def _without_options(function: Callable[..., Any], _: Operator, *operands: Any) -> Any:
    return function(*operands)


# fmt: off
_define_bare(Nature.SHAPE, SHAPE=lambda x: np.array(x.shape, np.int32), ZEROS_LIKE=np.zeros_like)
_define_bare(
    Nature.MOVE, TRANSPOSE=np.transpose, SLICE=_slice, TILE=_tile, PAD=_pad, PADV2=_pad,
    EXPAND_DIMS=lambda x, axis: np.expand_dims(x, axis.item()),
    REVERSE_V2=lambda x, axes: np.flip(x, tuple(axes.ravel())),
    EMBEDDING_LOOKUP=lambda indices, x: x.take(indices, 0),
    BROADCAST_TO=lambda x, shape: np.broadcast_to(x, _sized(shape)),
    FILL=lambda shape, x: np.broadcast_to(x, _sized(shape)),
    SELECT=_select, SELECT_V2=np.where, DYNAMIC_UPDATE_SLICE=_update_slice,
)
_define(
    Nature.MOVE, RESHAPE=_reshape, SQUEEZE=_squeeze, STRIDED_SLICE=_strided_slice, GATHER=_gather,
    CONCATENATION=lambda op, *parts: np.concatenate(parts, op.option("axis")),
    PACK=lambda op, *parts: np.stack(parts, op.option("axis")),
    UNPACK=lambda op, x: list(np.moveaxis(x, op.option("axis"), 0)),
    SPLIT=lambda op, axis, x: np.split(x, len(op.outputs), axis.item()),
    SPLIT_V=_split_v, CAST=_cast, DEQUANTIZE=_dequantize,
    REDUCE_MAX=partial(_reduce, np.max), REDUCE_MIN=partial(_reduce, np.min),
    REDUCE_ANY=partial(_reduce, np.any), REDUCE_ALL=partial(_reduce, np.all),
    MAX_POOL_2D=partial(_pool, partial(np.max, initial=-np.inf)),
)
# A numpy function would take a stray operand for its `out`.
_define_bare(
    Nature.PLAIN, ADD=lambda a, b: a + b, SUB=lambda a, b: a - b, MUL=lambda a, b: a * b,
    DIV=_divide, NEG=lambda x: -x, ABS=abs, POW=lambda a, b: a**b, SQUARE=lambda x: x * x,
    SQUARED_DIFFERENCE=lambda a, b: (a - b) ** 2, SQRT=lambda x: x**0.5, RSQRT=lambda x: x**-0.5,
    MAXIMUM=lambda a, b: np.maximum(a, b), MINIMUM=lambda a, b: np.minimum(a, b),
    RELU=lambda x: x.clip(0, None), RELU6=lambda x: x.clip(0, 6),
    RELU_0_TO_1=lambda x: x.clip(0, 1), RELU_N1_TO_1=lambda x: x.clip(-1, 1),
    PRELU=lambda x, slope: np.where(x < 0, slope * x, x),
)
_define(Nature.PLAIN, LEAKY_RELU=lambda op, x: np.where(x < 0, op.option("alpha") * x, x))
_define_bare(
    Nature.ACTIVATION, LOGISTIC=lambda x: np.exp(-np.logaddexp(0, -x)), TANH=lambda x: np.tanh(x),
    EXP=lambda x: np.exp(x), LOG=lambda x: np.log(x), LOG_SOFTMAX=_log_softmax,
    ELU=lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    HARD_SWISH=lambda x: x * (x + 3).clip(0, 6) / 6,
)
_define(
    Nature.ACTIVATION, GELU=_gelu, SOFTMAX=lambda op, x: np.exp(_log_softmax(op.option("beta") * x))
)
_define_bare(
    Nature.JUMP, LESS=lambda a, b: a < b, LESS_EQUAL=lambda a, b: a <= b, EQUAL=lambda a, b: a == b,
    GREATER=lambda a, b: a > b, GREATER_EQUAL=lambda a, b: a >= b, NOT_EQUAL=lambda a, b: a != b,
    LOGICAL_AND=lambda a, b: a & b, LOGICAL_OR=lambda a, b: a | b, LOGICAL_NOT=lambda x: ~x,
)
_define(
    Nature.SUM, SUM=partial(_reduce, np.sum), MEAN=partial(_reduce, np.mean),
    REDUCE_PROD=partial(_reduce, np.prod), AVERAGE_POOL_2D=partial(_pool, np.mean),
)
_define(
    Nature.PRODUCT, FULLY_CONNECTED=_fully_connected, BATCH_MATMUL=_batch_matmul, CONV_2D=_conv,
    DEPTHWISE_CONV_2D=_depthwise_conv,
)
# fmt: on
