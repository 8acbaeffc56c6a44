"""Explains the first training step that fails, or that could not be judged."""

from ..reference.budget.precision import LIMITS
from ..spec.case import Case
from ..spec.findings import OVERFLOWS, Finding, doubts
from ..spec.tensors import outputs_of
from .findings import TrainingFindings
from .recipe import Recipe
from .scaling import GradientRange, common_scales, scale_advice, scale_misfits, spell_scale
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


def why_undecided(
    case: Case, recipe: Recipe, step: StepJudgement, ranges: list[GradientRange], first_step: bool
) -> Finding:
    """The first cause, in the order of computation, and the flag that removes it."""
    type, kinds = case.layer.data_type, outputs_of(case.layer)
    first = next(tensor for tensor in step.tensors if tensor.name in step.still_open)
    overflow, kind = doubts(first, *OVERFLOWS), kinds.get(first.name)
    remedies = [
        Finding("other-data") if first.data == "scaled" else Finding("use", "--data-set scaled")
    ]
    if not first_step:
        remedies.append(Finding("lower", "--learning-rate"))
    if type != "float":
        remedies.append(Finding("wider-type"))
    if kind and not kind.backward:
        return Finding("forward-overflows" if overflow else "forward-undecided", remedies=remedies)
    if first.name == "p" and overflow and recipe.softmax == "nonstable":
        return Finding("softmax-overflows", type)
    if scale_misfits(case, recipe) and recipe.loss_scale > 1:
        scale = spell_scale(recipe.loss_scale)
        return Finding("scale-overflows", type, scale=scale, largest=LIMITS[type].largest)
    if "nll" in recipe.loss and case.layer.directions * case.layer._output_width == 1:
        return Finding("one-class")
    if first.name in step.updated and overflow:
        return Finding("update-overflows")
    if (kind or first.name == "dy") and ranges:
        scales = common_scales(ranges)
        advice = scale_advice(case, recipe, scales)
        if overflow:
            lower = advice if recipe.loss_scale > scales.most else Finding("lower-scale")
            return Finding("gradient-overflows", advice=lower)
        if advice and any(each.name == first.name and each.underflow > 0.1 for each in ranges):
            return Finding("gradients-underflow", advice=advice)
    if scale_misfits(case, recipe):
        return Finding("scale-underflows", type)
    return Finding("tensor-undecided", first.name, doubt=first.note, remedies=remedies)
