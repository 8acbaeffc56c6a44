"""Runs a kernel on a case's data sets, and reaches the verdict."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..data.datasets import can_cancel, generate
from ..kernels.interface import Kernel, accept_outputs
from ..kernels.simulated import Compiled, DoesNotFit, SimulatedDevice, memory_problem, summarise
from ..reports.report import Failure, Report
from ..spec.case import Case
from ..spec.command import command_line, idle_flags
from ..spec.errors import KernelFailure
from ..spec.tensors import Arrays, outputs_of
from .judge import LOADED, VANISHED, Judgement, Run, judge, overall

Progress = Callable[[float], None]  # takes the share of the whole that was just finished


@dataclass
class Outcome:
    """A report, and the run that tells most: the first that failed, else the last."""

    report: Report
    run: Run | None = None
    judgement: Judgement | None = None
    compiled: Compiled | None = None  # if the kernel was the simulated device


def inputs_of(case: Case) -> Iterator[tuple[str, Arrays]]:
    for data in case.data_sets:
        yield data, generate(case.layer, data, case.data_seed, case.data_variant)


def check_kernel(
    case: Case,
    kernel: Kernel,
    on_progress: Progress = lambda share: None,
    loaded: Arrays | None = None,
    diagnose: bool = True,
) -> Outcome:
    """`loaded` holds inputs to use in place of the data sets."""
    report = Report("inconclusive", command_line(case), warnings=idle_flags(case))
    outcome, runs = Outcome(report), []
    portion = 1 if loaded else 1 / len(case.data_sets)
    try:
        _make_earlier_calls(case, kernel)
        for data, inputs in [(LOADED, loaded)] if loaded else inputs_of(case):
            if not report.first_failure:
                outcome.run, outcome.judgement = Run(data, inputs, {}), None
            outputs, strangers = accept_outputs(case.layer, inputs, kernel(case.layer, inputs))
            runs.append(Run(data, inputs, outputs))
            judgement = judge(case, runs[-1], lambda share: on_progress(share * portion))
            report.tensors += judgement.tensors
            news = [*judgement.warnings, *(f"no output is named {name!r}" for name in strangers)]
            report.warnings += [warning for warning in news if warning not in report.warnings]
            if not report.first_failure:
                report.first_failure = judgement.first_failure
                report.mismatches = judgement.mismatches
                outcome.run, outcome.judgement = runs[-1], judgement
            del judgement  # its arrays would otherwise last through the next data set
    except KernelFailure as problem:
        report.verdict, report.message = "fail", str(problem)
    except NotImplementedError as problem:
        report.unsupported = not report.first_failure
        report.verdict = "fail" if report.first_failure else "inconclusive"
        report.message = f"the kernel does not implement this case: {problem}".removesuffix(": ")
    else:
        report.verdict, still_open = overall(case.layer, report.tensors)
        if still_open:
            report.message = _how_to_get_a_verdict(case, report, still_open)
    if diagnose and report.first_failure and not case.by_tolerance:
        more = [] if loaded or report.message else _more_evidence(case, kernel)
        report.diagnosis = _diagnose(case, runs + more, report.first_failure)
    return outcome


def _make_earlier_calls(case: Case, kernel: Kernel) -> None:
    for earlier in case.after:
        for _, inputs in inputs_of(earlier):
            with suppress(NotImplementedError):
                kernel(earlier.layer, inputs)


def _more_evidence(case: Case, kernel: Kernel) -> list[Run]:
    """`scaled` tells mistakes apart best, and `cancelling` tells narrow sums from other errors."""
    wanted = ["scaled", "cancelling"] if can_cancel(case.layer) else ["scaled"]
    runs = []
    with suppress(KernelFailure, NotImplementedError, DoesNotFit):
        for data in (data for data in wanted if data not in case.data_sets):
            inputs = generate(case.layer, data, case.data_seed, case.data_variant)
            outputs, _ = accept_outputs(case.layer, inputs, kernel(case.layer, inputs))
            runs.append(Run(data, inputs, outputs))
    return runs


def _diagnose(case: Case, runs: list[Run], failure: Failure) -> list[str]:
    from .diagnosis.diagnose import diagnose

    return diagnose(case, [run for run in runs if failure.tensor in run.outputs], failure)


def check_device(
    case: Case,
    device: SimulatedDevice,
    on_progress: Progress = lambda share: None,
    loaded: Arrays | None = None,
    diagnose: bool = True,
) -> Outcome:
    outcome = Outcome(Report("compiled", command_line(case), warnings=idle_flags(case)))
    if not case.runs_nothing:
        portion = 0.5 if loaded else 0.5 / len(case.data_sets)
        device.on_progress = lambda share: on_progress(share * portion)
        with suppress(DoesNotFit):
            outcome = check_kernel(
                case, device, lambda share: on_progress(share / 2), loaded, diagnose
            )
    report = outcome.report
    if failure := report.first_failure:
        assert outcome.run
        device.prepare(outcome.run.inputs)
        tile, others = device.origin(failure.tensor, failure.index)
        report.first_failure = failure._replace(tile=tile, other_tiles=others)
    _, program, memory = outcome.compiled = device.compiled
    report.device = summarise(program, memory)
    if memory.fit == "does-not-fit":
        report.verdict, report.message = "does-not-fit", memory_problem(program, memory)
    elif memory.fit == "marginal":
        report.warnings.append(f"the fit is marginal: {memory_problem(program, memory)}")
    return outcome


def _how_to_get_a_verdict(case: Case, report: Report, still_open: list[str]) -> str:
    layer, kinds = case.layer, outputs_of(case.layer)
    notes = {tensor.note for tensor in report.tensors if tensor.name in still_open}
    returned = {tensor.name for tensor in report.tensors}
    backward = any(kinds[name].backward for name in still_open)
    remedies = []
    if "scaled" not in case.data_sets:
        remedies.append("add --data-set scaled")
    hidden = [
        name
        for name, kind in kinds.items()
        if kind.trace and name.startswith(("h", "c", "dz")) and (backward or not kind.backward)
        if name not in returned
    ]
    if hidden and notes != {VANISHED}:
        remedies.append(f"have the kernel return {', '.join(hidden)}")
    if "dh0" in still_open:
        remedies.append("drop --ignore-input-gradient")
    if notes == {VANISHED}:
        remedies.append("raise --batch-size or --output-size, or try another --seed")
    else:
        remedies.append("lower --sequence-size")
    only_sums = all(name.startswith(("dw", "db")) for name in still_open)
    if only_sums and layer.accumulators_type != "float":
        remedies.append("sum them in float with --accumulators-type float")
    elif "half" in (layer.partials_type, layer.accumulators_type) or layer.data_type != "float":
        remedies.append("use a wider type")
    return f"could not judge {', '.join(still_open)}. To get a verdict, {', or '.join(remedies)}"
