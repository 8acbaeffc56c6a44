"""Judges everything that a kernel returned for one data set."""

from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..data.packing import Run, index_as_given, padded_run, valid_steps
from ..poplibs.tolerance import default_tolerances, share_of_tolerance
from ..poplibs.tools import TOOLS, upstream_name
from ..reference.budget.number import Number
from ..spec.case import Case
from ..spec.cells.declaration import Nature
from ..spec.findings import OVERFLOWS, Failure, Finding, Index, Judged, TensorVerdict, doubts
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, Tensor, outputs_of
from .assess import assess
from .compare import Comparison, compare, too_coarse
from .expected import expected_results, padded_results

LOADED = "loaded"  # what reports call the data from --load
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
    # The test for bias needs independent errors, which constant data and sums over steps lack.
    independent = run.data == "scaled" and layer._output_width > 1
    for name, kind in outputs_of(layer).items():
        if name in run.outputs:
            number, seek_bias = (
                expected.pop(name),
                independent and (kind.trace or kind.role is Role.OUTPUT),
            )
            yield (
                name,
                number.value,
                compare_output(layer, name, number, run.outputs[name], seek_bias),
            )


def compare_output(
    layer: Layer, name: str, expected: Number, actual: Array, seek_bias: bool = False
) -> Comparison:
    assert expected.precision
    kind, vanished = outputs_of(layer)[name], expected.precision.vanished
    # Where nothing restarts from a kernel's values, the budget has to grow with the steps behind.
    by_agreement = (kind.backward or not cell_of(layer).restarts) and not kind.trace
    # With no s0, the first dg is exactly zero, though a kernel gets it as a difference.
    count_zeros = kind.slot.nature is not Nature.DECAY
    comparison = compare(
        expected, actual, kind.per_step, vanished, seek_bias, by_agreement, count_zeros
    )
    if (
        name == cell_of(layer).output.stem
        and layer.data_type == "half"
        and comparison.share.max() <= 1
    ):
        return too_coarse(expected, actual) or comparison
    return comparison


def judge(case: Case, run: Run, on_progress: Progress = lambda share: None) -> Judgement:
    layer, kinds = case.layer, outputs_of(case.layer)
    padded = padded_run(layer, run)
    padded = padded._replace(outputs=without_trace_padding(layer, padded.inputs, padded.outputs))
    judgement = Judgement()
    failures: list[tuple[tuple[int, int], Failure]] = []

    def as_returned(name: str, index: Index) -> Index:
        return index_as_given(layer, index, run.inputs) if kinds[name].per_step else index

    compared = (
        _by_tolerance(case, padded) if case.by_tolerance else _by_budget(case, padded, on_progress)
    )
    for name, expected, comparison in compared:
        found = assess(layer, name, run.data, expected, padded.outputs[name], comparison)
        if doubts(found.tensor, *OVERFLOWS) and (hidden := hidden_from_replay(layer, run.outputs)):
            note = Finding("unreplayed", tensors=hidden)
            found = found._replace(tensor=found.tensor._replace(note=note))
        judgement.shares[name] = comparison.share
        judgement.tensors.append(
            found.tensor._replace(index=as_returned(name, found.tensor.index or ()))
        )
        judgement.mismatches += found.mismatches
        if failure := found.failure:
            failure = failure._replace(index=as_returned(name, failure.index))
            failures.append(((kinds[name].stage, found.turn), failure))
        elif bias := comparison.bias:
            judgement.warnings.append(
                Finding("biased-outwards" if bias > 0 else "biased-inwards", name, share=abs(bias))
            )
    judgement.tensors += [
        TensorVerdict(name, run.data, "unchecked")
        for name, kind in kinds.items()
        if name not in judgement.shares and not kind.trace
    ]
    if failures:
        judgement.first_failure = min(failures, key=lambda pair: pair[0])[1]
    return judgement


def _may_vanish(kind: Tensor) -> bool:
    return kind.role is Role.INITIAL or kind.slot.nature in (Nature.QUERY, Nature.DECAY)


def overall(
    layer: Layer, tensors: list[Judged], offered: Collection[str] = ()
) -> tuple[str, list[str]]:
    """The verdict over all data sets, and the tensors that leave it open.

    Later tensors are judged from the kernel's own traces, so a trace has to pass as well.
    """
    if any(tensor.verdict == "fail" for tensor in tensors):
        return "fail", []
    kinds = outputs_of(layer)
    passed = {tensor.name for tensor in tensors if tensor.verdict == "pass"}
    # dh0 is required only as evidence of a backward pass. After many steps it is rightly zero,
    # which shows nothing, and then any other gradient that passes is that evidence. So it is for
    # dq without a dy, and for dg in one step without an s0.
    if any(kinds[name].backward for name in passed):
        vanished = (tensor.name for tensor in tensors if doubts(tensor, "vanished"))
        passed.update(name for name in vanished if _may_vanish(kinds[name]))
    needed = [t.name for t in tensors if kinds[t.name].required or kinds[t.name].trace]
    still_open = [name for name in dict.fromkeys((*needed, *offered)) if name not in passed]
    return "inconclusive" if still_open else "pass", still_open
