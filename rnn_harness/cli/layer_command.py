"""The commands rnn, lstm and gru."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..case import Case
from ..check import Outcome, check_device
from ..command import case_from, overridden_flags
from ..errors import BadInput
from ..files import STDOUT, check_writable, make_folder, write_json
from ..flag_types import text
from ..flags import ALL, DEVICE_FLAGS, LAYER_FLAGS, VERDICT_FLAGS, Flag
from ..host import check_host_memory
from ..report import EXIT_CODES
from ..simulated import SimulatedDevice
from .progress import progress_bar
from .syntax import FlagCommand
from .terminal import Terminal

_FILE = text("FILE")
OUTPUT_FLAGS = (
    Flag("json", _FILE, "Write the report as JSON; - is stdout."),
    Flag("dump", _FILE, "Save inputs, outputs and reference results as .npz."),
    Flag("profile", None, "Print the device's memory, cycles and steps.", upstream=ALL),
    Flag("profile-dir", text("DIR"), "Write the profile as JSON, and a trace.", upstream=ALL),
    Flag("version", None, "Print the version and exit."),
)
_SUMMARIES = {
    "rnn": "Check a vanilla RNN against a float64 reference.\n\n"
    "Other commands, each with its own --help: lstm, gru.",
    "lstm": "Check an LSTM against a float64 reference.",
    "gru": "Check a GRU against a float64 reference.",
}
_EXIT_CODES = "Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 does not fit."


def command(cell: str) -> FlagCommand:
    sections = {
        "Layer": LAYER_FLAGS,
        "Data and verdict": VERDICT_FLAGS,
        "Simulated device": DEVICE_FLAGS,
        "Output": OUTPUT_FLAGS,
    }
    own = {title: [f for f in flags if cell in f.cells] for title, flags in sections.items()}
    return FlagCommand(
        cell, own, callback=partial(_run, cell), help=_SUMMARIES[cell], epilog=_EXIT_CODES
    )


def _run(cell: str, given: Mapping[str, Any]) -> int:
    case = case_from(cell, given)
    if not case.runs_nothing:
        check_host_memory(case)
    _check_outputs(case, given)
    device = SimulatedDevice(case, emit_gates="dump" in given and cell != "rnn")
    with progress_bar("checking") as advance:
        outcome = check_device(case, device, advance)
    report = outcome.report
    report.warnings[:0] = overridden_flags(case, given)
    terminal = Terminal(stdout_taken=given.get("json") == STDOUT)
    _write_profile(case, device, given, outcome, terminal)
    _write_outputs(case, given, outcome)
    terminal.show(case, report)
    return EXIT_CODES[report.verdict]


def _check_outputs(case: Case, given: Mapping[str, Any]) -> None:
    if "dump" in given and case.runs_nothing:
        raise BadInput("--dump has nothing to save when nothing runs; drop it or --compile-only")
    if given.get("dump") == STDOUT:
        raise BadInput("--dump needs a file name, not -")
    paths = {flag: given[flag] for flag in ("json", "dump") if flag in given}
    if len({os.path.realpath(path) for path in paths.values()}) < len(paths):
        raise BadInput(f"--{' and --'.join(paths)} must each have a file of their own")
    if folder := given.get("profile_dir"):
        make_folder("profile-dir", folder)
        paths["profile-dir"] = os.path.join(folder, "profile.json")
    for flag, path in paths.items():
        check_writable(flag, path)


def _write_profile(
    case: Case,
    device: SimulatedDevice,
    given: Mapping[str, Any],
    outcome: Outcome,
    terminal: Terminal,
) -> None:
    if "profile" not in given and "profile_dir" not in given:
        return
    from ..device.profile import profile, trace
    from .profile_view import show_profile

    _, program, memory = device.compiled
    document = profile(program, memory)
    if folder := given.get("profile_dir"):
        write_json(os.path.join(folder, "profile.json"), document)
        write_json(os.path.join(folder, "trace.json"), trace(program))
    if "profile" in given and case.device.device_type == "Cpu":
        outcome.report.warnings.append("--profile has no effect: as upstream, Cpu prints none")
    elif "profile" in given:
        show_profile(terminal.out, document)


def _write_outputs(case: Case, given: Mapping[str, Any], outcome: Outcome) -> None:
    if "dump" in given and outcome.run:
        from ..dump import write_dump

        write_dump(given["dump"], case.layer, outcome.run)
    elif "dump" in given:
        outcome.report.warnings.append("--dump saved nothing, because nothing ran")
    if "json" in given:
        write_json(given["json"], outcome.report.to_json())
