"""An option that changes no result was not tested, whatever the verdict on each tensor."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..data.packing import Run
from ..reference.stepwise.int8 import SCALE, WEIGHTS
from ..spec.case import Case
from ..spec.findings import Finding, Findings
from ..spec.layer import cell_of, layer_options
from ..spec.options import Effect, Option
from ..spec.tensors import Name, tensors_of
from .judge import LOADED, judge


def note_unseen_options(found: Findings, runs: Sequence[Run]) -> None:
    """Each earns a warning. Drawn data should reach a clip, so there it takes the pass back."""
    case, cell = found.case, cell_of(found.case.layer)
    clips = {slot.reaches for slot in (*cell.parameters, *cell.states)}
    for option in layer_options(case.layer.cell, Effect.EQUATIONS).values():
        value = getattr(case.layer, option.field)
        in_use = (option.opt_in or option.declares) and value != option.default
        if found.verdict != "pass" or not in_use or option.idle(case) or _shows(case, runs, option):
            continue
        flag = f"--{option.name}"
        doubt = Finding("unseen", flag, value=f"{value:g}" if isinstance(value, float) else value)
        if option.field not in clips or runs[0].data == LOADED:
            found.warn([doubt])
            continue
        remedies = [Finding("add", "--data-set scaled")] * ("scaled" not in case.data_sets)
        remedies += [Finding("lower", flag), Finding("drop", flag)]
        found.verdict = "inconclusive"
        found.reason = Finding("untested", flag, doubt=doubt, remedies=remedies)


def note_unseen_scales(found: Findings, runs: Sequence[Run]) -> None:
    """Where most values tie, as ±1 do, either neighbour allows as much as a wrong scale."""
    for stem in WEIGHTS if found.case.layer.int8 and found.verdict == "pass" else ():
        tries = (_rescaled(run, SCALE.format(stem)) for run in reversed(runs))
        if not any(judge(found.case, run).first_failure for run in tries):
            found.doubt(Finding("unseen-scale", stem))


def _rescaled(run: Run, stem: str) -> Run:
    scales = {n: a * (129 / 128) for n, a in run.inputs.items() if Name.parse(n).stem == stem}
    return run._replace(inputs=run.inputs | scales)


def _shows(case: Case, runs: Sequence[Run], option: Option) -> bool:
    """Whether these outputs would fail without it. The forward pass usually settles that."""
    for phase in dict.fromkeys(("fwd", case.layer.phase)):
        changes: dict[str, Any] = {option.field: option.default, "phase": phase}
        without = replace(case, layer=replace(case.layer, **changes))
        dropped = tensors_of(case.layer).keys() - tensors_of(without.layer).keys()
        if any(judge(without, _lacking(run, dropped)).first_failure for run in runs):
            return True
    return False


def _lacking(run: Run, names: Collection[str]) -> Run:
    """A layer could not bring a sequence that it does not know into the padded form."""
    both = run.inputs, run.outputs
    parts = ({n: a for n, a in part.items() if n not in names} for part in both)
    return Run(run.data, *parts)
