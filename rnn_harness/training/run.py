"""Trains on the simulated device, judges every step, and reaches the verdict."""

from collections.abc import Callable

from ..kernels.simulated import memory_problem, summarise
from ..reference.budget.precision import LIMITS
from ..reports.report import TensorVerdict
from ..spec.case import Case
from ..spec.tensors import Arrays, outputs_of
from .batch import Batch, draw_batch
from .recipe import Recipe, idle_settings, training_command
from .report import StepVerdict, TrainingReport
from .same_bits import check_passes
from .scaling import (
    GradientRange,
    common_scales,
    gradient_ranges,
    scale_advice,
    scale_misfits,
    spell_scale,
)
from .step import Findings, judge_step
from .trainer import Trainer, new_weights

_WORST_LAST = ("pass", "inconclusive", "fail")


def train(
    case: Case, recipe: Recipe, on_progress: Callable[[float], None] = lambda share: None
) -> TrainingReport:
    batch = None if case.runs_nothing else draw_batch(case)
    trainer = Trainer(case, recipe, recipe.enabled_passes, batch)
    report = TrainingReport("compiled", training_command(case, recipe))
    report.warnings = idle_settings(case, recipe)
    report.device = summarise(trainer.program, trainer.memory)
    weights = None
    if report.device.fit == "does-not-fit":
        report.verdict = "does-not-fit"
        report.message = memory_problem(trainer.program, trainer.memory)
    elif batch:
        weights = _judge_steps(report, trainer, batch, on_progress)
    if report.device.fit == "marginal":
        problem = memory_problem(trainer.program, trainer.memory)
        report.warnings.append(f"the fit is marginal: {problem}")
    if recipe.check_passes:
        check_passes(report, trainer, weights)
    return report


def _judge_steps(
    report: TrainingReport, trainer: Trainer, batch: Batch, on_progress: Callable[[float], None]
) -> Arrays:
    """Fill in the report, and return the final weights."""
    case, recipe = trainer.case, trainer.recipe
    tensors: dict[str, TensorVerdict] = {}
    gradients: dict[str, GradientRange] = {}
    warnings: dict[tuple[str, ...], str] = {}
    report.verdict = "pass"
    for number, (inputs, outputs) in enumerate(trainer.run(), start=1):
        findings = judge_step(case, recipe, batch, inputs, outputs)
        ranges = gradient_ranges(case, recipe, batch, inputs, outputs)
        weights = new_weights(case, outputs)
        # A few overflows leave a tensor's verdict standing, but they ruin a training step.
        overflowing = [t.name for t in findings.tensors if t.note.startswith("overflow")]
        findings.still_open = list(dict.fromkeys(overflowing + findings.still_open))
        verdict = "inconclusive" if findings.still_open else "pass"
        verdict = "fail" if findings.first_failure else verdict
        report.steps.append(StepVerdict(float(outputs["loss"][0]), verdict))
        if _WORST_LAST.index(verdict) > _WORST_LAST.index(report.verdict):
            report.verdict, report.mismatches = verdict, findings.mismatches
            report.message = f"training step {number} is the first to fail"
            if failure := findings.first_failure:
                tile, others = trainer.origin(failure.tensor, failure.index)
                report.first_failure = failure._replace(tile=tile, other_tiles=others)
            else:
                first_open = number, findings
        for tensor in findings.tensors:
            tensors[tensor.name] = max(tensors.get(tensor.name, tensor), tensor, key=_gravity)
        for each in ranges:
            gradients[each.name] = each.worst_of(gradients.get(each.name, each))
        for warning in findings.warnings:  # once for each tensor and complaint
            warnings.setdefault(tuple(warning.split()[:2]), warning)
        on_progress(1 / recipe.steps)
    report.tensors, report.gradients = list(tensors.values()), list(gradients.values())
    report.warnings += warnings.values()
    if report.verdict == "inconclusive":  # the advice has to suit every step
        number, findings = first_open
        report.message = (
            f"could not judge {', '.join(findings.still_open)} in training step {number}. "
            + _why_open(case, recipe, findings, report.gradients, first_step=number == 1)
        )
    if len(report.steps) < recipe.steps:
        report.warnings.append(
            f"training stopped after step {len(report.steps)}: the weights are no longer finite"
        )
    return weights


def _gravity(tensor: TensorVerdict) -> tuple[int, float]:
    return _WORST_LAST.index(tensor.verdict), tensor.worst or 0


def _why_open(
    case: Case, recipe: Recipe, findings: Findings, ranges: list[GradientRange], first_step: bool
) -> str:
    """The first cause, in the order of computation, and the flag that removes it."""
    type, kinds = case.layer.data_type, outputs_of(case.layer)
    first = next(tensor for tensor in findings.tensors if tensor.name in findings.still_open)
    overflow = first.note.startswith("overflow")
    remedy = (
        "try other sizes or another --seed" if first.data == "scaled" else "use --data-set scaled"
    )
    remedy += "" if first_step else ", or lower --learning-rate"
    remedy += "" if type == "float" else ", or use a wider type"
    if first.name in kinds and not kinds[first.name].backward:
        return f"The forward pass {'overflows' if overflow else 'cannot be judged'}; {remedy}"
    if first.name == "p" and overflow and recipe.softmax == "nonstable":
        return f"The softmax's exponentials overflow or underflow {type}; use --softmax stable"
    if scale_misfits(case, recipe) and recipe.loss_scale > 1:
        return (
            f"The loss scale {spell_scale(recipe.loss_scale)} overflows {type}, whose largest "
            f"number is {LIMITS[type].largest:g}; add --fp32-loss-scale, or lower --loss-scale"
        )
    if "nll" in recipe.loss and case.layer.directions * case.layer.output_size == 1:
        return "A softmax over one class has no gradient; raise --output-size"
    if first.name.startswith("new_") and overflow:
        return "The update overflows; lower --learning-rate"
    if first.name.startswith("d") and ranges:
        scales = common_scales(ranges)
        advice = scale_advice(case, recipe, scales)
        if overflow:
            lower = advice if recipe.loss_scale > scales.most else "a lower --loss-scale"
            return f"A gradient, or a partial sum of one, overflows; try {lower}"
        if advice and any(each.name == first.name and each.underflow > 0.1 for each in ranges):
            return f"The gradients underflow; try {advice}"
    if scale_misfits(case, recipe):
        return f"The loss scale itself underflows {type}; add --fp32-loss-scale, or raise it"
    return f"For {first.name}: {first.note}. To get a verdict, {remedy}"
