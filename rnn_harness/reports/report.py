"""Findings in words, as the Python API and the JSON reports give them."""

import math
from dataclasses import dataclass, field, fields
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
from .sentences import word
from .wording import diagnosis_of

REPORT_FORMAT = 1
_ONLY_IN_PYTHON = ("mismatches", "unsupported")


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
        keys = (each.name for each in fields(self) if each.name not in _ONLY_IN_PYTHON)
        header = {"format": REPORT_FORMAT, "version": __version__}
        return header | {key: jsonable(getattr(self, key)) for key in keys}


def jsonable(value: Any) -> Any:
    """Turns each record into a dict, and infinity and NaN, which JSON lacks, into None."""
    if hasattr(value, "_asdict"):
        return {key: jsonable(each) for key, each in value._asdict().items()}
    if isinstance(value, list):
        return list(map(jsonable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
