"""Trains on the simulated device, judges every step, and reaches the verdict."""

import time
from collections.abc import Callable, Collection
from functools import partial

from ..fit.savings import note_savings
from ..kernels.simulated import note_fit
from ..spec.case import Case
from ..spec.findings import OVERFLOWS, Finding, Judged, doubts
from ..spec.tensors import Arrays
from ..verdict.decide import decide
from ..verdict.judge import Progress
from ..verdict.untested_options import untested
from .batch import Batch, draw_batch
from .diagnosis import diagnose, why_undecided
from .findings import StepVerdict, TrainingFindings
from .recipe import Recipe, idle_settings, training_command
from .same_bits import check_passes
from .scaling import GradientRange, gradient_ranges
from .step import Step, StepJudgement
from .trainer import Trainer, compile_step, new_weights

_WORST_LAST = ("pass", "inconclusive", "fail")


def train(
    case: Case,
    recipe: Recipe,
    on_progress: Progress = lambda share: None,
    typed: Collection[str] = (),
) -> tuple[TrainingFindings, Callable[[], None] | None]:
    """Returns the findings and, if a step failed, the search that adds their diagnosis.

    If the step does not fit, the advice leaves the fields in `typed` as they are.
    """
    started = time.perf_counter()
    batch = None if case.runs_nothing else draw_batch(case)
    trainer = Trainer(case, recipe, recipe.enabled_passes, batch)
    command, warnings = training_command(case, recipe), idle_settings(case, recipe)
    found = TrainingFindings(case, "compiled", command, warnings, recipe=recipe)
    note_fit(found, trainer.program, trainer.memory)
    note_savings(found, partial(compile_step, recipe, batch), typed)
    weights, doubts, failed = None, list[Finding](), None
    if batch and found.verdict != "does-not-fit":
        weights, doubts, failed = _judge_steps(found, trainer, batch, on_progress)
    changed = check_passes(found, trainer, weights) if recipe.check_passes else None
    if weights is not None:
        found.reason = changed or found.reason
        decide(found, doubts, broken=changed is not None)
    found.seconds = time.perf_counter() - started
    return found, partial(diagnose, found, failed) if failed else None


def _judge_steps(
    found: TrainingFindings, trainer: Trainer, batch: Batch, on_progress: Progress
) -> tuple[Arrays, list[Finding], StepJudgement | None]:
    """Fills in the findings. Returns the final weights, any doubts, and the first failed step."""
    case, recipe = trainer.case, trainer.recipe
    tensors: dict[str, Judged] = {}
    gradients: dict[str, GradientRange] = {}
    worst, failed = "pass", None
    for number, (inputs, outputs) in enumerate(trainer.run(), start=1):
        step = Step(case, recipe, batch, inputs, outputs).judge()
        ranges = gradient_ranges(case, recipe, batch, inputs, outputs)
        weights = new_weights(case, outputs)
        # A few overflows leave a tensor's verdict standing, but they ruin a training step.
        overflowing = [t.name for t in step.tensors if doubts(t, *OVERFLOWS)]
        step.still_open = list(dict.fromkeys(overflowing + step.still_open))
        verdict = "inconclusive" if step.still_open else "pass"
        verdict = "fail" if step.first_failure else verdict
        found.steps.append(StepVerdict(float(outputs["loss"][0]), verdict))
        if _WORST_LAST.index(verdict) > _WORST_LAST.index(worst):
            worst, found.mismatches = verdict, step.mismatches
            found.reason = Finding("step-failed", step=number)
            if failure := step.first_failure:
                tile, others = trainer.origin(failure.tensor, failure.index)
                found.first_failure = failure._replace(tile=tile, other_tiles=others)
                failed = step
            else:
                first_open = number, step
        for tensor in step.tensors:
            tensors[tensor.name] = max(tensors.get(tensor.name, tensor), tensor, key=_severity)
        for each in ranges:
            gradients[each.name] = each.worst_of(gradients.get(each.name, each))
        found.warn(step.warnings)
        on_progress(1 / recipe.steps)
    found.tensors, found.gradients = list(tensors.values()), list(gradients.values())
    if worst == "inconclusive":  # the advice has to suit every step
        number, step = first_open
        cause = why_undecided(case, recipe, step, found.gradients, first_step=number == 1)
        found.reason = Finding("step-undecided", tensors=step.still_open, step=number, cause=cause)
    assert step.run
    unseen = untested(found, [step.run]) if worst == "pass" else []
    if len(found.steps) < recipe.steps:
        found.warnings.append(Finding("stopped", step=len(found.steps)))
    return weights, unseen, failed


def _severity(tensor: Judged) -> tuple[int, float]:
    return _WORST_LAST.index(tensor.verdict), tensor.worst or 0
