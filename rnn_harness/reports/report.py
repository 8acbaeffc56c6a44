"""Findings in words, as the Python API and the JSON reports give them."""

import math
from dataclasses import dataclass, field
from typing import Any

from .. import __version__
from ..spec.findings import (
    DeviceSummary,
    Failure,
    Findings,
    Fitting,
    FromFloat,
    Largest,
    TensorVerdict,
)
from .fit_wording import fitting_json, largest_json
from .sentences import word
from .wording import diagnosis_of

REPORT_FORMAT = 1


@dataclass
class Report:
    """Public API. The manual describes the fields, with the JSON report."""

    verdict: str
    command: str
    tensors: list[TensorVerdict[str]] = field(default_factory=list)
    first_failure: Failure | None = None
    diagnosis: list[str] = field(default_factory=list)
    device: DeviceSummary | None = None
    message: str = ""  # why it is not a pass, where the tensors do not say
    warnings: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    unsupported: bool = False  # the kernel raised NotImplementedError
    from_float: FromFloat | None = None  # of an int8 layer
    fitting: Fitting | None = None  # if the layer does not fit the simulated device
    largest: Largest | None = None  # under --largest

    def to_json(self) -> dict[str, Any]:
        tensors = [_finite(tensor._asdict()) for tensor in self.tensors]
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
            "from_float": self.from_float and _finite(self.from_float._asdict()),
            "fitting": fitting_json(self.fitting),
            "largest": largest_json(self.largest),
        }


def _finite(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity and no NaN."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }


def report_of(found: Findings) -> Report:
    return Report(
        found.verdict,
        found.command,
        [TensorVerdict(*tensor[:-1], word(tensor.note)) for tensor in found.tensors],
        found.first_failure,
        diagnosis_of(found),
        found.device,
        word(found.reason),
        list(map(word, found.warnings)),
        list(map(word, found.mismatches)),
        found.unsupported,
        found.from_float,
        found.fitting,
        found.largest,
    )
