"""Judges everything that a layer's kernel returned in one call."""

from collections.abc import Callable, Collection, Container
from functools import cache, partial

import numpy as np

from ..data.packing import Run, index_as_given, padded_run, valid_steps
from ..poplibs.mismatches import mismatch
from ..poplibs.tolerance import default_tolerances, share_of_tolerance
from ..poplibs.tools import TOOLS, upstream_name
from ..reference.budget.number import Number, Numbers
from ..spec.case import Case
from ..spec.findings import OVERFLOWS, Finding, Index, Judged, doubts
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, outputs_of
from .compare import Comparison, compare_by
from .decide import over_data_sets
from .expected import expected_results, padded_results
from .rules import rules_of
from .tensor_verdicts import Compared, Judgement, assess

LOADED = "loaded"  # what reports call the data from --load
Progress = Callable[[float], None]  # takes the share of the whole that was just finished


def judge(case: Case, run: Run, on_progress: Progress = lambda share: None) -> Judgement:
    """Its indices are for the arrays as the kernel returned them."""
    layer, rules = case.layer, rules_of(case.layer)
    padded = padded_run(layer, run)
    padded = padded._replace(outputs=without_trace_padding(layer, padded.inputs, padded.outputs))
    if case.by_tolerance:
        expected, compared = {}, _by_tolerance(case, padded)
    else:
        expected = expected_results(case, padded.inputs, padded.outputs, on_progress)
        compared = _by_budget(layer, expected, padded.outputs)
    found = assess(rules, run.data, padded.outputs, compared)

    def as_returned(name: str, index: Index) -> Index:
        return index_as_given(layer, index, run.inputs) if rules[name].per_step else index

    other_cause = cache(partial(_instead_of_overflow, layer, padded))
    for at, tensor in enumerate(found.tensors):
        note = other_cause() if doubts(tensor, *OVERFLOWS) else None
        index = tensor.index and as_returned(tensor.name, tensor.index)
        found.tensors[at] = tensor._replace(index=index, note=note or tensor.note)
    if failure := found.first_failure:
        found.first_failure = failure._replace(index=as_returned(failure.tensor, failure.index))
        found.expected = expected
    found.mismatches = [_as_upstream(layer, each) for each in found.mismatches]
    return found


def compare_output(layer: Layer, name: str, expected: Number, actual: Array) -> Comparison:
    return compare_by(rules_of(layer)[name], expected, actual)


def overall(
    layer: Layer, tensors: list[Judged], offered: Collection[str] = ()
) -> tuple[str, list[str]]:
    return over_data_sets(rules_of(layer), tensors, offered)


def without_trace_padding(layer: Layer, inputs: Arrays, outputs: Arrays) -> Arrays:
    """Zeroes each trace past a row's length, where a kernel may leave anything."""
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


def _by_budget(layer: Layer, expected: Numbers, outputs: Arrays) -> Compared:
    for name, rules in rules_of(layer).items():
        if name in outputs:
            yield name, expected[name].value, compare_by(rules, expected[name], outputs[name])


def _by_tolerance(case: Case, run: Run) -> Compared:
    layer, exact = case.layer, padded_results(case.layer, run.inputs)
    pairs = zip((case.rel_tolerance, case.abs_tolerance), default_tolerances(layer), strict=True)
    tolerances = [default if given is None else given for given, default in pairs]
    for name, kind in outputs_of(layer).items():
        withheld = kind.trace and kind.slot is cell_of(layer).output  # under last-only output
        compared = upstream_name(layer, name) if layer.cell in TOOLS else not kind.trace
        if name in run.outputs and (kind.required or (compared and not withheld)):
            share = share_of_tolerance(run.outputs[name], exact[name], *tolerances)
            yield name, exact[name], Comparison(share)


def _instead_of_overflow(layer: Layer, run: Run) -> Finding | None:
    """The cause of unjudged elements, where that is not an overflow."""
    if hidden := hidden_from_replay(layer, run.outputs):
        return Finding("unreplayed", tensors=hidden)
    # A user's step may make a NaN of finite inputs, with no infinity on the way.
    if cell_of(layer).outline and all(np.isfinite(a).all() for a in run.inputs.values()):
        results = padded_results(layer, run.inputs).values()
        if any(np.isnan(a).any() for a in results) and not any(np.isinf(a).any() for a in results):
            return Finding("undefined")
    return None


def _as_upstream(layer: Layer, line: Finding) -> Finding:
    if line.kind != "mismatch":
        return line
    index, expected, actual = (line.details[key] for key in ("index", "expected", "actual"))
    return mismatch(layer, line.subject, index, expected, actual)
