"""Changes to a tape, each a mistake that a kernel could have made.

They name nodes as the cell's step does. A state's value before the step is `h_before`, and so on.
A scope also has its value before the first step, as `h_initial`, and unnamed results
under their labels. On the way back it has `dh_after`, and the gradients so far, such as `dz`.
Their functions work on traced values, in the same notation as a step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..budget.number import Array, Number
from . import nodes
from .nodes import Node
from .paths import Path
from .tracing import Traced

POSITION = "position in the sweep"  # a given that no step can take as an argument


class Position(NamedTuple):
    """Where each step and row lies in its sweep, as arrays of integers."""

    step: Array  # how many steps of its row were computed before it
    time: Array  # its index in the sequence, which differs in a reversed direction
    row: Array
    direction: Array  # 1 for the second of a bidirectional layer, and otherwise 0
    remaining: Array  # how many steps of its row are computed after it


class Scope:
    """The values of one step, by name."""

    def __init__(self, find: Callable[[str], Node]) -> None:
        self._find = find

    def __getitem__(self, name: str) -> Traced:
        return Traced(self._find(name))

    def where(self, holds: Callable[[Position], Array], like: Traced) -> Traced:
        """1 where it holds and 0 elsewhere, with as many axes as `like`."""
        mask = Node(
            "mask", [self._find(POSITION)], (), lambda at: holds(Position(*np.moveaxis(at, -1, 0)))
        )
        return Traced(nodes.reshape(mask, (1,) * len(like.node.shape)))


def previous(value: Traced) -> Traced:
    """The value one step earlier: zero at the first step. No gradient passes through."""
    return Traced(Node("previous", (), value.node.shape, value.node, static=False))


def altered(value: Traced, change: Callable[[Array], Array]) -> Traced:
    """Applies any function that keeps the shape. A gradient passes as if nothing had changed.

    A parameter comes as it is. Other values come with the steps and the rows as leading axes.
    """
    if value.node.static:
        return Traced(nodes.unary("altered", value.node, lambda a: change(a[0, 0])[None, None]))
    return Traced(nodes.unary("altered", value.node, change))


def rebudgeted(value: Traced, change: Callable[[Number], Number]) -> Traced:
    """Like `altered`, for a function that needs the budget, such as a rounding near a tie."""
    return Traced(nodes.unary("rebudgeted", value.node, change))


def selected(mask: Traced, value: Traced, otherwise: Traced | None = None) -> Traced:
    """The value where the mask is 1, and elsewhere the other or zero. It rounds nothing."""
    others = [] if otherwise is None else [otherwise.node]
    return Traced(nodes.elementwise("kept", value.node, mask.node, *others))


Change = Callable[[Traced, Scope], Any]


class Value(NamedTuple):
    """The forward pass computes something else for this node. Gradients follow suit."""

    name: str
    change: Change


class Computed(NamedTuple):
    """The operation with this label gives something else. It need not have a name."""

    label: str
    change: Change


class Leaving(NamedTuple):
    """A state changes as it leaves the step, after the step's own use of it."""

    name: str
    change: Change


class Saved(NamedTuple):
    """The backward pass reads something else for this node; or only the sums of one parameter."""

    name: str
    change: Change
    only_for: str | None = None


class Gradient(NamedTuple):
    """The whole gradient of this node is changed before it passes on."""

    name: str
    change: Change


class Arriving(NamedTuple):
    """A state's gradient changes as it arrives from the step after. None stands for dy."""

    state: str | None
    change: Change


class Summed(NamedTuple):
    """This parameter's gradient sums only some steps and rows. None stands for every parameter."""

    parameter: str | None
    keeps: Callable[[Position], Array]


class Way(NamedTuple):
    """The values along one path of the backward pass, from which a `Rule` computes its share."""

    gradient: Traced  # of the node
    usual: Traced  # the operand's share of it
    operand: Traced
    result: Traced
    factor: Traced | None  # the other operand of a product or a matmul
    scope: Scope


class Rule(NamedTuple):
    """One path passes on something else: what `share` returns, or nothing if that is None."""

    path: Path
    share: Callable[[Way], Traced | None]


class NoRestarts(NamedTuple):
    """The kernel's outputs do not show the values that it went on from."""


class Reversal(NamedTuple):
    """A reversed direction takes its steps in another order, with the padding still last."""

    times: Array  # for each step and row, its index in the sequence


class Variants(NamedTuple):
    """This parameter's gradient becomes a stack: one for each of these sets of overrides.

    They share the pass, so `Tape.only_sums` has to hold for each. One that is a misfit gives NaN.
    The other parameters' gradients are left as zeros.
    """

    parameter: str
    overrides: "Sequence[Sequence[Override]]"


Override = (
    Value
    | Computed
    | Leaving
    | Saved
    | Gradient
    | Arriving
    | Summed
    | Rule
    | NoRestarts
    | Reversal
    | Variants
)
