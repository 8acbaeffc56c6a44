"""Every operation: how it moves data, the shape it gives, and its arithmetic.

Both engines call these same functions. A view's function only rearranges elements, so the
tile-by-tile engine applies it to addresses where the vectorised one applies it to values.
"""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import loss_arithmetic as losses
from .activations import ACTIVATIONS
from .formats import Array, Rounder
from .graph import GraphError, Node, Shape

Attrs = Mapping[str, Any]


class Kind(enum.Enum):
    VIEW = enum.auto()  # other values' elements, rearranged: no memory and no cycles
    ELEMENTWISE = enum.auto()
    ROWWISE = enum.auto()  # each result depends on whole rows (the last axis) of the inputs
    MATMUL = enum.auto()
    LOOP = enum.auto()
    EMIT = enum.auto()  # streams a value to the host, without keeping it on the device


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise GraphError(problem)


def _same_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    require(len(set(shapes)) == 1, f"shapes differ: {shapes}")
    return shapes[0]


class Op(NamedTuple):
    kind: Kind
    function: Callable[[Sequence[Array], Attrs], Array] = lambda x, attrs: x[0]
    shape: Callable[[Sequence[Shape], Attrs], Shape] = _same_shape
    cycles: tuple[int, int] = (3, 3)  # for one vector of 16-bit, and of 32-bit, values
    # One +, - or × in float32 and then in a narrower type rounds just as the exact result would.
    # Anything longer is computed in float64.
    single_step: bool = False
    # The inputs and the result share one type, except at these positions (-1 is the result).
    any_type: tuple[int, ...] = ()
    # A first stage whose result is stored in the node's type, where it may overflow.
    staged: Callable[[Array], Array] | None = None


KEEP_ELEMENT_ORDER = ("reshape", "watch")  # views that show all of a value, just as it is stored


def _slice(x: Sequence[Array], attrs: Attrs) -> Array:
    return np.asarray(
        x[0][(slice(None),) * attrs["axis"] + (slice(attrs["start"], attrs["stop"]),)]
    )


def _slice_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    (shape,), axis = shapes, attrs["axis"]
    require(0 <= attrs["start"] < attrs["stop"] <= shape[axis], f"bad slice of {shape}")
    return (*shape[:axis], attrs["stop"] - attrs["start"], *shape[axis + 1 :])


def _concat_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    axis = attrs["axis"]
    rest = _same_shape([shape[:axis] + shape[axis + 1 :] for shape in shapes], attrs)
    return (*rest[:axis], sum(shape[axis] for shape in shapes), *rest[axis:])


def _pad(x: Sequence[Array], attrs: Attrs) -> Array:
    inner, fill = x
    padded = np.full(attrs["shape"], fill[0])
    window = zip(attrs["starts"], inner.shape, strict=True)
    padded[tuple(slice(start, start + size) for start, size in window)] = inner
    return padded


def _pad_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    axes = zip(attrs["starts"], shapes[0], attrs["shape"], strict=True)
    require(all(0 <= start <= whole - size for start, size, whole in axes), "bad padding")
    return tuple(attrs["shape"])


def _reshape_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    shape = tuple(attrs["shape"])
    require(math.prod(shapes[0]) == math.prod(shape), f"cannot reshape {shapes[0]} to {shape}")
    return shape


def _broadcast_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    small, large = shapes[0], tuple(attrs["shape"])
    aligned = all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))
    require(len(small) <= len(large) and aligned, f"cannot broadcast {small} to {large}")
    return large


def _matmul_shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
    left, right = shapes
    require(len(left) == len(right) == 2 and left[1] == right[0], f"cannot multiply {shapes}")
    return left[0], right[1]


def _by_rows(columns: Callable[[int, Attrs], int]) -> Callable[[Sequence[Shape], Attrs], Shape]:
    """For an operation on a matrix and one column of each other input."""

    def shape(shapes: Sequence[Shape], attrs: Attrs) -> Shape:
        matrix, *others = shapes
        one_each = len(matrix) == 2 and all(other == (matrix[0], 1) for other in others)
        require(one_each, f"needs a matrix, and then columns as long: {shapes}")
        return matrix[0], columns(matrix[1], attrs)

    return shape


OPS: dict[str, Op] = {
    "slice": Op(Kind.VIEW, _slice, _slice_shape),
    "concat": Op(Kind.VIEW, lambda x, a: np.concatenate(x, a["axis"]), _concat_shape),
    "pad": Op(Kind.VIEW, _pad, _pad_shape),
    "reshape": Op(Kind.VIEW, lambda x, a: x[0].reshape(a["shape"]), _reshape_shape),
    "broadcast": Op(Kind.VIEW, lambda x, a: np.broadcast_to(x[0], a["shape"]), _broadcast_shape),
    "transpose": Op(
        Kind.VIEW,
        lambda x, a: x[0].transpose(a["axes"]),
        lambda shapes, a: tuple(shapes[0][axis] for axis in a["axes"]),
    ),
    "permute": Op(Kind.VIEW, lambda x, a: x[0][a["rows"].indices]),
    "watch": Op(Kind.VIEW),  # the identity, whose gradient is emitted
    "constant": Op(Kind.ELEMENTWISE, lambda x, a: np.array([float(a["value"])]), lambda s, a: (1,)),
    "cast": Op(
        Kind.ELEMENTWISE, lambda x, a: x[0].copy(), cycles=(1, 1), single_step=True, any_type=(-1,)
    ),
    # The first input, in the type of the second, which it stands for and which gets its gradient.
    "widen": Op(
        Kind.ELEMENTWISE, lambda x, a: x[0].copy(), cycles=(1, 1), single_step=True, any_type=(0,)
    ),
    "add": Op(Kind.ELEMENTWISE, lambda x, a: x[0] + x[1], single_step=True),
    "subtract": Op(Kind.ELEMENTWISE, lambda x, a: x[0] - x[1], single_step=True),
    "multiply": Op(Kind.ELEMENTWISE, lambda x, a: x[0] * x[1], single_step=True),
    "divide": Op(Kind.ELEMENTWISE, lambda x, a: x[0] / x[1], cycles=(6, 6)),
    "scale": Op(Kind.ELEMENTWISE, lambda x, a: x[0] * a["factor"]),
    "exp": Op(Kind.ELEMENTWISE, lambda x, a: np.exp(x[0]), cycles=(2, 6)),
    "select": Op(
        Kind.ELEMENTWISE, lambda x, a: np.where(x[0], x[1], x[2]), single_step=True, any_type=(0,)
    ),
    "row_sum": Op(
        Kind.ROWWISE,
        lambda x, a: x[0].sum(axis=-1, keepdims=True),
        lambda shapes, a: (*shapes[0][:-1], 1),
    ),
    "matmul": Op(Kind.MATMUL, shape=_matmul_shape, any_type=(-1,)),  # see engines/matmul.py
    "loop": Op(Kind.LOOP),
    "emit": Op(Kind.EMIT),
    # Training. models/losses.py and models/training.py put these together.
    "softmax_nonstable": Op(Kind.ROWWISE, losses.normalise, cycles=(8, 18), staged=np.exp),
    "counted": Op(Kind.ELEMENTWISE, lambda x, a: 1.0 * losses.counted(x[0], a)),
    "at_least_one": Op(Kind.ELEMENTWISE, lambda x, a: np.maximum(x[0], 1), cycles=(1, 1)),
    "nll": Op(Kind.ROWWISE, losses.nll, _by_rows(lambda n, a: 1), (1, 1), any_type=(0,)),
    "nll_grad": Op(Kind.ROWWISE, losses.nll_grad, _by_rows(lambda n, a: n), any_type=(1, 2, 3)),
    "softmax_nll_grad": Op(
        Kind.ROWWISE,
        losses.softmax_nll_grad,
        _by_rows(lambda n, a: n + a["with_loss"]),
        any_type=(1, 2, 3),
    ),
    "l1": Op(Kind.ROWWISE, losses.l1, _by_rows(lambda n, a: 1), any_type=(-1,)),
    "l1_grad": Op(Kind.ROWWISE, losses.l1_grad, _by_rows(lambda n, a: n), any_type=(1,)),
    "sgd": Op(Kind.ELEMENTWISE, lambda x, a: x[0] - a["rate"] * x[1], any_type=(1,)),
}
OPS["loss_scale"] = OPS["constant"]  # under a name that its pass can find
# The first input is a loop's carried value that nothing else reads. The sum takes its memory.
OPS["accumulate"] = OPS["add"]


def _add_activation(name: str) -> None:
    activation = ACTIVATIONS[name]
    kind = Kind.ROWWISE if activation.whole_rows else Kind.ELEMENTWISE

    def applied(function: Callable[..., Array]) -> Callable[[Sequence[Array], Attrs], Array]:
        return lambda x, attrs: function(*x, *(attrs[each] for each in activation.constants))

    OPS[name] = Op(kind, applied(activation.forward), cycles=activation.cycles)
    slope_cycles = (3, 3) if activation.saves_output else activation.cycles
    OPS[f"{name}_grad"] = Op(kind, applied(activation.backward), cycles=slope_cycles)


for _name in ACTIVATIONS:
    _add_activation(_name)


def kind_of(node: Node) -> Kind:
    return OPS[node.op].kind


def evaluate(
    node: Node,
    operands: Sequence[Array],
    rounder: Rounder,
    step: int,
    elements: Array | None = None,
) -> Array:
    """The stored result of an elementwise or row-wise node, or of one tile's share of it."""
    op = OPS[node.op]
    if rounder.stochastic or not op.single_step:
        operands = [operand.astype(np.float64, order="C") for operand in operands]
    type = node.outputs[0].type
    if op.staged:
        stage = rounder.store(op.staged(operands[0]), type, f"{node.name}/stage", step, elements)
        operands = [stage.astype(np.float64)]
    return rounder.store(op.function(operands, node.attrs), type, node.name, step, elements)
