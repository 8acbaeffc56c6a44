"""Runs a kernel on a case's data sets, and reaches the verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .case import Case
from .command import command_line, idle_flags
from .datasets import generate
from .judge import VANISHED, Judgement, Run, judge, overall
from .layer import Layer
from .report import Report
from .simulated import DoesNotFit, SimulatedDevice, memory_problem, summarise
from .tensors import Array, outputs_of

Kernel = Callable[[Layer, dict[str, Array]], Mapping[str, Array]]
Progress = Callable[[float], None]  # takes the share of the whole that was just finished


@dataclass
class Outcome:
    """A report, and the run that tells most: the first that failed, else the last."""

    report: Report
    run: Run | None = None
    judgement: Judgement | None = None


def check_kernel(case: Case, kernel: Kernel, on_progress: Progress = lambda share: None) -> Outcome:
    report = Report("inconclusive", command_line(case), warnings=idle_flags(case))
    outcome = Outcome(report)
    for data in case.data_sets:
        if not report.first_failure:
            outcome.run = outcome.judgement = None  # to free its memory
        inputs = generate(case.layer, data, case.data_seed)
        run = Run(data, inputs, dict(kernel(case.layer, inputs)))
        judgement = judge(case, run, lambda share: on_progress(share / len(case.data_sets)))
        report.tensors += judgement.tensors
        report.warnings += judgement.warnings
        if not report.first_failure:
            report.first_failure, report.mismatches = judgement.first_failure, judgement.mismatches
            outcome.run, outcome.judgement = run, judgement
        del run, judgement
    report.verdict, still_open = overall(case.layer, report.tensors)
    if still_open:
        report.message = _how_to_get_a_verdict(case, report, still_open)
    return outcome


def check_device(
    case: Case, device: SimulatedDevice, on_progress: Progress = lambda share: None
) -> Outcome:
    outcome = Outcome(Report("compiled", command_line(case), warnings=idle_flags(case)))
    if not case.runs_nothing:
        device.on_progress = lambda share: on_progress(share / len(case.data_sets) / 2)
        try:
            outcome = check_kernel(case, device, lambda share: on_progress(share / 2))
        except DoesNotFit:
            outcome.report.verdict = "does-not-fit"
    report, (_, program, memory) = outcome.report, device.compiled
    report.device = summarise(program, memory)
    if memory.fit == "does-not-fit":
        report.verdict, report.message = "does-not-fit", memory_problem(program, memory)
    elif memory.fit == "marginal":
        report.warnings.append(f"the fit is marginal: {memory_problem(program, memory)}")
    if failure := report.first_failure:
        assert outcome.run
        device.prepare(outcome.run.inputs)
        tile, others = device.origin(failure.tensor, failure.index)
        report.first_failure = failure._replace(tile=tile, other_tiles=others)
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
    if "half" in (layer.partials_type, layer.accumulators_type) or layer.data_type != "float":
        remedies.append("use a wider type")
    return f"could not judge {', '.join(still_open)}. To get a verdict, {', or '.join(remedies)}"
