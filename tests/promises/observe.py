"""What a user can see of a release, as plain data. The same code pins a release and tests today."""

import dataclasses
import inspect
import json
import lzma
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("releases/*/api.json"))
assert RELEASES, "no release is pinned"

KERNEL = "numpy_kernel.py:run"
USERS_CELL = "min_gru.py:min_gru"
# The file that pins each suite, with a released kernel for it, and what chooses its cases.
SUITES = {
    "cases.json.xz": (KERNEL, {}),
    "cases-options.json.xz": (KERNEL, {"options": "all"}),
    "cases-attention.json.xz": ("linear_attention.py:run", {"cell": "linear-attention"}),
    "cases-users-cell.json.xz": ("min_gru.py:kernel", {"cell": USERS_CELL}),
}
# A kernel program that keeps the folder it is handed, as `handed`, and skips the case.
KEEP_FOLDER = shlex.join(["sh", "-c", 'cp -r "$0" handed; exit 77'])
_LIBRARIES = {".onnx": "onnxruntime", ".safetensors": "safetensors", ".pt": "torch"}


def pinned(name):
    """A JSON file in the working directory, which may be compressed."""
    data = Path(name).read_bytes()
    return json.loads(lzma.decompress(data) if str(name).endswith(".xz") else data)


def for_each_pinned(name, find):
    """Runs a test once for each release, and each of the things that `find` finds in its folder."""
    pairs = [(folder, thing) for folder in RELEASES for thing in find(folder)]
    ids = [f"{folder.name}-{thing}" for folder, thing in pairs]
    return pytest.mark.parametrize(("release", name), pairs, ids=ids, indirect=["release"])


def runnable(lines):
    """Those that need no optional library which is absent. CI has them all."""
    absent = [end for end, library in _LIBRARIES.items() if not find_spec(library)]
    return {k: v for k, v in lines.items() if not any(end in f"{k} {v}" for end in absent)}


def parameters(function):
    """[name, kind, default] for each. Those of a record's class are its fields, in order."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def attributes(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def layer_values(layer):
    """Fields and properties. repr tells a tuple from a list, and True from 1."""
    return {name: repr(getattr(layer, name)) for name in attributes(layer)}


def changed_fields(layer):
    plain = type(layer)()
    values = {field.name: getattr(layer, field.name) for field in dataclasses.fields(layer)}
    return {name: repr(value) for name, value in values.items() if value != getattr(plain, name)}


def comparable(settings):
    """0.2.0 gave a user's cell a `state_type` that it ignored."""
    ignored = "state_type" if USERS_CELL in settings.get("cell", "") else None
    return {name: value for name, value in settings.items() if name != ignored}


def records(package):
    """The records inside a report, which have no public name to import."""
    report = package.verify(
        lambda layer, inputs: {"h": np.full((4, 1, 32), 9.0)}, package.Layer(), data_sets="scaled"
    )
    return {"tensor": report.tensors[0], "first_failure": report.first_failure}


def suite_line(suite):
    """Only with a kernel do the cases include --after."""
    kernel, choice = SUITES[suite]
    return " ".join([f"suite --kernel {kernel}", *(f"--{k} {v}" for k, v in choice.items())])


def listing(cli, suite):
    """Each scenario's arguments, by name. Generated cases change as values are added."""
    lines = cli(f"{suite_line(suite)} --list --exclude '*/mix' --exclude mix+").out.splitlines()
    return {name: line for line, name in (line.split("  # ") for line in lines)}


def complaint(cli, command, flag):
    """No flag takes a NUL, so this shows which flag a prefix stands for, and runs nothing."""
    return cli(command, f"--{flag}=\0")


def outcome(cli, line):
    """The exit code, and the settings as the program understood them, if it reports them."""
    result = cli(line)
    if "--json -" in line and result.out:
        report = result.json
        commands = [case["command"] for case in report.get("cases", [report])]
    else:
        commands = result.out.splitlines() if "--list" in line else []
    return {"code": result.code, "commands": commands}


def verdicts(cli, line):
    """The exit code, and the verdict on each tensor or the status of each case."""
    result = cli(f"{line} --json -")
    assert result.out, f"{line}: {result.err}"
    report = result.json
    return {
        "exit code": result.code,
        **{tensor["name"]: tensor["verdict"] for tensor in report.get("tensors", [])},
        **{case["name"]: case["status"] for case in report.get("cases", [])},
    }
