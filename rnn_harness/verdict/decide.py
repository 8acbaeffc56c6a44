"""A run's verdict. A pass has to be earned: it is not enough that nothing failed."""

from collections.abc import Collection, Sequence

import numpy as np

from ..data.packing import Run
from ..spec.findings import Finding, Findings, doubts
from ..spec.layer import cell_of
from ..spec.tensors import Role, outputs_of
from .judge import LOADED, hidden_from_replay, overall
from .untested_options import note_unseen_options, note_unseen_scales


def decide(found: Findings, runs: Sequence[Run], offered: Collection[str]) -> None:
    """From the tensors' verdicts, the entries that were left unread, and what the data hide."""
    found.verdict, still_open = overall(found.case.layer, found.tensors, offered)
    if still_open:
        found.reason = _undecided(found, still_open, runs)
    for entry in [each for each in found.warnings if each.kind == "may-be-output"]:
        found.warnings.remove(entry)
        found.doubt(entry)
    note_unseen_options(found, runs)
    note_unseen_scales(found, runs)


def _undecided(found: Findings, still_open: list[str], runs: Sequence[Run]) -> Finding:
    """With what would settle the verdict."""
    layer, kinds, cell = found.case.layer, outputs_of(found.case.layer), cell_of(found.case.layer)
    vanished = all(doubts(t, "vanished") for t in found.tensors if t.name in still_open)
    roles = {kinds[name].role for name in still_open}
    backward = any(kinds[name].backward for name in still_open)
    restarts = (*cell.states, cell.output, *(cell.backward_traces if backward else ()))
    hidden = [name for name, kind in kinds.items() if kind.trace and kind.slot in restarts]
    hidden = [name for name in hidden if all(tensor.name != name for tensor in found.tensors)]
    if unshown := hidden_from_replay(layer, [tensor.name for tensor in found.tensors]):
        remedy = Finding("return", tensors=unshown)
        return Finding("undecided", tensors=still_open, remedies=[remedy])
    if absent := [
        t.name for t in found.tensors if t.verdict == "unchecked" and t.name in still_open
    ]:
        remedy = Finding("return", tensors=list(dict.fromkeys(absent)))
        return Finding("undecided", tensors=still_open, remedies=[remedy])
    remedies = [Finding("add", "--data-set scaled")] * ("scaled" not in found.case.data_sets)
    loaded = runs[0].inputs if runs[0].data == LOADED else {}
    if not cell.restarts and (wild := [n for n in loaded if not np.isfinite(loaded[n]).all()]):
        remedies.append(Finding("finite-inputs", tensors=wild))
    if hidden and not vanished:
        remedies.append(Finding("return", tensors=hidden))
    if roles == {Role.PARAMETER} and "sparse" not in found.case.data_sets and not loaded:
        remedies.append(Finding("add", "--data-set sparse"))
    if Role.INITIAL in roles:
        remedies.append(Finding("drop", "--ignore-input-gradient"))
    remedies.append(Finding("more-elements") if vanished else Finding("lower", "--sequence-size"))
    if roles == {Role.PARAMETER} and layer.accumulators_type != "float":
        remedies.append(Finding("float-accumulators"))
    elif {layer.data_type, layer.state_type} != {"float"} or layer.accumulators_type == "half":
        remedies.append(Finding("wider-type"))
    return Finding("undecided", tensors=still_open, remedies=remedies)
