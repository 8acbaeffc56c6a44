"""A clip that the data never reach was not tested, whatever the verdict on each tensor."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..data.packing import Run
from ..spec.case import Case
from ..spec.findings import Finding, Findings
from ..spec.layer import cell_of
from ..spec.options import flag_of
from ..spec.tensors import tensors_of
from .judge import LOADED, judge


def note_unseen_clips(found: Findings, runs: Sequence[Run]) -> None:
    """Takes a pass back. A user's own data are the very question, so those earn only a warning."""
    layer, cell = found.case.layer, cell_of(found.case.layer)
    for field in (slot.reaches for slot in (*cell.parameters, *cell.states) if slot.reaches):
        if (
            found.verdict == "pass"
            and getattr(layer, field)
            and not _shows(found.case, runs, field)
        ):
            doubt = Finding("clip-unseen", flag_of(field), limit=getattr(layer, field))
            if runs[0].data == LOADED:
                found.warn([doubt])
            else:
                remedies = [Finding("add", "--data-set scaled")] * (
                    "scaled" not in found.case.data_sets
                )
                remedies += [Finding("lower", doubt.subject), Finding("drop", doubt.subject)]
                found.verdict = "inconclusive"
                found.reason = Finding("untested", doubt.subject, doubt=doubt, remedies=remedies)


def _shows(case: Case, runs: Sequence[Run], field: str) -> bool:
    """Whether these outputs would fail without the clip. The forward pass usually settles that."""
    for phase in dict.fromkeys(("fwd", case.layer.phase)):
        changes: dict[str, Any] = {field: 0.0, "phase": phase}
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
