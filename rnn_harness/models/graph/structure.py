"""A model's graph, as the reader of any format presents it.

Every value has a name that no other has, in any block. A block may read those of the blocks
around it.
"""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...reference.budget.precision import Precision
from ...spec.tensors import Array

# Takes the operands, with None for an absent one, and returns every result. Floats are float64.
# It raises NotImplementedError for a form that it cannot be trusted on, and anything else for
# operands that do not suit it.
Compute = Callable[..., Sequence[Any]]


class Nature(enum.Enum):
    """How an operator's results depend on its operands, and so how it may round."""

    SHAPE = enum.auto()  # reads only their shapes
    MOVE = enum.auto()  # copies, selects or converts elements
    PLAIN = enum.auto()  # rounds each result once
    ACTIVATION = enum.auto()  # may be approximated, as sigmoid and tanh are
    SUM = enum.auto()  # adds many elements up, as a mean or a normalisation does
    PRODUCT = enum.auto()  # a matmul or a convolution
    JUMP = enum.auto()  # is not continuous: a comparison, Floor, ArgMax or a quantiser
    LAYER = enum.auto()  # a fused recurrent layer, which is a case of its own too

    @property
    def mixes(self) -> bool:
        """Whether it multiplies by a matrix."""
        return self in (Nature.PRODUCT, Nature.LAYER)


class Port(NamedTuple):
    """What the file says or implies of a value. An open axis has its name, or None."""

    name: str
    dtype: np.dtype[Any] | None = None  # None if it is unknown, or no tensor
    shape: tuple[int | str | None, ...] | None = None


@dataclass(eq=False)
class Operator:
    name: str  # for reports
    kind: str  # likewise, such as Sigmoid
    inputs: Sequence[str]  # "" for an absent one
    outputs: Sequence[str]
    nature: Nature = Nature.PLAIN
    compute: Compute | None = None  # None if it has no float64 evaluation
    result_type: str = ""  # half, bfloat16 or float; by default, that of its first float operand
    # For a LAYER: the variance of each result, from the operands.
    variances: Callable[[Sequence[Any], Precision], Sequence[Array]] | None = None
    # For a LAYER, if that is quicker than one by one: every sample's results, from its operands.
    together: Callable[[Sequence[Sequence[Any]]], list[Sequence[Array]]] | None = None
    one_step: bool = False  # for a LAYER: the file gives it a single step a call
    states: Sequence[tuple[str, str]] = ()  # for a LAYER: each initial state, and its final one


@dataclass(eq=False)
class Block:
    inputs: Sequence[str]
    operators: Sequence[Operator]  # in an order in which they can run
    outputs: Sequence[str]


@dataclass(eq=False)
class Branch(Operator):
    """Its one input chooses the block whose outputs it returns."""

    blocks: Sequence[Block] = ()  # if true, and if false; they have no inputs


@dataclass(eq=False, kw_only=True)
class Loop(Operator):
    """Takes (most turns, whether to start, *carried), of which the first two may be absent.

    Its body takes (turn, whether to go on, *carried), and returns (whether to go on, *carried,
    *further). The loop returns what was carried last, and each further value, stacked by turn.
    """

    body: Block

    @property
    def only_counts(self) -> bool:
        """Whether its body just hands a condition on, so that it takes the most turns."""
        pending = {self.body.outputs[0]}
        for operator in reversed(self.body.operators):
            if pending.intersection(operator.outputs):
                if operator.nature is not Nature.MOVE or blocks_of(operator):
                    return False
                pending.update(operator.inputs)
        return pending.isdisjoint([self.body.inputs[0], *self.body.inputs[2:]])


@dataclass(eq=False, kw_only=True)
class Graph(Block):
    ports: Mapping[str, Port]  # for its inputs and outputs, and what its loops carry
    # In the file's types. Each is read only if the graph is judged.
    constants: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    weights: int = 0  # the elements of those
    optional: Sequence[str] = ()  # constants that a call may replace; they have ports too
    # States that the runtime keeps between calls: for an output that shows one, the input that
    # stands for it. Such an input is never fed, and starts as its constant if it has one.
    kept: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names that users may give


def blocks_of(operator: Operator) -> Sequence[Block]:
    if isinstance(operator, Loop):
        return [operator.body]
    return operator.blocks if isinstance(operator, Branch) else ()


def walk(
    block: Block, owners: tuple[Operator, ...] = ()
) -> Iterator[tuple[Operator, tuple[Operator, ...]]]:
    """Every operator, with the branches and loops that it lies in, outermost first."""
    for operator in block.operators:
        yield operator, owners
        for inner in blocks_of(operator):
            yield from walk(inner, (*owners, operator))


def describe(port: Port) -> str:
    sizes = ", ".join(str(size or "?") for size in port.shape or ())
    shape = "" if port.shape is None else f", shape ({sizes})"
    return f"{port.name} ({'no tensor' if port.dtype is None else port.dtype}{shape})"


def is_float(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and (dtype.kind == "f" or dtype.name == "bfloat16")


def is_count(dtype: np.dtype[Any] | None) -> bool:
    """Whether it is for counts and flags. Narrower integers are quantised values."""
    return dtype is not None and (dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize > 2))
