"""Explains the first training step that fails."""

from ..spec.findings import Finding
from ..spec.tensors import outputs_of
from .findings import TrainingFindings
from .step import StepJudgement


def diagnose(found: TrainingFindings, step: StepJudgement) -> None:
    """The layer's part of a step is one call of a kernel, and is diagnosed as one."""
    failure = step.first_failure
    assert failure and step.run
    if failure.tensor in outputs_of(found.case.layer):
        from ..diagnosis.search import evidence_of, explain  # only a failure needs them

        diagnosis = explain(evidence_of(found.case, [], [step.run], failure))
        found.mistakes, found.near_miss, found.pattern = diagnosis
    elif failure.tensor in step.updated:
        found.pattern = Finding("in-update", failure.tensor.removeprefix("new_"))
    elif failure.tensor == "p":
        found.pattern = Finding("in-softmax")
    else:
        found.pattern = Finding("in-loss-gradient" if failure.tensor == "dy" else "in-loss")
