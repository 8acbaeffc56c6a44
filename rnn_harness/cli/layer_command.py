"""The commands rnn, lstm and gru."""

import os
import shlex
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from ..data.files import write_json
from ..kernels.simulated import SimulatedDevice
from ..reports.report import EXIT_CODES, Report
from ..reports.terminal import Terminal
from ..reports.wording import describe_case
from ..spec.case import Case
from ..spec.command import PROGRAM, among, overridden_flags, refuse_device_flags, spell_flag
from ..spec.errors import BadInput
from ..spec.flags import (
    ALL,
    CASE_FLAGS,
    DEVICE_FLAGS,
    KERNEL_FLAGS,
    LAYER_FLAGS,
    VERDICT_FLAGS,
    Flag,
)
from ..spec.values import text
from ..verdict.check import Outcome, Progress, check_device, check_kernel
from .cases import AFTER, build_case
from .outputs import PROFILE_FILES, REPORT_FLAGS, check_outputs, stdout_taken, write_chunks
from .progress import progress_bar
from .syntax import FlagCommand

if TYPE_CHECKING:
    from ..data.load import Loaded

LOAD = Flag(
    "load",
    text("PATH"),
    "Take the inputs from a .npz file or a folder of .npy files. If outputs are there too, and no "
    "kernel is named, judge those.",
)
PROFILE_FLAGS = (
    Flag("profile", None, "Print the device's memory, cycles and steps.", upstream=ALL),
    Flag("profile-dir", text("DIR"), "Write the profile as JSON, and a trace.", upstream=ALL),
)
_SECTIONS = {
    "Layer": LAYER_FLAGS,
    "Data and verdict": (*VERDICT_FLAGS, LOAD),
    "Your own kernel": (*KERNEL_FLAGS, AFTER),
    "Simulated device": (*DEVICE_FLAGS, *PROFILE_FLAGS),
    "Output": (
        *REPORT_FLAGS,
        Flag("dump", text("FILE"), "Save inputs, outputs and reference results as .npz."),
        Flag("version", None, "Print the version and exit."),
    ),
}
_SUMMARIES = {
    "rnn": "Check a vanilla RNN against a float64 reference.\n\n"
    "Other commands, each with its own --help: lstm, gru, suite, train.",
    "lstm": "Check an LSTM against a float64 reference.",
    "gru": "Check a GRU against a float64 reference.",
}
_EXIT_CODES = "Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 does not fit."


def command(cell: str) -> FlagCommand:
    own = {title: [f for f in flags if cell in f.cells] for title, flags in _SECTIONS.items()}
    return FlagCommand(
        cell, own, callback=partial(_run, cell), help=_SUMMARIES[cell], epilog=_EXIT_CODES
    )


def _run(cell: str, given: Mapping[str, Any]) -> int:
    terminal = Terminal(stdout_taken(given))
    if given.get("inject_fault") == "list":
        terminal.show_faults()
        return 0
    loaded = _load(cell, given) if "load" in given else None
    case = build_case(cell, given, loaded.layer if loaded else None)
    if case.user.name:
        refuse_device_flags(among(PROFILE_FLAGS, given))
    if "dump" in given and case.runs_nothing:
        raise BadInput("--dump has nothing to save when nothing runs; drop it or --compile-only")
    check_outputs(given)

    with progress_bar("checking") as advance:
        outcome, device = _check(case, given, loaded, advance)
    report = outcome.report
    report.warnings[:0] = overridden_flags(case, given) + (loaded.warnings if loaded else [])
    if loaded:  # the file decides the rest, so repeat only what was typed
        typed = [f for f in (*CASE_FLAGS, LOAD, AFTER) if f.field in given and cell in f.cells]
        words = [word for flag in typed for word in spell_flag(flag, given[flag.field])]
        report.command = shlex.join([PROGRAM, cell, *words])

    if device:
        _write_profile(case, device, given, report, terminal)
    subject = given["load"] if loaded and loaded.outputs else ""
    _write_outputs(case, given, outcome, describe_case(case, subject))
    terminal.show(case, report, subject)
    return EXIT_CODES[report.verdict]


def _load(cell: str, given: Mapping[str, Any]) -> "Loaded":
    from ..data.load import load

    for flag in ("data_set", "data_variant"):
        if flag in given:
            raise BadInput(f"--load and --{flag.replace('_', '-')} exclude each other; drop one")
    flags = among(LAYER_FLAGS, given)
    if flags.pop("apply_feedforward_weights", False):
        flags["no_input_weights"] = False
    runs_anew = given.keys() & {
        "kernel",
        "kernel_command",
        "inject_fault",
        "compile_only",
        "ignore_data",
    }
    loaded = load(given["load"], cell, flags, given.get("seed"), want_outputs=not runs_anew)
    if loaded.outputs:
        idle = among((*DEVICE_FLAGS, *PROFILE_FLAGS), given)
        reason = "has no effect: the file has outputs, so nothing runs"
        loaded.warnings.extend(f"--{field.replace('_', '-')} {reason}" for field in idle)
    return loaded


def _check(
    case: Case, given: Mapping[str, Any], loaded: "Loaded | None", advance: Progress
) -> tuple[Outcome, SimulatedDevice | None]:
    inputs = loaded.inputs if loaded else None
    if loaded and loaded.outputs:
        outcome = check_kernel(case, lambda layer, _: loaded.outputs, advance, inputs)
        if loaded.doubt and outcome.report.verdict == "pass":
            outcome.report.verdict, outcome.report.message = "inconclusive", loaded.doubt
        elif loaded.doubt:
            outcome.report.warnings.append(loaded.doubt)
        return outcome, None
    if case.user.name:
        from ..kernels.opening import open_kernel

        with closing(open_kernel(case.user)) as kernel:
            return check_kernel(case, kernel, advance, inputs), None
    device = SimulatedDevice(case, emit_gates="dump" in given and case.layer.cell != "rnn")
    return check_device(case, device, advance, inputs), device


def _write_profile(
    case: Case,
    device: SimulatedDevice,
    given: Mapping[str, Any],
    report: Report,
    terminal: Terminal,
) -> None:
    if not among(PROFILE_FLAGS, given):
        return
    from ..device.compiler.profile import profile, trace
    from ..reports.profile_view import show_profile

    _, program, memory = device.compiled
    document = profile(program, memory)
    if folder := given.get("profile_dir"):
        for name, content in zip(PROFILE_FILES, (document, trace(program)), strict=True):
            write_json(os.path.join(folder, name), content)
    if "profile" in given and case.device.device_type == "Cpu":
        report.warnings.append("--profile has no effect: as upstream, Cpu prints none")
    elif "profile" in given:
        show_profile(terminal.out, document)


def _write_outputs(case: Case, given: Mapping[str, Any], outcome: Outcome, title: str) -> None:
    if "dump" in given and outcome.run:
        from ..data.dump import write_dump

        write_dump(given["dump"], case.layer, outcome.run)
    elif "dump" in given:
        outcome.report.warnings.append("--dump saved nothing, because nothing ran")
    report = outcome.report
    if "json" in given:
        write_json(given["json"], report.to_json())
    if "junit" in given:
        from ..reports.junit import case_document, junit_chunks

        document = case_document(title, report, report.verdict, report.verdict)
        write_chunks(given["junit"], junit_chunks({report.verdict: 1}, [document]))
    if "html" in given:
        from ..reports.page import run_page
        from ..verdict.figures import figures_of

        write_chunks(given["html"], run_page(title, case.layer, report, figures_of(case, outcome)))
