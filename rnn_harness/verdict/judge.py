"""Judges everything that a kernel returned for one data set."""

from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from ..data.packing import Run, index_as_given, padded_run, valid_steps
from ..poplibs.tolerance import default_tolerances, share_of_tolerance
from ..poplibs.tools import TOOLS, upstream_name
from ..reference.budget.number import Number
from ..reference.budget.precision import SIGMAS
from ..spec.case import Case
from ..spec.cells.declaration import Nature
from ..spec.findings import OVERFLOWS, Failure, Finding, Index, Judged, TensorVerdict, doubts
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, Tensor, outputs_of
from .assess import assess
from .compare import Comparison, compare, too_coarse
from .expected import expected_results, padded_results
from .lean import Lean, leans

LOADED = "loaded"  # what reports call the data from --load
_NOTABLE_LEAN = 0.02  # of the budget
Progress = Callable[[float], None]  # takes the share of the whole that was just finished


@dataclass
class Judgement:
    tensors: list[Judged] = field(default_factory=list)
    first_failure: Failure | None = None
    mismatches: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    shares: Arrays = field(default_factory=dict)  # error / budget, in padded form


def without_trace_padding(layer: Layer, inputs: Arrays, outputs: Arrays) -> Arrays:
    """What a trace holds past a row's length is the kernel's own business."""
    if "lengths" not in inputs:
        return outputs
    traces = (n for n, kind in outputs_of(layer).items() if kind.trace and n in outputs)
    return outputs | {
        n: np.where(valid_steps(inputs["lengths"], len(outputs[n])).T, outputs[n].T, 0).T
        for n in traces
    }


def hidden_from_replay(layer: Layer, returned: Container[str]) -> list[str]:
    """The outputs of an int8 layer's levels that the kernel did not show."""
    own = (name for name, kind in outputs_of(layer).items() if kind.per_step and layer.int8)
    output = cell_of(layer).output
    return [name for name in own if outputs_of(layer)[name].slot is output and name not in returned]


def _by_tolerance(case: Case, run: Run) -> Iterator[tuple[str, Array, Comparison]]:
    """For each output of a padded run: its name, its expected values, and how it compares."""
    layer, exact = case.layer, padded_results(case.layer, run.inputs)
    pairs = zip((case.rel_tolerance, case.abs_tolerance), default_tolerances(layer), strict=True)
    tolerances = [default if given is None else given for given, default in pairs]
    for name, kind in outputs_of(layer).items():
        withheld = kind.trace and kind.slot is cell_of(layer).output  # under last-only output
        compared = upstream_name(layer, name) if layer.cell in TOOLS else not kind.trace
        if name in run.outputs and (kind.required or (compared and not withheld)):
            share = share_of_tolerance(run.outputs[name], exact[name], *tolerances)
            yield name, exact[name], Comparison(share)


def _by_budget(
    case: Case, run: Run, on_progress: Progress
) -> Iterator[tuple[str, Array, Comparison]]:
    layer = case.layer
    sweeps = layer.num_layers * layer.directions * (1 if layer.phase == "fwd" else 2)
    expected = expected_results(
        case,
        run.inputs,
        run.outputs,
        lambda steps: on_progress(steps / (sweeps * layer.sequence_size)),
    )
    for name in outputs_of(layer):
        if name in run.outputs:
            number = expected.pop(name)
            yield name, number.value, compare_output(layer, name, number, run.outputs[name])


def compare_output(layer: Layer, name: str, expected: Number, actual: Array) -> Comparison:
    """Element by element, and then as a whole."""
    assert expected.precision
    kind, vanished = outputs_of(layer)[name], expected.precision.vanished
    # Where nothing restarts from a kernel's values, the budget has to grow with the steps behind.
    hidden_state = kind.role is Role.FINAL and not kind.required
    drifts = kind.backward or hidden_state or not cell_of(layer).restarts
    # With no s0, the first dg is exactly zero, though a kernel gets it as a difference.
    scanned = expected.precision.scans and kind.backward
    count_zeros = kind.slot.nature is not Nature.DECAY and not scanned
    comparison = compare(
        expected, actual, kind.per_step, vanished, drifts and not kind.trace, count_zeros
    )
    if scanned and not expected.value.any() and comparison.checked is None:
        comparison = comparison._replace(checked=1.0)  # it is zero by construction
    if not comparison.share.max() <= 1:
        return comparison
    may_be_coarse = name == cell_of(layer).output.stem and layer.data_type == "half"
    if may_be_coarse and (coarse := too_coarse(expected, actual)):
        return coarse
    if layer.int8 or layer.activation_error > expected.precision.data.roundoff:
        return comparison  # a tie, or a declared error, may go the same way every time
    for lean in leans(layer, kind, expected, actual):
        if lean.too_far:
            share = lean.marked(comparison.share, expected.value, actual)
            return comparison._replace(share=share, lean=lean)
        if lean.units == slice(None):
            comparison = comparison._replace(lean=lean)
    return comparison


def _note_lean(name: str, kind: Tensor, data: str, lean: Lean | None) -> list[Finding]:
    """Why it fails; or a warning, where ordinary data show a lean that rounding could give."""
    if not lean:
        return []
    way = "away from" if lean.fitted > 0 else "towards"
    if lean.too_far:
        return [Finding("leans", name, way=way, size=abs(lean.fitted))]
    ordinary = data == "scaled" and (kind.trace or kind.role is Role.OUTPUT)
    budget = SIGMAS * lean.sigma
    if ordinary and lean.certain > _NOTABLE_LEAN * budget:
        return [Finding("biased", name, way=way, share=abs(lean.fitted) / budget)]
    return []


def _leaves_a_domain(layer: Layer, inputs: Arrays) -> bool:
    """Whether a user's step makes a NaN of finite inputs, with no infinity on the way."""
    if not (cell_of(layer).outline and all(np.isfinite(a).all() for a in inputs.values())):
        return False
    results = padded_results(layer, inputs).values()
    return any(np.isnan(a).any() for a in results) and not any(np.isinf(a).any() for a in results)


def judge(case: Case, run: Run, on_progress: Progress = lambda share: None) -> Judgement:
    layer, kinds = case.layer, outputs_of(case.layer)
    padded = padded_run(layer, run)
    padded = padded._replace(outputs=without_trace_padding(layer, padded.inputs, padded.outputs))
    judgement = Judgement()
    failures: list[tuple[tuple[int, int], Failure]] = []

    def as_returned(name: str, index: Index) -> Index:
        return index_as_given(layer, index, run.inputs) if kinds[name].per_step else index

    leaves_a_domain = cache(partial(_leaves_a_domain, layer, padded.inputs))
    compared = (
        _by_tolerance(case, padded) if case.by_tolerance else _by_budget(case, padded, on_progress)
    )
    for name, expected, comparison in compared:
        found = assess(layer, name, run.data, expected, padded.outputs[name], comparison)
        if doubts(found.tensor, *OVERFLOWS) and (hidden := hidden_from_replay(layer, run.outputs)):
            note = Finding("unreplayed", tensors=hidden)
            found = found._replace(tensor=found.tensor._replace(note=note))
        elif doubts(found.tensor, *OVERFLOWS) and leaves_a_domain():
            found = found._replace(tensor=found.tensor._replace(note=Finding("undefined")))
        judgement.shares[name] = comparison.share
        judgement.tensors.append(
            found.tensor._replace(index=as_returned(name, found.tensor.index or ()))
        )
        judgement.mismatches += found.mismatches
        if failure := found.failure:
            failure = failure._replace(index=as_returned(name, failure.index))
            failures.append(((kinds[name].stage, found.turn), failure))
        judgement.warnings += _note_lean(name, kinds[name], run.data, comparison.lean)
    judgement.tensors += [
        TensorVerdict(name, run.data, "unchecked")
        for name, kind in kinds.items()
        if name not in judgement.shares and not kind.trace
    ]
    if failures:
        judgement.first_failure = min(failures, key=lambda pair: pair[0])[1]
    return judgement


def _may_vanish(kind: Tensor) -> bool:
    optional = kind.role is Role.INITIAL or not (kind.required or kind.trace)
    return optional or kind.slot.nature in (Nature.QUERY, Nature.DECAY)


def overall(
    layer: Layer, tensors: list[Judged], offered: Collection[str] = ()
) -> tuple[str, list[str]]:
    """The verdict over all data sets, and the tensors that leave it open.

    Each tensor that was returned, or `offered`, has to pass on some data set.
    """
    if any(tensor.verdict == "fail" for tensor in tensors):
        return "fail", []
    kinds = outputs_of(layer)
    passed = {tensor.name for tensor in tensors if tensor.verdict == "pass"}
    # After many steps dh0 is rightly zero, and was held to that. It shows nothing of the backward
    # pass, so another gradient has to. So it is for dq without a dy, and dg in one step without s0.
    shown = {kinds[name].backward for name in passed}
    vanished = (tensor.name for tensor in tensors if doubts(tensor, "vanished"))
    passed |= {n for n in vanished if _may_vanish(kinds[n]) and kinds[n].backward in shown}
    needed = [t.name for t in tensors if t.verdict != "unchecked" or kinds[t.name].required]
    still_open = [name for name in dict.fromkeys((*needed, *offered)) if name not in passed]
    return "inconclusive" if still_open else "pass", still_open
