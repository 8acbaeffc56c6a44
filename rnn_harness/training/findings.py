"""What a training run finds, beyond a layer's findings."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..spec.findings import DeviceSummary, Findings
from .recipe import Recipe
from .scaling import GradientRange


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
class TrainingFindings(Findings):
    """`tensors` holds each tensor's worst step, and `gradients` each one's worst shares."""

    recipe: Recipe = field(default_factory=Recipe)
    steps: list[StepVerdict] = field(default_factory=list)
    gradients: list[GradientRange] = field(default_factory=list)
    passes: list[PassTrial] = field(default_factory=list)
