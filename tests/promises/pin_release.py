"""Saves what a release promises, as releases/VERSION/, where the tests in this folder find it.

    python -m tests.promises.pin_release CHECKOUT_OF_THE_RELEASE

Run it once for each release, after adding that release's new flags and files to samples.py. Never
edit or remake the folder of an earlier release: a test that fails on it shows a broken promise.
"""

import io
import json
import lzma
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np

from tests.promises import observe, samples

COMMANDS = [*samples.CELLS, "suite", *(f"train --cell {cell}" for cell in samples.CELLS)]


def cli(line, *extra):
    """As the fixture of that name, which would import this checkout's package."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        code = import_module("rnn_harness.cli.main").run([*shlex.split(line), *extra])
    out, err = (stream.buffer.getvalue().decode() for stream in (out, err))
    return SimpleNamespace(code=code, out=out, err=err, json=out[:1] == "{" and json.loads(out))


def save(name, content):
    data = (json.dumps(content, indent=1) + "\n").encode()
    Path(name).write_bytes(lzma.compress(data) if name.endswith(".xz") else data)


def pin_api(package):
    public = {name: getattr(package, name) for name in package.__all__}
    public = {name: thing for name, thing in public.items() if name != "BadInput"}
    records = observe.records(package)
    api = {
        "names": package.__all__,
        "parameters": {n: observe.parameters(f) for n, f in public.items() if callable(f)},
        "report": observe.attributes(package.Report("pass", "")),
        "records": {name: observe.parameters(type(record)) for name, record in records.items()},
    }
    save("api.json", api)
    layers = [[given, observe.layer_values(package.Layer(**given))] for given in samples.LAYERS]
    save("layers.json.xz", layers)


def pin_cases(package):
    arguments = observe.listing(cli)
    status = observe.verdicts(cli, f"suite --jobs 1 --kernel {observe.KERNEL}")
    assert status["exit code"] == 0
    cases = {
        str(case): {
            "arguments": arguments[str(case)],
            "layer": observe.changed_fields(case.layer),
            "status": status[str(case)],
        }
        for case in package.suite_cases()
    }
    save("cases.json.xz", cases)


def pin_files(package):
    for folder in ("dumps", "text", "reports"):
        os.mkdir(folder)
    made = {f"dumps/{name}.npz": f"{line} {samples.SMALL}" for name, line in samples.DUMPS.items()}
    for path, line in made.items():
        cli(f"{line} --dump {path}")
    save("dumps.json", made | {"dumps/folder": samples.HANDED})
    _edited_dumps(package)
    loads = [f"--load {path}" for path in sorted(Path("dumps").iterdir())]
    loads = [f"lstm {line} --sequence-size 2" if "torch" in line else line for line in loads]

    suites = []
    for name, encode in samples.AS_SAVED.items():
        Path(f"text/{name}.suite").write_bytes(encode(samples.SUITE))
        Path(f"text/{name}.failures").write_bytes(encode(samples.FAILURES))
        suites.append(f"suite text/{name}.suite --jobs 1 --expected-failures text/{name}.failures")
    save("verdicts.json", {line: observe.verdicts(cli, line) for line in loads + suites})

    for path, line in samples.REPORTS.items():
        cli(line)
        os.rename(path, Path("reports", Path(path).name))
    shutil.rmtree("out")
    save("reports.json", samples.REPORTS)


def _edited_dumps(package):
    """Files that a user makes: a program's folder, a dump with a new output, PyTorch's weights."""
    cli(samples.HANDED, "--kernel-command", observe.KEEP_FOLDER)
    folder = Path("handed").rename("dumps/folder")
    save("handed.json", sorted(path.name for path in folder.iterdir()))
    settings = observe.pinned(f"{folder}/layer.json")
    layer = package.Layer(**{name: value for name, value in settings.items() if name != "format"})
    inputs = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    for name, array in run_path("numpy_kernel.py")["run"](layer, inputs).items():
        np.save(folder / name, array)

    arrays = dict(np.load("dumps/rnn.npz"))
    np.savez_compressed("dumps/partly-replaced", **arrays | {"dx": np.nextafter(arrays["dx"], 9)})

    random = np.random.default_rng(0)
    shapes = {"weight_ih": (12, 2), "weight_hh": (12, 3), "bias_ih": 12, "bias_hh": 12}
    weights = {f"lstm.{n}_l0": random.uniform(-1, 1, s).astype("f2") for n, s in shapes.items()}
    np.savez("dumps/torch-weights", **weights)


def flags_of(command):
    """Each flag, and the word by which the help stands for its value."""
    everything = cli(f"{command} --help-all")
    text = (everything if everything.code == 0 else cli(f"{command} --help")).out
    return dict(re.findall(r"^  --([\w-]+)(?: (\S+))?", text, re.MULTILINE))


def values_of(command, flag, kind):
    if sample := samples.VALUES.get(flag):
        cell = command.split()[-1]
        return [sample.get(cell) if isinstance(sample, dict) else sample.replace("{cell}", cell)]
    if kind in samples.VALUES_BY_KIND:
        return [samples.VALUES_BY_KIND[kind]]
    refusal = cli(command, f"--{flag}=?").err
    choices = re.search(r"(?:one of|choose from) (.*?)(?:, not |$)", refusal)
    assert choices, f"give --{flag} a value in samples.py"
    return choices[1].split(", ")


def cheapest_line(command, flag, value):
    """Most flags can show that they were understood without anything being run."""
    typed = f"--{flag} {value}".strip()
    report = "" if flag in ("json", "version") else "--json -"
    if command == "suite":
        return f"suite one.txt {typed} {'--list' * (flag != 'list')}".strip()
    size = "" if flag in ("sequence-size", "load") else "--sequence-size 2"
    runs = flag in ("dump", "load", "compile-only", "version") or "kernel" in typed
    return " ".join(f"{command} {size} {typed} {'' if runs else '--compile-only'} {report}".split())


def pin_flags():
    Path("one.txt").write_text("--sequence-size 2\n")
    lines = {"exit codes": {line: observe.outcome(cli, line) for line in samples.LINES}}
    assert {line: found["code"] for line, found in lines["exit codes"].items()} == samples.LINES
    prefixes, more = {}, [f"gru --sequence-size 2 {typed}" for typed in samples.SPELLINGS]
    layer_flags = flags_of("gru")
    for command in COMMANDS:
        lines[command], flags = {}, flags_of(command)
        assert len(flags) > 20
        for flag, kind in flags.items():
            if flag in (samples.RUNS_A_SUITE if command == "suite" else ["cell"]):
                continue
            values = values_of(command, flag, kind)
            tried = {v: cheapest_line(command, flag, v) for v in values}
            found = {v: observe.outcome(cli, line) for v, line in tried.items()}
            taken = [value for value in values if found[value]["code"] != 2]
            assert taken, f"{command} took no value of --{flag}"
            # A suite file tries the other choices far more quickly, where it can hold them.
            in_suite = command in samples.CELLS and len(values) > 1
            more += [f"{command} --sequence-size 2 --{flag} {v}" for v in taken if in_suite]
            own = command == "suite" or (command == COMMANDS[-1] and flag not in layer_flags)
            lines[command] |= {tried[v]: found[v] for v in (taken if own else taken[-1:])}
        lines[command][f"{command} --help"] = observe.outcome(cli, f"{command} --help")
        prefixes[command] = {
            flag[:end]: flag
            for flag in [*flags, "help"]
            for end in range(1, len(flag))
            if observe.complaint(cli, command, flag[:end]) == observe.complaint(cli, command, flag)
        }
    save("prefixes.json.xz", prefixes)
    Path("choices.txt").write_text("\n".join(more + _faults()) + "\n")
    line = "suite choices.txt --list"
    lines["choices"] = {line: observe.outcome(cli, line)}
    assert lines["choices"][line]["code"] == 0
    save("lines.json.xz", lines)
    shutil.rmtree("out")
    for path in Path().glob("out.*"):
        path.unlink()


def _faults():
    """For each planted fault, a line that can show it."""
    flags = "--sequence-size 2 --batch-size 2 --phase all --reverse --variable-time-steps 1,2"
    layers = [
        f"{cell} {flags} --data-type {data_type}"
        for cell in ("lstm", "gru")
        for data_type in ("half", "float")
    ]
    names = re.findall(r"^[a-z0-9]+-\S+", cli("--inject-fault list").out, re.MULTILINE)
    tried = [[f"{layer} --inject-fault {name}" for layer in layers] for name in names]
    return [
        next(line for line in lines if not cli(f"{line} --compile-only").code) for lines in tried
    ]


def main(checkout):
    sys.path.insert(0, str(checkout))
    os.environ["PYTHONPATH"] = str(checkout)
    package = import_module("rnn_harness")
    assert Path(package.__file__).is_relative_to(checkout)
    folder = Path(__file__).parent / "releases" / package.__version__
    if folder.exists():
        sys.exit(f"{folder} exists, and a release is pinned only once")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copy(checkout / "examples" / "numpy_kernel.py", ".")
        pin_api(package)
        pin_files(package)
        pin_flags()
        pin_cases(package)
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns("__pycache__"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
