"""--load: reads the file, and judges the results that it holds."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..checking.check import Outcome, check_kernel
from ..files.load import Loaded, Request, doubt_of, load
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
    return word(finding) + ". Add them, or give an earlier --phase" * lacks_gradients


def check_file(given: Mapping[str, Any], loaded: Loaded, advance: Progress) -> Outcome:
    """A failure is tried again under each other reading that the file allows."""

    def judged(file: Loaded, more: Arrays, **how: Any) -> Outcome:
        case, offered = build_case(file.layer.cell, given, file.layer), file.outputs | more
        return check_kernel(case, lambda layer, _: offered, loaded=file.inputs, **how)

    outcome = judged(loaded, loaded.unknown, on_progress=advance)
    found = outcome.findings
    # The file's other entries are listed already.
    found.warnings = [
        each
        for each in found.warnings
        if each.subject not in loaded.unknown or each.kind == "may-be-output"
    ]
    if found.verdict == "pass" and loaded.leftovers:
        again = judged(loaded, loaded.leftovers, diagnose=False).findings
        if again.verdict == "fail":  # the new kernel may have left the same wrong bits
            found.doubt(Finding("partly-replaced", tensors=list(loaded.leftovers)))
    if found.verdict == "pass" and loaded.with_gradients:
        whole = judged(load(loaded.with_gradients), {})
        if whole.findings.verdict == "fail":
            return whole
    for rival in loaded.rivals if found.first_failure else ():
        with suppress(BadInput, KernelFailure):  # the shapes may rule it out
            other = judged(load(rival.request), {}, diagnose=False)
            if other.findings.verdict == "pass" and rival.as_likely:
                other.findings.doubt(rival.finding)
                return other
            found.warn([rival.finding] * (other.findings.verdict == "pass"))
    if found.first_failure and loaded.layer.packed and not loaded.described:
        found.warnings.append(Finding("packed-by-row"))
    return outcome


def qualify(outcome: Outcome, loaded: Loaded) -> None:
    """Takes back a pass that the file cannot earn."""
    if doubt := doubt_of(loaded, outcome.run.outputs if outcome.run else {}):
        outcome.findings.doubt(doubt)
