"""The outcome of a training run, and its JSON form."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..reports.report import DeviceSummary, Report
from .scaling import GradientRange, common_scales


class StepVerdict(NamedTuple):
    loss: float  # the device's, before the step's update
    verdict: str


class PassTrial(NamedTuple):
    """One combination of the passes that must change no bit."""

    inplace: bool
    pad_sum: bool
    device: DeviceSummary
    same_bits: bool | None  # as the final weights of the judged run; None if nothing ran


@dataclass
class TrainingReport(Report):
    """`tensors` holds each tensor's worst step, and `gradients` each one's worst shares."""

    steps: list[StepVerdict] = field(default_factory=list)
    gradients: list[GradientRange] = field(default_factory=list)
    passes: list[PassTrial] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "steps": [
                {"loss": loss if math.isfinite(loss) else None, "verdict": verdict}
                for loss, verdict in self.steps
            ],
            "gradients": [g._asdict() | {"scales": g.scales._asdict()} for g in self.gradients],
            "loss_scales": common_scales(self.gradients)._asdict() if self.gradients else None,
            "passes": [t._asdict() | {"device": t.device._asdict()} for t in self.passes],
        }
