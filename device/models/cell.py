"""The interface between a layer's graph and the cell that it runs at each step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from ..ir.builder import Builder
from ..ir.graph import Value
from .blueprint import Blueprint


class DeviceCell(ABC):
    """Builds the step of one direction of one layer. `tag` marks what it emits for the host."""

    output: str
    emits_output = True
    checkpointed = False  # its states are too large to keep for every step

    def __init__(self, g: Builder, spec: Blueprint, weights: Mapping[str, Value], tag: str) -> None:
        self.g, self.spec, self.weights, self.tag = g, spec, weights, tag

    def prepare(self, sequences: Mapping[str, Value]) -> Mapping[str, Value]:
        """The work on whole sequences that comes before the loop."""
        return sequences

    @abstractmethod
    def step(self, now: Mapping[str, Value], state: Sequence[Value]) -> tuple[list[Value], Value]:
        """The next state, and the output. `now` is one step of what `prepare` returned."""
