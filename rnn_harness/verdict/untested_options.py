"""Finds the options and int8 scales that a passing run did not test, as they change no result."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.packing import Run
from ..reference.stepwise.int8 import SCALE, WEIGHTS
from ..spec.case import Case
from ..spec.cells.declaration import Family
from ..spec.findings import Finding, Findings
from ..spec.layer import cell_of, layer_options
from ..spec.options import Effect, Option
from ..spec.tensors import Name, tensors_of
from .judge import LOADED, judge

_FAINT_STEPS = 2  # of an integer h, as a root mean square


def untested(found: Findings, runs: Sequence[Run]) -> list[Finding]:
    """The doubts about a run that would otherwise pass.

    Drawn data are made to reach a clip, so one that they miss is a doubt. Any other option that
    changes no result only adds a warning to `found`.
    """
    case, cell = found.case, cell_of(found.case.layer)
    clips = {slot.reaches for slot in (*cell.parameters, *cell.states)}
    for option in layer_options(case.layer.cell, Effect.EQUATIONS).values():
        value = getattr(case.layer, option.field)
        in_use = (option.opt_in or option.declares) and value != option.default
        if not in_use or option.idle(case) or _shows(case, runs, option):
            continue
        flag = f"--{option.name}"
        doubt = Finding("unseen", flag, value=f"{value:g}" if isinstance(value, float) else value)
        if option.field not in clips or runs[0].data == LOADED:
            found.warn([doubt])
            continue
        remedies = [] if "scaled" in case.data_sets else [Finding("add", "--data-set scaled")]
        remedies += [Finding("lower", flag), Finding("drop", flag)]
        return [Finding("untested", flag, doubt=doubt, remedies=remedies)]
    return _INT8_DOUBTS[cell.family](case, runs) if case.layer.int8 else []


def _dynamic_doubts(case: Case, runs: Sequence[Run]) -> list[Finding]:
    """Values that tie, as ±1 do, can hide a wrong scale."""
    hidden = (stem for stem in WEIGHTS if not _factor_shows(case, runs, SCALE.format(stem)))
    return [Finding("unseen-scale", stem) for stem in hidden]


def _integer_doubts(case: Case, runs: Sequence[Run]) -> list[Finding]:
    """An h of a step or two hides a wrong scale, and so do saturated gates."""
    sizes = (np.mean(np.square(run.outputs["h"] - run.inputs["h_zero_point"])) for run in runs)
    if np.sqrt(max(sizes)) <= _FAINT_STEPS:
        return [Finding("faint-output", steps=_FAINT_STEPS)]
    # The weights are changed and not their scale, which would show through the bias too.
    unseen = [stem for stem in WEIGHTS if not _factor_shows(case, runs, stem)]
    remedies = [] if "c" in runs[0].outputs else [Finding("return", tensors=["c"])]
    remedies += [Finding("drop", "--data-variant")] if case.data_variant else []
    remedies.append(Finding("unsaturated-inputs"))
    return [Finding("unseen-weights", tensors=unseen, remedies=remedies)] if unseen else []


_INT8_DOUBTS = {Family.STEPWISE: _dynamic_doubts, Family.INTEGER: _integer_doubts}


def _factor_shows(case: Case, runs: Sequence[Run], stem: str) -> bool:
    """Whether the outputs would fail if these inputs were 1/128 larger."""
    return any(judge(case, _rescaled(run, stem)).first_failure for run in reversed(runs))


def _rescaled(run: Run, stem: str) -> Run:
    scales = {n: a * (129 / 128) for n, a in run.inputs.items() if Name.parse(n).stem == stem}
    return run._replace(inputs=run.inputs | scales)


def _shows(case: Case, runs: Sequence[Run], option: Option) -> bool:
    """Whether the outputs would fail without the option. The forward pass usually settles that."""
    for phase in dict.fromkeys(("fwd", case.layer.phase)):
        changes: dict[str, Any] = {option.field: option.default, "phase": phase}
        without = replace(case, layer=replace(case.layer, **changes))
        dropped = tensors_of(case.layer).keys() - tensors_of(without.layer).keys()
        if any(judge(without, _lacking(run, dropped)).first_failure for run in runs):
            return True
    return False


def _lacking(run: Run, names: Collection[str]) -> Run:
    """The run without these tensors, which the changed layer could not bring into padded form."""
    both = run.inputs, run.outputs
    parts = ({n: a for n, a in part.items() if n not in names} for part in both)
    return Run(run.data, *parts)
