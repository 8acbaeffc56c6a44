"""Each cell's command: from its flags to the check of one layer on one kernel, and its reports."""

import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from ..checking.check import Doubts, Outcome, check_device, check_kernel
from ..checking.loaded_and_drawn import check_loaded_and_drawn
from ..files.writing import write_json
from ..fit.savings import compile_layer, note_savings
from ..kernels.simulated import SimulatedDevice
from ..reports.report import report_of
from ..reports.terminal import Search, Terminal
from ..reports.wording import describe_case
from ..spec.case import Case
from ..spec.cells import cell_named
from ..spec.command import (
    DATA_FLAGS,
    KERNEL_FLAGS,
    PROGRAM,
    case_flags,
    command_line,
    device_flags,
    layer_flags,
    overridden_flags,
    refuse_device_flags,
)
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.options import Option, among
from ..spec.tensors import Arrays
from ..spec.values import SWITCH, text
from ..verdict.judge import Progress
from .cases import AFTER, build_case
from .largest import LARGEST, note_largest, seek_largest
from .outputs import EXIT_CODES, PROFILE_FILES, REPORT_FLAGS, Given, Outputs, stdout_taken
from .progress import progress_bar
from .searching import show_and_report
from .syntax import FlagCommand

LOAD = Option(
    "load",
    text("PATH"),
    "Take the inputs from a .npz or .safetensors file, a PyTorch checkpoint or a folder of .npy "
    "files. If outputs are there too, and no kernel is named, judge those.",
)
MODULE = Option("module", text("NAME"), "Which recurrent layer to --load, if the file has several.")
PROFILE_FLAGS = (
    Option("profile", SWITCH, "Print the device's memory, cycles and steps."),
    Option("profile-dir", text("DIR"), "Write the profile as JSON, and a trace."),
)
_OUTPUT_FLAGS = (
    *REPORT_FLAGS,
    Option("dump", text("FILE"), "Save inputs, outputs and reference results as .npz."),
    Option("version", SWITCH, "Print the version and exit."),
)
_EXIT_CODES = "Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 does not fit."


def command(cell: str) -> FlagCommand:
    sections = {
        "Layer": layer_flags(cell),
        "Data and verdict": (*DATA_FLAGS, LOAD, MODULE),
        "Your own kernel": (*KERNEL_FLAGS, AFTER),
        "Simulated device": (*device_flags(cell), LARGEST, *PROFILE_FLAGS),
        "Output": _OUTPUT_FLAGS,
    }
    summary = f"Check {cell_named(cell).title} against a float64 reference."
    return FlagCommand(
        cell, sections, cell=cell, callback=partial(_run, cell), help=summary, epilog=_EXIT_CODES
    )


def _run(cell: str, given: Given, outputs: Outputs) -> int:
    with ExitStack() as opened:
        return _check_and_report(cell, given, outputs, opened)


def _check_and_report(cell: str, given: Given, outputs: Outputs, opened: ExitStack) -> int:
    """`opened` keeps the kernel running, since a diagnosis calls it again."""
    if "module" in given and "load" not in given:
        raise BadInput("--module chooses a layer of a file; give --load too")
    typed_flags, case_of = given, partial(build_case, cell)
    given, largest = seek_largest(cell, given, case_of, compile_layer, command_line)
    loaded = None
    if "load" in given:
        from . import loading  # other runs need not pay for the import

        loaded = loading.load_file(cell, given)
    case = build_case(cell, given, loaded.layer if loaded else None)
    if case.user.name:
        refuse_device_flags(among(PROFILE_FLAGS, given))
    if "dump" in given and case.runs_nothing:
        raise BadInput("--dump has nothing to save when nothing runs; drop it or --compile-only")
    outputs.begin([case])

    with progress_bar("checking") as advance:
        if not loaded:
            outcome = _check(case, given, advance, opened)
        elif loaded.outputs:
            outcome = loading.check_file(given, loaded, advance)
            idle = (flag for flag in (*device_flags(cell), *PROFILE_FLAGS) if flag.field in given)
            reason = "the file has outputs, so nothing runs"
            loaded.warnings.extend(Finding("idle", flag.name, reason=reason) for flag in idle)
        else:
            doubts = partial(loading.doubts, loaded)
            outcome = _check(case, given, advance, opened, loaded.inputs, doubts)
    if not outcome.search:
        opened.close()
    found = outcome.findings  # whose case may be another reading of the file
    found.warnings[:0] = overridden_flags(found.case, given) + (loaded.warnings if loaded else [])
    if loaded:  # the file decides the rest, so repeat only what was typed
        typed = [f for f in (*case_flags(cell), LOAD, MODULE, AFTER) if f.field in given]
        words = [each for flag in typed for each in flag.words(given[flag.field])]
        found.command = shlex.join([PROGRAM, cell, *words])
    note_savings(found, typed=given)
    if largest:
        note_largest(found, largest, typed_flags)
    _report(outcome, given, outputs, given["load"] if loaded and loaded.outputs else "")
    return EXIT_CODES[found.verdict]


def _check(
    case: Case,
    given: Given,
    advance: Progress,
    opened: ExitStack,
    inputs: Arrays | None = None,
    doubts: Doubts = lambda outcome: (),
) -> Outcome:
    """Checks the user's kernel, or else the simulated device."""
    if not case.user.name:
        device = SimulatedDevice(case, emit_gates="dump" in given and bool(case.layer.cell_order))
        return check_device(case, device, advance, inputs, diagnose="later", doubts=doubts)
    from ..kernels.opening import open_kernel

    kernel = opened.enter_context(closing(open_kernel(case.user)))
    if inputs:
        return check_loaded_and_drawn(case, kernel, advance, inputs, doubts, diagnose="later")
    return check_kernel(case, kernel, advance, diagnose="later", doubts=doubts)


def _report(outcome: Outcome, given: Given, outputs: Outputs, subject: str) -> None:
    """`subject` names the file whose results were judged, if no kernel ran."""
    found, terminal = outcome.findings, Terminal(stdout_taken(given))
    profile = _write_profile(outcome, given, outputs)
    outputs.dump(found, outcome.run)

    def show(search: Search) -> None:
        if profile:
            from ..reports.profile_view import show_profile

            show_profile(terminal.out, profile)
        terminal.show(found, subject, search)

    write = partial(_write_reports, outcome, given, outputs, subject)
    show_and_report(terminal, found, outcome.search, show, write)


def _write_reports(outcome: Outcome, given: Given, outputs: Outputs, subject: str) -> None:
    found = outcome.findings
    title = describe_case(found.case, subject)
    outputs.report_run(title, found, report_of(found).to_json())
    if "html" in given:
        from ..checking.chart_data import figures_of
        from ..reports.html.page import run_page

        outputs.report("html", run_page(title, found, figures_of(outcome)))


def _write_profile(outcome: Outcome, given: Given, outputs: Outputs) -> Mapping[str, Any] | None:
    """Returns the profile, if it is to be printed."""
    if not (outcome.compiled and given.keys() & {"profile", "profile_dir"}):
        return None
    from ..device.compiler.profile import profile, trace

    found, (_, program, memory) = outcome.findings, outcome.compiled
    document = profile(program, memory)
    if folder := given.get("profile_dir"):
        for name, content in zip(PROFILE_FILES, (document, trace(program)), strict=True):
            path = os.path.join(folder, name)
            outputs.write("profile-dir", path, partial(write_json, document=content))
    if "profile" in given and found.case.device.device_type == "Cpu":
        found.warnings.append(Finding("idle", "profile", reason="as upstream, Cpu prints none"))
        return None
    return document if "profile" in given else None
