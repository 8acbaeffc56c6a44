"""Judges everything that a kernel returned for one data set."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..data.packing import padded_inputs, unpack, valid_steps
from ..poplibs import names as upstream
from ..reference.budget.number import Number
from ..reference.budget.precision import OPERAND_ROUNDOFF, Precision, limits
from ..reference.cells.cell import Equations
from ..reference.network import expectations, free_running
from ..reports.report import Failure, Index, TensorVerdict
from ..spec.case import Case
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Output, outputs_of, suffixes
from .compare import CHECKED_SHARE, Comparison, compare, too_coarse

LOADED = "loaded"  # what reports call the data from --load
VANISHED = "too close to zero to judge"


class Run(NamedTuple):
    """One call of the kernel, in the kernel's own form: packed, if the layer is."""

    data: str
    inputs: Arrays
    outputs: Arrays


@dataclass
class Judgement:
    tensors: list[TensorVerdict] = field(default_factory=list)
    first_failure: Failure | None = None
    mismatches: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    shares: Arrays = field(default_factory=dict)  # error / budget, in padded form


def equations_of(layer: Layer) -> Equations:
    flat, count = suffixes(layer), layer.directions
    by_level = tuple(tuple(flat[at : at + count]) for at in range(0, len(flat), count))
    traces = (*(f"_l{level}" for level in range(layer.num_layers - 1)), "")
    options = (getattr(layer, name) for name in Equations._field_defaults)
    return Equations(
        layer.cell, layer.phase, ("w_x", "w_h", "b", "b_h"), by_level, traces, *options
    )


def precision_of(case: Case) -> Precision:
    layer, group = case.layer, case.device.wu_group
    traits = (layer.rounding == "stochastic", layer.flush_subnormals)
    # Unless told otherwise, a kernel may add to its weight gradients at every step.
    accumulations = layer.sequence_size
    if group is not None:
        accumulations = math.ceil(layer.sequence_size / (group or layer.sequence_size))
    return Precision(
        data=limits(layer.data_type, *traits),
        partials=limits(layer.partials_type, *traits),
        accumulators=limits(layer.accumulators_type, *traits),
        accumulations=accumulations,
        operand_roundoff=OPERAND_ROUNDOFF.get(layer.operand_type or "", 0.0),
        activation_error=layer.activation_error,
        flush_subnormals=layer.flush_subnormals,
    )


def padded_run(layer: Layer, run: Run) -> Run:
    if not layer.packed:
        return run
    inputs = padded_inputs(run.inputs, layer.sequence_size)
    sequences = [name for name, kind in outputs_of(layer).items() if kind.per_step]
    outputs = unpack(run.outputs, sequences, inputs["lengths"], layer.sequence_size)
    return Run(run.data, inputs, outputs)


def without_trace_padding(layer: Layer, inputs: Arrays, outputs: Arrays) -> Arrays:
    """What a trace holds past a row's length is the kernel's own business."""
    if "lengths" not in inputs:
        return outputs
    valid = valid_steps(inputs["lengths"], len(inputs["x"]))[..., None]
    traces = [name for name, kind in outputs_of(layer).items() if kind.trace and name in outputs]
    return outputs | {name: np.where(valid, outputs[name], 0) for name in traces}


def comparisons(
    case: Case, run: Run, on_progress: Callable[[float], None] = lambda share: None
) -> Iterator[tuple[str, Array, Comparison]]:
    """For each output of a padded run: its name, its expected values, and how it compares."""
    layer, kinds = case.layer, outputs_of(case.layer)
    returned = [name for name in kinds if name in run.outputs]
    if case.by_tolerance:
        exact = free_running(equations_of(layer), run.inputs)
        given = (case.rel_tolerance, case.abs_tolerance)
        defaults = upstream.default_tolerances(layer)
        tolerances = [d if g is None else g for g, d in zip(given, defaults, strict=True)]
        for name in returned:
            compared_upstream = upstream.upstream_name(layer, name) and (
                name != "h" or layer.output_all_sequence
            )
            if kinds[name].required or compared_upstream:
                share = upstream.share_of_tolerance(run.outputs[name], exact[name], *tolerances)
                yield name, exact[name], Comparison(share)
        return
    precision = precision_of(case)
    sweeps = layer.num_layers * layer.directions * (1 if layer.phase == "fwd" else 2)
    expected = expectations(
        equations_of(layer),
        run.inputs,
        run.outputs,
        precision,
        lambda steps: on_progress(steps / (sweeps * layer.sequence_size)),
    )
    for name in returned:
        number, kind = expected.pop(name), kinds[name]
        # The test needs independent errors, which constant data and sums over steps lack.
        independent = run.data == "scaled" and layer.output_size > 1
        seek_bias = independent and (kind.trace or name == "h")
        yield name, number.value, compare_output(layer, name, number, run.outputs[name], seek_bias)


def compare_output(
    layer: Layer, name: str, expected: Number, actual: Array, seek_bias: bool = False
) -> Comparison:
    assert expected.precision
    per_step = outputs_of(layer)[name].per_step
    comparison = compare(expected, actual, per_step, expected.precision.vanished, seek_bias)
    if name == "h" and layer.data_type == "half" and comparison.share.max() <= 1:
        return too_coarse(expected, actual) or comparison
    return comparison


def judge(
    case: Case, run: Run, on_progress: Callable[[float], None] = lambda share: None
) -> Judgement:
    layer, kinds = case.layer, outputs_of(case.layer)
    padded = padded_run(layer, run)
    padded = padded._replace(outputs=without_trace_padding(layer, padded.inputs, padded.outputs))
    judgement = Judgement()
    failures: list[tuple[tuple[int, int], Failure]] = []

    def as_returned(name: str, index: Index) -> Index:
        if layer.packed and kinds[name].per_step:
            step, row, *rest = index
            offsets = run.inputs["offsets"]
            return (min(int(offsets[row]) + step, int(offsets[-1]) - 1), *rest)
        return index

    for name, expected, comparison in comparisons(case, padded, on_progress):
        share, kind = comparison.share, kinds[name]
        judgement.shares[name] = share
        worst = tuple(map(int, np.unravel_index(share.argmax(), share.shape)))
        wrong = int(np.count_nonzero(share > 1)) if share[worst] > 1 else 0
        verdict, note = _verdict(layer, kind, comparison, wrong)
        judgement.tensors.append(
            TensorVerdict(
                name,
                run.data,
                verdict,
                float(share[worst]),
                as_returned(name, worst),
                comparison.checked,
                wrong,
                note,
            )
        )
        if wrong:
            earliest = in_order_of_computation(layer, kind, share > 1, upstream.MISMATCHES_SHOWN)
            for _, index in earliest:
                values = float(expected[index]), float(padded.outputs[name][index])
                judgement.mismatches.append(upstream.mismatch_line(layer, name, index, *values))
            if wrong >= upstream.MISMATCHES_SHOWN:
                judgement.mismatches.append(upstream.suppressed_line(wrong))
            turn, index = earliest[0]
            step = index[0] if kind.per_step else None
            failures.append(
                ((kind.stage, turn), Failure(name, run.data, step, as_returned(name, index)))
            )
        elif comparison.bias is not None:
            direction = "away from" if comparison.bias > 0 else "towards"
            judgement.warnings.append(
                f"{name} is within its budget but biased {direction} "
                f"zero, by {abs(comparison.bias):.0%} of the budget on average; look for "
                "truncation or an inexact constant"
            )
    judgement.tensors += [
        TensorVerdict(name, run.data, "unchecked")
        for name, kind in kinds.items()
        if name not in judgement.shares and not kind.trace
    ]
    if failures:
        judgement.first_failure = min(failures, key=lambda pair: pair[0])[1]
    return judgement


def _verdict(layer: Layer, kind: Output, comparison: Comparison, wrong: int) -> tuple[str, str]:
    note = ""
    if comparison.overflow is not None:
        ((_, first),) = in_order_of_computation(layer, kind, comparison.overflow, 1)
        note = f"overflow from step {first[0]}" if kind.per_step else "overflow"
    if wrong:
        return "fail", note
    if comparison.checked is None:
        return "inconclusive", VANISHED
    if comparison.checked < CHECKED_SHARE:
        return "inconclusive", note or "the budget is too wide"
    return "pass", note


def in_order_of_computation(
    layer: Layer, kind: Output, marked: Array, limit: int
) -> list[tuple[int, Index]]:
    """The first marked elements, each with the number of steps that were computed before it."""
    if not kind.per_step:
        return [(0, tuple(index)) for index in np.argwhere(marked)[:limit].tolist()]
    downwards = np.full(marked.shape[2:], layer.reverse != kind.backward)
    if layer.bidirectional and (kind.trace or not kind.backward):
        downwards[len(downwards) // 2 :] ^= True
    by_turn = np.where(downwards, marked[::-1], marked)
    found: list[tuple[int, Index]] = []
    for turn in np.flatnonzero(by_turn.reshape(len(marked), -1).any(axis=1))[:limit].tolist():
        for row, *unit in np.argwhere(by_turn[turn])[: limit - len(found)].tolist():
            step = len(marked) - 1 - turn if downwards[tuple(unit)] else turn
            found.append((turn, (step, row, *unit)))
    return found


def overall(layer: Layer, tensors: list[TensorVerdict]) -> tuple[str, list[str]]:
    """The verdict over all data sets, and the tensors that leave it open.

    Later tensors are judged from the kernel's own traces, so a trace has to pass as well.
    """
    if any(tensor.verdict == "fail" for tensor in tensors):
        return "fail", []
    kinds: Mapping[str, Output] = outputs_of(layer)
    passed = {tensor.name for tensor in tensors if tensor.verdict == "pass"}
    # dh0 is required only as evidence of a backward pass. After many steps it is rightly zero,
    # which shows nothing, and then any other gradient that passes is that evidence.
    vanished = any(tensor.name == "dh0" and tensor.note == VANISHED for tensor in tensors)
    if vanished and any(kinds[name].backward for name in passed):
        passed.add("dh0")
    needed = [t.name for t in tensors if kinds[t.name].required or kinds[t.name].trace]
    still_open = [name for name in dict.fromkeys(needed) if name not in passed]
    return "inconclusive" if still_open else "pass", still_open
