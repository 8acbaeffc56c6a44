"""Says what would settle a layer's verdict, where some tensors leave it open."""

from collections.abc import Sequence

import numpy as np

from ..data.packing import Run
from ..spec.cells.declaration import Family
from ..spec.findings import Finding, Findings, doubts
from ..spec.layer import cell_of
from ..spec.tensors import Role, outputs_of
from .judge import LOADED, hidden_from_replay


def remedies_for(found: Findings, still_open: list[str], runs: Sequence[Run]) -> list[Finding]:
    layer, kinds, cell = found.case.layer, outputs_of(found.case.layer), cell_of(found.case.layer)
    vanished = all(doubts(t, "vanished") for t in found.tensors if t.name in still_open)
    roles = {kinds[name].role for name in still_open}
    backward = any(kinds[name].backward for name in still_open)
    restarts = (*cell.states, cell.output, *(cell.backward_traces if backward else ()))
    hidden = [name for name, kind in kinds.items() if kind.trace and kind.slot in restarts]
    hidden = [name for name in hidden if all(tensor.name != name for tensor in found.tensors)]
    absent = [t.name for t in found.tensors if t.verdict == "unchecked" and t.name in still_open]
    if missing := hidden_from_replay(layer, [tensor.name for tensor in found.tensors]) or absent:
        return [Finding("return", tensors=list(dict.fromkeys(missing)))]
    remedies = [] if "scaled" in found.case.data_sets else [Finding("add", "--data-set scaled")]
    loaded = runs[0].inputs if runs[0].data == LOADED else {}
    if not cell.restarts and (wild := [n for n in loaded if not np.isfinite(loaded[n]).all()]):
        remedies.append(Finding("finite-inputs", tensors=wild))
    if hidden and not vanished:
        remedies.append(Finding("return", tensors=hidden))
    if cell.family is Family.INTEGER and not hidden:  # every step restarts, so fewer are no help
        declared = [Finding("lower", "--activation-error")] if layer.activation_error else []
        return [*remedies, *declared, Finding("coarser-output")]
    if roles == {Role.PARAMETER} and "sparse" not in found.case.data_sets and not loaded:
        remedies.append(Finding("add", "--data-set sparse"))
    if Role.INITIAL in roles:
        remedies.append(Finding("drop", "--ignore-input-gradient"))
    remedies.append(Finding("more-elements") if vanished else Finding("lower", "--sequence-size"))
    if roles == {Role.PARAMETER} and layer.accumulators_type != "float":
        remedies.append(Finding("float-accumulators"))
    elif {layer.data_type, layer.state_type} != {"float"} or layer.accumulators_type == "half":
        remedies.append(Finding("wider-type"))
    return remedies
