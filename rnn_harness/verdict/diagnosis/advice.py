"""Gathers the evidence on a failed run, and adds what explains it to the findings."""

from contextlib import suppress

from ...data.datasets import generate
from ...data.outputs import accept_outputs
from ...data.packing import Run
from ...kernels.interface import Kernel
from ...kernels.simulated import DoesNotFit
from ...spec.case import Case, can_cancel
from ...spec.findings import Findings, KernelFailure, NoVerdict
from ...spec.layer import Layer
from ..judge import LOADED
from .diagnose import explain


def add_advice(
    found: Findings, kernel: Kernel, earlier: list[tuple[Layer, Run]], runs: list[Run]
) -> None:
    case, failure = found.case, found.first_failure
    assert failure
    runs = runs + ([] if failure.data == LOADED or found.reason else _more_evidence(case, kernel))
    runs = [run for run in runs if failure.tensor in run.outputs]
    found.mistakes, found.near_miss, found.pattern = explain(case, earlier, runs, failure)


def _more_evidence(case: Case, kernel: Kernel) -> list[Run]:
    """`scaled` tells mistakes apart best, and `cancelling` tells narrow sums from other errors."""
    wanted = ["scaled", "cancelling"] if can_cancel(case.layer) else ["scaled"]
    runs = []
    with suppress(KernelFailure, NoVerdict, NotImplementedError, DoesNotFit):
        for data in (data for data in wanted if data not in case.data_sets):
            inputs = generate(case.layer, data, case.data_seed, case.data_variant)
            outputs, _ = accept_outputs(case.layer, inputs, kernel(case.layer, inputs))
            runs.append(Run(data, inputs, outputs))
    return runs
