"""What the three cells have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ..budget.activations import ACTIVATIONS
from ..budget.number import Number, join
from ..budget.products import Matrix, sum_over_time

Numbers = dict[str, Number]


class Equations(NamedTuple):
    """How a layer's tensors are named, and the options that decide its maths."""

    cell: str
    phase: str
    parameters: tuple[str, ...]  # every one that the cell can have
    suffixes: tuple[tuple[str, ...], ...]  # of their names, for each level and direction
    trace_suffixes: tuple[str, ...]  # for each level
    activation: str = "tanh"
    recurrent_activation: str = "sigmoid"
    cell_order: tuple[str, ...] = ()
    reset_after: bool = False
    origin_mode: bool = True
    reverse: bool = False


class Check(Protocol):
    def __call__(self, name: str, expected: Number, columns: slice | None = None) -> Number:
        """Note what is expected of a tensor, and return the value to go on from.

        That is the kernel's own, if it returned one. With `columns`, this is an early look at
        part of the tensor, and nothing is noted.
        """


class Cell(ABC):
    """One direction of one layer. Its steps accept leading axes, to judge many steps at once."""

    states: tuple[str, ...] = ("h",)
    operands: tuple[str, ...] = ("h_before",)  # what `recurrent_gradients` needs of every step

    def __init__(self, equations: Equations, weights: Mapping[str, Number]) -> None:
        self.equations = equations
        self.f = ACTIVATIONS[equations.activation]
        self.g = ACTIVATIONS[equations.recurrent_activation]
        self.w_h = Matrix(weights["w_h"], gates=len(equations.cell_order))
        self.b = weights.get("b")

    @abstractmethod
    def forward(self, now: Numbers, check: Check) -> Numbers:
        """From `xw`, `h_before` and so on: the new states, and what `backward` will need."""

    @abstractmethod
    def backward(self, now: Numbers, grads: Numbers, check: Check) -> Numbers:
        """From the gradients of the new states: those of the old ones, and `dz`."""

    def recurrent_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
        return {"w_h": sum_over_time(steps["h_before"], dz, hidden)}

    def by_gate(self, blocks: Number) -> Numbers:
        order = self.equations.cell_order
        return dict(zip(order, blocks.split(len(order)), strict=True))

    def in_order(self, gates: Mapping[str, Number]) -> Number:
        return join([gates[name] for name in self.equations.cell_order])
