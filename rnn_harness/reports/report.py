"""The outcome of a run, and its JSON form."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import __version__

REPORT_FORMAT = 1
EXIT_CODES = {"pass": 0, "compiled": 0, "fail": 1, "inconclusive": 3, "does-not-fit": 4}
EXIT_INTERRUPTED = 130

Index = tuple[int, ...]


class TensorVerdict(NamedTuple):
    """Public API. One tensor on one data set."""

    name: str
    data: str
    verdict: str  # pass, fail, inconclusive, or unchecked if the kernel did not return it
    worst: float | None = None  # error / budget
    index: Index | None = None  # type: ignore[assignment]  # of the worst element
    checked: float | None = None  # the share whose budget is tight enough to mean something
    wrong: int = 0
    note: str = ""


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


@dataclass
class Report:
    """Public API. docs/reports.md describes the fields."""

    verdict: str
    command: str
    tensors: list[TensorVerdict] = field(default_factory=list)
    first_failure: Failure | None = None
    diagnosis: list[str] = field(default_factory=list)
    device: DeviceSummary | None = None
    message: str = ""  # why it is not a pass, where the tensors do not say
    warnings: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    unsupported: bool = False  # the kernel raised NotImplementedError

    def to_json(self) -> dict[str, Any]:
        tensors = [tensor._asdict() for tensor in self.tensors]
        for tensor in tensors:
            if not math.isfinite(tensor["worst"] or 0):
                tensor["worst"] = None
        return {
            "format": REPORT_FORMAT,
            "version": __version__,
            "verdict": self.verdict,
            "command": self.command,
            "tensors": tensors,
            "first_failure": self.first_failure and self.first_failure._asdict(),
            "diagnosis": self.diagnosis,
            "device": self.device and self.device._asdict(),
            "message": self.message,
            "warnings": self.warnings,
        }
