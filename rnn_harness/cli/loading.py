"""--load: reads the file, and judges the results that it holds."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ..checking.check import Outcome, When, check_kernel
from ..files.identify import Request
from ..files.load import Loaded, doubt_of, load
from ..reports.sentences import word
from ..spec.command import APPLY, layer_flags
from ..spec.errors import BadInput
from ..spec.findings import Finding, KernelFailure
from ..spec.options import among, flag_of
from ..spec.tensors import Arrays
from ..verdict.judge import Progress
from .cases import build_case

_RUNS_NOTHING = {"compile_only", "ignore_data"}
_RUNS_ANEW = {"kernel", "kernel_command", "inject_fault", *_RUNS_NOTHING}


def load_file(cell: str, given: Mapping[str, Any]) -> Loaded:
    for flag in ("data_set", "data_variant"):
        if flag in given:
            raise BadInput(f"--load and {flag_of(flag)} exclude each other; drop one")
    flags = among(layer_flags(cell), given)
    if flags.pop(APPLY.field, False):
        flags["no_input_weights"] = False
    request = Request(
        given["load"],
        cell,
        flags,
        given.get("module"),
        given.get("seed"),
        judge_outputs=not given.keys() & _RUNS_ANEW,
        runs_nothing=bool(given.keys() & _RUNS_NOTHING),
    )
    try:
        return load(request)
    except (BadInput, KernelFailure) as problem:
        cause = (
            _fault_in_outputs(problem.finding) if isinstance(problem, KernelFailure) else problem
        )
        raise BadInput(f"--load {given['load']}: {cause}") from None


def _fault_in_outputs(finding: Finding) -> str:
    lacks_gradients = finding.kind == "missing-outputs" and finding.details["phase"] != "fwd"
    return word(finding) + (". Add them, or give an earlier --phase" if lacks_gradients else "")


def doubts(
    loaded: Loaded, outcome: Outcome, of_a_pass: Finding | None = None
) -> list[Finding | None]:
    """Why the file cannot earn a pass. `of_a_pass` counts only if the run is otherwise sound."""
    return [of_a_pass if outcome.sound else None, doubt_of(loaded, outcome.outputs)]


def check_file(given: Mapping[str, Any], loaded: Loaded, advance: Progress) -> Outcome:
    """Judges the file's results. A failure is tried under each other reading of the file.

    Its diagnosis is left for later.
    """

    def judged(file: Loaded, more: Arrays, diagnose: When = "later", **how: Any) -> Outcome:
        case, offered = build_case(file.layer.cell, given, file.layer), file.outputs | more
        return check_kernel(case, lambda *_: offered, loaded=file.inputs, diagnose=diagnose, **how)

    def with_leftovers(outcome: Outcome) -> Iterator[Finding | None]:
        if outcome.sound and loaded.leftovers:  # the new kernel may have left the same wrong bits
            again = judged(loaded, loaded.leftovers, diagnose=False)
            if again.findings.verdict == "fail":
                yield Finding("partly-replaced", tensors=list(loaded.leftovers))
        yield from doubts(loaded, outcome)

    outcome = judged(loaded, loaded.unknown, on_progress=advance, doubts=with_leftovers)
    found = outcome.findings
    # The file's other entries are listed already.
    found.warnings = [
        each
        for each in found.warnings
        if each.subject not in loaded.unknown or each.kind == "may-be-output"
    ]
    if outcome.sound and loaded.with_gradients and not found.ended_by("partly-replaced"):
        whole = judged(load(loaded.with_gradients), {}, doubts=partial(doubts, loaded))
        if whole.findings.verdict == "fail":
            return whole
    for rival in loaded.rivals if found.first_failure else ():
        with suppress(BadInput, KernelFailure):  # the shapes may rule it out
            of_rival = partial(doubts, loaded, of_a_pass=rival.finding)
            other = judged(load(rival.request), {}, diagnose=False, doubts=of_rival)
            if other.sound and rival.as_likely:
                return other
            if other.sound:
                found.warn([rival.finding])
    if found.first_failure and loaded.layer.packed and not loaded.described:
        found.warnings.append(Finding("packed-by-row"))
    return outcome
