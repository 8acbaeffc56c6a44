"""Saves what a release promises, as releases/VERSION/, where the tests in this folder find it.

    python -m tests.promises.pin_release CHECKOUT_OF_THE_RELEASE

Run it once for each release, after adding that release's new flags and files to samples.py. Never
edit or remake the folder of an earlier release: a test that fails on it shows a broken promise.
What an earlier release has pinned already is mostly left out, so that the tests stay quick.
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
from functools import reduce
from importlib import import_module
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np

from tests.promises import observe, samples

LAYERS = [*samples.CELLS, "linear-attention", samples.MIN_GRU]
TRAINING = [f"train --cell {cell}" for cell in samples.CELLS]
COMMANDS = [*LAYERS, "suite", samples.MODEL, *TRAINING]
SAMPLE = 8  # cases of each suite that its kernel runs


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


def pinned_before(name, *keys):
    """What the earlier releases hold in that file, under those keys."""
    found = {}
    for path in (folder / name for folder in observe.RELEASES if (folder / name).exists()):
        found |= reduce(lambda part, key: part.get(key, {}), keys, observe.pinned(path))
    return found


def new(found, name, *keys):
    known = pinned_before(name, *keys)
    return {key: value for key, value in found.items() if key not in known}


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
    known = {name for suite in observe.SUITES for name in pinned_before(suite)}
    for suite, (_, choice) in list(observe.SUITES.items())[1:]:  # the second includes the first
        arguments = observe.listing(cli, suite)
        cases = {
            name: {"arguments": arguments[name], "layer": observe.changed_fields(case.layer)}
            for case in package.suite_cases(**choice)
            if (name := str(case)) in arguments and name not in known
        }
        short = [name for name in cases if "steps" not in name]
        sample = short[:: len(short) // SAMPLE + 1]
        names = shlex.join(f"--name={name}" for name in sample)
        status = observe.verdicts(cli, f"{observe.suite_line(suite)} --jobs 1 {names}")
        assert status["exit code"] == 0
        save(suite, cases | {name: cases[name] | {"status": status[name]} for name in sample})


def pin_files(package):
    for folder in ("dumps", "text", "reports"):
        os.mkdir(folder)
    made = {f"dumps/{name}.npz": line for name, line in samples.DUMPS.items()}
    _model_files()
    for path, line in made.items():
        assert cli(f"{line} --dump {path}").code < 2, line
    save("dumps.json", made | {"dumps/folder": samples.HANDED})
    _edited_dumps(package)
    paths = sorted(Path("dumps").iterdir())
    loads = [f"{samples.LOADED_BY.get(path.stem, '')} --load {path}".strip() for path in paths]

    suites = []
    for name, encode in samples.AS_SAVED.items():
        Path(f"text/{name}.suite").write_bytes(encode(samples.SUITE))
        Path(f"text/{name}.failures").write_bytes(encode(samples.FAILURES))
        suites.append(f"suite text/{name}.suite --jobs 1 --expected-failures text/{name}.failures")
    suites = new(dict.fromkeys(suites), "verdicts.json")
    save("verdicts.json", {line: observe.verdicts(cli, line) for line in (*loads, *suites)})

    for path, line in samples.REPORTS.items():
        cli(line)
        os.rename(path, Path("reports", Path(path).name))
    shutil.rmtree("out")
    save("reports.json", samples.REPORTS)


def _model_files():
    """An ONNX file with its inputs, and a PyTorch module with its results."""
    import torch
    from safetensors.torch import save_file

    from tests.support import onnx_files

    onnx_files.save("model.onnx", [onnx_files.cell()])
    np.savez("inputs.npz", x=onnx_files.random(onnx_files.STEPS, 2, onnx_files.WIDTH))
    Path("onnx_runtime.py").write_text(samples.ONNX_KERNEL)
    torch.manual_seed(0)
    module, x = torch.nn.LSTM(2, 3).requires_grad_(False), torch.randn(4, 2, 2)
    run = dict(module.state_dict(), x=x, h=module(x)[0])
    save_file(run, "dumps/module.safetensors")
    torch.save({"state_dict": run, "epoch": 3}, "dumps/module.pt")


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
        cell = (
            command.removeprefix("train --cell ")
            .split()[0]
            .replace(observe.USERS_CELL, "users-cell")
        )
        if isinstance(sample, dict):
            return [sample[cell]] if cell in sample else []
        return [sample.replace("{cell}", cell)]
    if kind in samples.VALUES_BY_KIND:
        return [samples.VALUES_BY_KIND[kind]]
    refusal = cli(command, f"--{flag}=?", "stray", "words").err  # so that nothing runs
    choices = re.search(r"(?:one of|choose from) (.*?)(?:, not |$)", refusal)
    assert choices, f"give --{flag} of {command} a value in samples.py"
    return choices[1].split(", ")


def cheapest_line(command, flag, value):
    """Most flags can show that they were understood without anything being run."""
    typed = f"--{flag} {value}".strip()
    report = "" if flag in ("json", "version") else "--json -"
    if command == "suite":
        return f"suite one.txt {typed} {'' if flag == 'list' else '--list'}".strip()
    if "kernel" in flag:
        command = command.partition(" --kernel")[0]
    size = "" if flag in ("sequence-size", "load", "inputs") else "--sequence-size 2"
    runs = flag in ("dump", "load", "compile-only", "version") or "kernel" in command + typed
    runs |= command == samples.MODEL and flag in samples.RUNS_A_MODEL
    return " ".join(f"{command} {size} {typed} {'' if runs else '--compile-only'} {report}".split())


def prefixes_of(command, flags):
    known = pinned_before("prefixes.json.xz", command)
    in_full = {flag: observe.complaint(cli, command, flag) for flag in [*flags, "help"]}
    return {
        prefix: flag
        for flag in in_full
        for prefix in (flag[:end] for end in range(1, len(flag)))
        if prefix not in known and observe.complaint(cli, command, prefix) == in_full[flag]
    }


def pin_flags():
    Path("one.txt").write_text("--sequence-size 2\n")
    codes = new(samples.LINES, "lines.json.xz", "exit codes")
    lines = {"exit codes": {line: observe.outcome(cli, line) for line in codes}}
    assert {line: found["code"] for line, found in lines["exit codes"].items()} == codes
    prefixes, more = {}, [f"gru --sequence-size 2 {typed}" for typed in samples.SPELLINGS]
    layer_flags = flags_of("gru")
    for command in COMMANDS:
        lines[command], flags = {}, flags_of(command)
        assert len(flags) > 20
        for flag, kind in flags.items():
            if flag in (samples.RUNS_A_SUITE if command == "suite" else ["cell"]):
                continue
            if f" --{flag} " in " ".join([*pinned_before("lines.json.xz", command), ""]):
                continue
            if command == samples.MIN_GRU and flag not in samples.OF_A_USERS_CELL:
                continue
            values = values_of(command, flag, kind)
            tried = {v: cheapest_line(command, flag, v) for v in values}
            found = {v: observe.outcome(cli, line) for v, line in tried.items()}
            taken = [value for value in values if found[value]["code"] != 2]
            assert taken or not values, f"{command} took no value of --{flag}"
            # A suite file tries the other choices far more quickly, where it can hold them.
            in_suite = command in LAYERS[:-1] and len(values) > 1
            more += [f"{command} --sequence-size 2 --{flag} {v}" for v in taken if in_suite]
            own = command == "suite" or (command == COMMANDS[-1] and flag not in layer_flags)
            lines[command] |= {tried[v]: found[v] for v in (taken if own else taken[-1:])}
        lines[command][f"{command} --help"] = observe.outcome(cli, f"{command} --help")
        shortens = command in (*samples.CELLS, *TRAINING)  # only upstream's flags have prefixes
        prefixes[command] = prefixes_of(command, flags) if shortens else {}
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
        for cell in ("lstm", "gru", "linear-attention")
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
        for example in samples.EXAMPLES:
            shutil.copy(checkout / "examples" / example, ".")
        pin_api(package)
        pin_files(package)
        pin_flags()
        pin_cases(package)
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns("__pycache__"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
