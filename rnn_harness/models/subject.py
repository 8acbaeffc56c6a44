"""A node to be judged, as the reader of any file format presents it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..kernels.interface import Kernel
from ..spec.case import Case
from ..spec.findings import Finding, Findings
from ..spec.layer import Layer
from ..spec.tensors import Arrays


class DrawingFlags(NamedTuple):
    sequence_size: int | None = None
    batch_size: int | None = None
    seed: int = 5489
    frame_size: int | None = None


class KernelForm(NamedTuple):
    """What the flags say of a kernel that takes a layer, rather than the file's own node."""

    cell_order: tuple[tuple[str, ...], ...] = ()  # one for each cell
    one_bias: bool = False


class Setup(NamedTuple):
    """What is the same for every node."""

    case: Case  # with the kernel's and the device's options
    declarations: Mapping[str, Any]  # fields of Layer
    kernel: Kernel | None  # None for --compile-only
    command: Callable[[str], str]  # that repeats the node of this name
    form: KernelForm | None = None  # None if the kernel takes the file's own nodes
    # Runs the search for a failure's cause, which may take a while.
    run_search: Callable[[Findings, Callable[[], None]], None] = lambda found, search: search()


class Trial(NamedTuple):
    """One run of a kernel. A call may take several, to judge each of the node's outputs."""

    layer: Layer
    inputs: Arrays
    kernel: Kernel
    offered: Sequence[str]  # the layer's outputs that have to pass
    note: Finding | None = None  # how it differs from the call, for the report of a failure


@dataclass(kw_only=True)
class Subject(ABC):
    """A call holds the operands that are not constant. The methods may raise an Obstacle."""

    name: str
    operator: str
    inside: tuple[str, ...]  # the operators around it, outermost first
    cell: str  # stands in for its layer if that cannot be read
    real: list[Arrays] = field(default_factory=list)  # calls, from --inputs
    drawn: list[Arrays] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    obstacle: Finding | None = None  # why it cannot be judged

    @abstractmethod
    def layer_of(self, setup: Setup, call: Arrays) -> Layer: ...

    @abstractmethod
    def trials_of(self, setup: Setup, call: Arrays) -> Iterator[Trial]: ...
