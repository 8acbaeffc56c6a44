"""What a run finds, as records. reports/sentences/ declares each kind, with its words."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

Kind = str  # a key of reports.sentences.SENTENCES
Index = tuple[int, ...]
Note = TypeVar("Note")


@dataclass
class Finding:
    kind: Kind
    subject: str  # such as a tensor or a flag
    details: dict[str, Any]  # figures, names and further findings

    def __init__(self, kind: Kind, subject: str = "", /, **details: Any) -> None:
        self.kind, self.subject, self.details = kind, subject, details

    @property
    def key(self) -> tuple[str, str]:
        """Findings that differ only in their details have the same key."""
        return self.kind, self.subject


class KernelFailure(Exception):
    """The kernel raised, crashed, hung, or broke the interface."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class NoVerdict(Exception):
    """The call gave nothing to judge. It was not declined, nor is it known to be a fault."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class TensorVerdict(NamedTuple, Generic[Note]):
    """Public API. One tensor on one data set."""

    name: str
    data: str
    verdict: str  # pass, fail, inconclusive, or unchecked if the kernel did not return it
    worst: float | None = None  # error / budget
    index: Index | None = None  # type: ignore[assignment]  # of the worst element
    checked: float | None = None  # the share whose budget is tight enough to mean something
    wrong: int = 0
    note: Note | Literal[""] = ""  # why it has no verdict; in a Report, its text


Judged = TensorVerdict[Finding]
OVERFLOWS = ("overflow", "overflow-from")


def doubts(tensor: Judged, *kinds: Kind) -> bool:
    """Whether the tensor's note is of one of these kinds."""
    return tensor.note != "" and tensor.note.kind in kinds


class Failure(NamedTuple):
    """Public API. The earliest wrong element, in the order of computation."""

    tensor: str
    data: str
    step: int | None
    index: Index  # type: ignore[assignment]
    tile: int | None = None
    other_tiles: tuple[int, ...] = ()  # fed that tile since the first matmul of its step


class DeviceSummary(NamedTuple):
    cycles: int
    tiles_used: int
    max_tile_bytes: int
    total_bytes: int
    fit: str


class Fitting(NamedTuple):
    """The flags that save memory with which a layer fits; or else, those that came nearest."""

    command: str | None  # None if nothing that was tried fits
    flags: tuple[str, ...]  # as words
    device: DeviceSummary  # with those flags
    tried: tuple[str, ...]  # the names of the flags that the search could change


class Largest(NamedTuple):
    """What --largest found."""

    flag: str
    size: int | None = None  # None if not even the least fits
    command: str | None = None
    next_size: int | None = None  # which does not fit; None if no layer may be larger
    next_bytes: int | None = None  # on its fullest tile
    size_with_savings: int | None = None
    savings: Fitting | None = None


class FromFloat(NamedTuple):
    """The largest distances from the float layer that has an int8 layer's weights, dequantised."""

    tensor: str
    data: str
    kernel: float
    quantiser: float  # of a faultless int8 kernel
    # Only for a fully integer layer.
    saturation: float | None = None  # of one that saturates as it does, and rounds nothing
    step: float | None = None  # the tensor's scale


class LayerlessCase(Protocol):
    """What the reports ask of a case that is no layer's, such as a function's or a graph's."""

    @property
    def layer(self) -> None: ...

    @property
    def group(self) -> str:
        """One word for its kind, where a layer has its cell's name."""

    @property
    def heading(self) -> Finding:
        """What it is, with its sizes, its type and its kernel."""


@dataclass
class Findings:
    """All that one run found."""

    case: Any  # a Case, or a LayerlessCase
    verdict: str
    command: str
    warnings: list[Finding] = field(default_factory=list)
    tensors: list[Judged] = field(default_factory=list)
    first_failure: Failure | None = None
    mistakes: list[Finding] = field(default_factory=list)
    near_miss: Finding | None = None
    pattern: Finding | None = None
    device: DeviceSummary | None = None
    reason: Finding | None = None
    mismatches: list[Finding] = field(default_factory=list)
    seconds: float = field(default=0.0, compare=False)  # to run the kernel and judge it
    from_float: FromFloat | None = None
    fitting: Fitting | None = None
    largest: Largest | None = None
    # Without a layer: a word for each axis of a tensor, where they are known.
    axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    backward: frozenset[str] = frozenset()  # the tensors that are gradients

    @property
    def unsupported(self) -> bool:
        return self.verdict != "fail" and any(map(self.ended_by, ("unsupported", "args-declined")))

    def ended_by(self, kind: Kind) -> bool:
        return self.reason is not None and self.reason.kind == kind

    def warn(self, warnings: list[Finding]) -> None:
        """Adds the warnings, but for any with the kind and subject of an earlier one."""
        for warning in warnings:
            if warning.key not in (known.key for known in self.warnings):
                self.warnings.append(warning)
