"""Runs the suite on real runtimes, and prints a table of runtime by feature: `make survey`.

Each runtime is installed in a virtual environment of its own, which later runs reuse.
docs/measurements.md has the results.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tomllib
import venv
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rnn_harness.spec.layer import Layer
from rnn_harness.spec.options import options_of

ROOT = Path(__file__).resolve().parents[1]
Report = Mapping[str, Any]  # a suite's JSON


class Runtime(NamedTuple):
    kernel: str
    package: str  # whose version is shown
    others: tuple[str, ...] = ()
    runs: tuple[str, ...] = ("",)  # the flags of each suite
    alone: bool = False  # install it without what it depends on


def _example(name: str) -> str:
    return f"examples/runtimes/{name}_kernel.py:run"


_FORWARD = ("--phase fwd",)
RUNTIMES = {
    "torch": Runtime("torch", "torch==2.13.0"),  # as in .ci/run
    "onnxruntime": Runtime("onnxruntime", "onnxruntime", ("onnx",), _FORWARD),
    "onnx.reference": Runtime("onnx.reference", "onnx", (), _FORWARD),
    # It would bring a package that sends usage data.
    "openvino": Runtime(_example("openvino"), "openvino", ("onnx",), _FORWARD, alone=True),
    "opencv": Runtime(_example("opencv"), "opencv-python-headless", ("onnx",), _FORWARD),
    "tract": Runtime(
        _example("tract"),
        "tract",
        ("onnx",),
        (
            "--phase fwd --data-type float --activation-error 1e-6",
            "--phase fwd --data-type half --data-type bfloat16 --activation-error 2e-3",
        ),
    ),
    "keras": Runtime(_example("keras"), "keras", ("jax",), ("--phase fwd --data-type float",)),
    "paddle": Runtime(_example("paddle"), "paddlepaddle", ("setuptools",), ("--data-type float",)),
}

# Each with what shows it in a case's command.
CELLS = {"RNN": "^rnn-harness rnn", "LSTM": "^rnn-harness lstm", "GRU": "^rnn-harness gru"}
TYPES = {name: f"--data-type {name}" for name in ("half", "bfloat16")}
FEATURES = {
    "gradients": "--phase (bwd|wu|all)",
    "lengths": "--variable-time-steps|--with-real-time-steps|--packed",
    "reverse": "--reverse",
    "bidirectional": "--bidirectional",
    "activations": "--(recurrent-)?activation |^rnn-harness rnn (?!.*-type tanh)",
    "absent operands": "--omit",
    "extreme data": "--data-set extreme",
    "NaN": "--data-variant nan",
} | {option.name: f"--{option.name}( |$)" for option in options_of(Layer) if option.opt_in}


def install(runtime: Runtime, folder: Path) -> Path:
    """Returns its Python."""
    python, done = folder / "bin" / "python", folder / ".installed"
    if not done.exists():
        venv.create(folder, symlinks=True)
        core = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
        subprocess.run([*pip, *core, *runtime.others], check=True)
        subprocess.run([*pip, *["--no-deps"] * runtime.alone, runtime.package], check=True)
        done.touch()
    return python


def version_of(runtime: Runtime, python: Path) -> str:
    code = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"
    package = runtime.package.partition("=")[0]
    return subprocess.check_output([python, "-c", code, package], text=True).strip()


def run_suites(
    runtime: Runtime, python: Path, folder: Path, more: Sequence[str]
) -> Iterator[Report]:
    """Each one's report and output stay in the folder."""
    for number, flags in enumerate(runtime.runs, 1):
        report, log = folder / f"suite-{number}.json", folder / f"suite-{number}.log"
        suite = ["suite", "--kernel", runtime.kernel, *flags.split(), *more, "--json", report]
        with log.open("w") as output:
            code = subprocess.call(
                [python, "-m", "rnn_harness", *suite],
                cwd=ROOT,
                env=os.environ | {"RUST_BACKTRACE": "0"},  # tract's would fill each refusal
                stdout=output,
                stderr=output,
            )
        if code not in (0, 1, 3):
            raise ChildProcessError(f"the suite exited with {code}; see {log}")
        yield json.loads(report.read_text())


def _shown(patterns: Mapping[str, str], command: str) -> set[str]:
    return {name for name, pattern in patterns.items() if re.search(pattern, command)}


def _common_type(commands: Collection[str]) -> set[str]:
    return set(TYPES).intersection(*(_shown(TYPES, command) for command in commands))


def column(reports: Sequence[Report]) -> dict[str, str]:
    """A cause counts against the features of its shrunk case, or else against its cells.

    Shrinking keeps the type, so a type counts only where the cause spares the others.
    """
    rows = CELLS | TYPES | FEATURES
    shown: dict[str, set[str]] = {"fail": set(), "pass": set()}
    failed: dict[str, set[str]] = {}
    for report in reports:
        ran = [case for case in report["cases"] if case["status"] in shown]
        commands = {case["name"]: case["command"] for case in ran}
        for case in ran:
            shown[case["status"]] |= _shown(rows, case["command"])
        only_type = _common_type(commands.values())
        for cause in report["causes"]:
            own = [commands[name] for name in cause["cases"] if name in commands]
            cells = set().union(*(_shown(CELLS, command) for command in own))
            needed = _shown(FEATURES, cause["command"]) | (_common_type(own) - only_type)
            for row in needed or cells:
                failed.setdefault(row, set()).update(cells if needed else ())
    marks = dict.fromkeys(rows, "-") | dict.fromkeys(shown["fail"], "?")
    marks |= dict.fromkeys(shown["pass"], "ok")
    return marks | {row: " ".join(["FAIL", *sorted(cells)]) for row, cells in failed.items()}


def table(columns: Mapping[str, Mapping[str, str]]) -> str:
    rows = next(iter(columns.values()))
    lines = [["", *columns], *([row, *(c[row] for c in columns.values())] for row in rows)]
    widths = [max(map(len, texts)) for texts in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to each suite.")
    parser.add_argument("--runtime", action="append", choices=RUNTIMES, help="default: all")
    parser.add_argument("--folder", type=Path, default=ROOT / ".venv" / "survey")
    parser.add_argument("--whole", action="store_true", help="run the generated cases too")
    arguments, more = parser.parse_known_args()
    more += [] if arguments.whole else ["--exclude", "mix"]
    chosen = dict.fromkeys(arguments.runtime or RUNTIMES)
    columns, causes = {}, []
    for name in chosen:
        runtime, folder = RUNTIMES[name], arguments.folder.resolve() / name
        print(f"{name} ...", file=sys.stderr)
        try:
            python = install(runtime, folder)
            reports = list(run_suites(runtime, python, folder, more))
        except (subprocess.CalledProcessError, ChildProcessError) as problem:
            print(f"{name} is left out: {problem}", file=sys.stderr)
            continue
        ran = sum(report["coverage"]["ran"] for report in reports)
        columns[name] = {"version": version_of(runtime, python), "cases run": str(ran)}
        columns[name] |= column(reports)
        causes += [(name, cause) for report in reports for cause in report["causes"]]
    if columns:
        print(table(columns))
    for name, cause in causes:
        what = next(iter(cause["diagnosis"] + cause["advice"]), cause["message"])
        print(f"\n{name}, {len(cause['cases'])} failing: {what}\n    {cause['command']}")
    return int(len(columns) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
