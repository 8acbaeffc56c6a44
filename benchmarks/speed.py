"""Measures speed and memory against their targets: `make bench`.

Ratios are of processor time, within one run. It exits with 1 if a target is missed by more than
docs/measurements.md explains.
"""

import compileall
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import failing as failures
from rnn_harness import Layer
from rnn_harness.spec.tensors import Role, having, outputs_of

HARNESS = [str(Path(sys.executable).with_name("rnn-harness"))]
SMALLEST = "--sequence-size 4 --phase all"
NUMPY_SUITE = "suite --kernel examples/numpy_kernel.py:run"
CHECKS = {"rnn": (128, 32, 256, 256), "lstm": (64, 32, 256, 256), "gru": (64, 32, 256, 256)}
TIMED = 128, 32, 256, 256
INCONCLUSIVE = 3  # a whole check all the same: long sums in half leave a wide budget
PHONEMES = (50, 157, 43, 135, 16, 53, 135, 46, 16, 43, 102, 16, 56, 156, 57, 135, 6, 16)
MOST_PHONEMES = 510  # that Kokoro takes at once
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float  # of processor time, in all the command's processes
    peak_bytes: int  # resident, in the largest of them
    output: bytes
    elapsed: float  # by the clock


class Figure(NamedTuple):
    what: str
    value: float
    limit: float
    unit: str = "x"
    detail: str = ""
    explained: float = 0  # a miss up to this has its cause in the manual


def cost(command: list[str], expected: int = 0) -> Cost:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        excused = process.returncode == INCONCLUSIVE and "suite" not in command
        if process.returncode != expected and not excused:
            sys.exit(f"{' '.join(command)} exited with {process.returncode}")
        output.seek(0)
        return Cost(
            usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT, output.read(), elapsed
        )


def harness(line: str) -> list[str]:
    return HARNESS + line.split()


def fastest(commands: list[list[str]], rounds: int) -> list[Cost]:
    """The commands take turns, so that a slow spell of the machine hits them alike."""
    by_round = [[cost(command) for command in commands] for _ in range(rounds)]
    return [min(costs) for costs in zip(*by_round, strict=True)]


def time_ratio(
    what: str, seconds: float, baseline: float, limit: float, explained: float = 0
) -> Figure:
    detail = f"{seconds:.3f} s / {baseline:.3f} s"
    return Figure(what, seconds / baseline, limit, "x", detail, explained)


def on_two_cores(what: str, runs: list[Cost], limit: float) -> Figure:
    detail = f"{sum(run.elapsed for run in runs):.0f} s by the clock"
    return Figure(what, sum(run.seconds for run in runs) / 2, limit, " s", detail)


def starting() -> Iterator[Figure]:
    wide = "--sequence-size 25 --batch-size 16 --input-size 1024 --output-size 1024 --phase all"
    million = "--sequence-size 1000000 --phase all --ipus 4"
    imports, smallest, lstm, many, few = fastest(
        [
            [sys.executable, "-c", "import numpy, click, rich.console"],
            harness(SMALLEST),
            harness(f"lstm {wide} --compile-only"),
            harness(f"{million} --compile-only"),
            harness(f"{million.replace('1000000', '4')} --compile-only"),
        ],
        rounds=15,
    )
    yield time_ratio("Smallest run / Python with its imports", smallest.seconds, imports.seconds, 2)
    yield time_ratio("Compile a 1024-wide LSTM / smallest run", lstm.seconds, smallest.seconds, 2)
    yield time_ratio("Compile a million steps / four steps", many.seconds, few.seconds, 1.5)


def checking() -> Iterator[Figure]:
    subjects = {"black-box": "A black box's check", "device": "The device's check"}
    for subject, cell, data in product(subjects, CHECKS, ("scaled", "poplibs")):
        words = [subject, cell, data, *map(str, TIMED)]
        command = [sys.executable, "-m", "benchmarks.timed_check", *words]
        runs = [map(float, cost(command).output.split()) for _ in range(3)]
        check, yardstick = map(min, zip(*runs, strict=True))
        what = f"{subjects[subject]} / yardstick, {cell} on {data}"
        yield time_ratio(what, check, yardstick, 5, explained=7.5)


def whole_check(layer: Layer) -> list[str]:
    return harness(
        f"{layer.cell} --sequence-size {layer.sequence_size} --batch-size {layer.batch_size} "
        f"--input-size {layer.input_size} --output-size {layer.output_size} "
        "--phase all --data-set scaled --json -"
    )


def judged_bytes(layer: Layer, run: Cost) -> int:
    names = [t["name"] for t in json.loads(run.output)["tensors"] if t["verdict"] != "unchecked"]
    tensors = [*map(outputs_of(layer).get, names), *having(layer, Role.PARAMETER).values()]
    return 8 * sum(math.prod(tensor.shape) for tensor in tensors)


def growing() -> Iterator[Figure]:
    (idle,) = fastest([harness("--sequence-size 1 --output-size 1")], rounds=3)
    for cell, (steps, rows, *widths) in CHECKS.items():
        shapes = {"": (steps, rows), "steps": (10 * steps, rows), "batch": (steps, 10 * rows)}
        layers = [Layer(cell, *shape, *widths, phase="all") for shape in shapes.values()]
        runs = fastest([whole_check(layer) for layer in layers], rounds=2)
        seconds = [run.seconds - idle.seconds for run in runs]
        peaks = [run.peak_bytes - idle.peak_bytes for run in runs]
        for index, axis in list(enumerate(shapes))[1:]:
            what = f"Time at 10x the {axis}, {cell}"
            yield time_ratio(what, seconds[index], seconds[0], 12)
            yield memory_ratio(f"Memory at 10x the {axis}, {cell}", peaks[index], peaks[0], 12)
        sizes = [judged_bytes(layer, run) for layer, run in zip(layers, runs, strict=True)]
        worst = max(zip(peaks, sizes, strict=True), key=lambda pair: pair[0] / pair[1])
        yield memory_ratio(f"Memory / judged tensors in float64, {cell}", *worst, 8)


def memory_ratio(what: str, size: int, baseline: int, limit: float) -> Figure:
    detail = f"{size / 2**20:.0f} MiB / {baseline / 2**20:.0f} MiB"
    return Figure(what, size / baseline, limit, detail=detail)


def failing() -> Iterator[Figure]:
    sizes = "--sequence-size {} --batch-size {} --input-size {} --output-size {}"
    for name, shape in {"tiny": failures.TINY, "ordinary": failures.ORDINARY}.items():
        line = f"lstm {sizes.format(*shape)} --data-type float --phase all --kernel"
        passing = cost(harness(f"{line} {failures.NUMPY}"))
        noisy = cost(harness(f"{line} benchmarks/failing.py:noisy_gradient"), expected=1)
        seconds = noisy.seconds, passing.seconds
        yield time_ratio(f"Dearest failing command / passing, {name} LSTM", *seconds, 5)
    for subject in (
        name for name in failures.SUBJECTS if name.split()[0] not in ("tiny", "ordinary")
    ):
        output = cost([sys.executable, "-m", "benchmarks.failing", subject]).output
        for line in output.decode().splitlines():
            fails, passes, title, _ = line.split("\t")
            what = f"Failing / passing, {title}"
            yield time_ratio(what, float(fails), float(passes), 5, explained=6.5)


def suite_file(lines: bytes) -> Cost:
    with tempfile.NamedTemporaryFile() as file:
        file.write(lines)
        file.flush()
        return cost([*harness(NUMPY_SUITE), file.name])


def suites() -> Iterator[Figure]:
    builtin = cost(harness(NUMPY_SUITE))
    yield on_two_cores("Built-in suite, numpy kernel", [builtin], 120)
    slowest = cost(harness(f"{NUMPY_SUITE} --cell lstm --data-type float"))
    yield on_two_cores("Its slowest part, the LSTM in float", [slowest], 20)._replace(explained=30)
    for choice in ("", "--cell gru --data-type half --phase fwd", "--data-type bfloat16"):
        lists = (cost(harness(f"suite --list {choice} --shard {n}/4")) for n in range(1, 5))
        sizes = [len(each.output.splitlines()) for each in lists]
        what = f"Largest of four shards / smallest, {choice or 'whole'}"
        yield Figure(what, max(sizes) / min(sizes), 1.25, detail=f"{sizes} cases")
    # The same cases again, since the peak is that of the largest case.
    lines = cost(harness("suite --list --name random --data-type half --random 1000")).output
    few, many = (suite_file(lines * repeats) for repeats in (1, 10))
    yield memory_ratio("Suite's memory, 10,000 / 1,000 cases", many.peak_bytes, few.peak_bytes, 1.2)
    commands = Path(os.environ.get("POPLIBS_DATA", "")) / "commands"
    if commands.is_dir():
        files = {cell: str(commands / f"{cell}_layer.txt") for cell in CHECKS}
        runs = [cost([*harness(f"suite --cell {cell}"), file]) for cell, file in files.items()]
        yield on_two_cores("poplibs' 333 test commands", runs, 300)
    else:
        print("poplibs' commands are left out; set POPLIBS_DATA to their folder", file=sys.stderr)


def attention() -> Iterator[Figure]:
    def timed(data_type: str, steps: int) -> tuple[float, float, float, int]:
        run = cost([sys.executable, "-m", "benchmarks.timed_attention", data_type, str(steps)])
        return *map(float, run.output.split()), run.peak_bytes

    for data_type, explained in {"half": 20, "float": 33}.items():
        seconds, both_passes, forward, peak = timed(data_type, 4096)
        what = f"Whole check / chunked pass, {data_type}"
        figure = time_ratio(what, seconds, both_passes, 15, explained)
        yield figure._replace(detail=f"{figure.detail}; {seconds / forward:.0f}x its forward part")
        yield Figure(f"Peak memory, {data_type}", peak / 1e9, 4, " GB")
    short, *_, short_peak = timed("float", 1024)
    yield time_ratio("Time at 4x the steps", seconds, short, 4.8)
    yield memory_ratio("Memory at 4x the steps", peak, short_peak, 4.8)
    suite = cost(harness("suite --cell linear-attention --kernel examples/linear_attention.py:run"))
    yield on_two_cores("Linear attention's suite, numpy kernel", [suite], 120)


def functions() -> Iterator[Figure]:
    def timed(*sizes: int) -> tuple[float, float, int]:
        run = cost([sys.executable, "-m", "benchmarks.timed_function", *map(str, sizes)])
        return *map(float, run.output.split()), run.peak_bytes

    if not find_spec("torch"):
        print("Functions are left out, since they need PyTorch", file=sys.stderr)
        return
    shapes = (128, 2, 16), (256, 4, 128), (1024, 4, 128)
    checks, references, peaks = zip(*(timed(*shape) for shape in shapes), strict=True)
    for shape, check, reference in zip(shapes, checks, references, strict=True):
        what = f"Function's check / its reference, {shape}"
        yield time_ratio(what, check, reference, 30)
    idle = timed(2, 1, 2)[2]
    yield time_ratio("Its time at 4x the steps", checks[2], checks[1], 4.8)
    yield memory_ratio("Its memory at 4x the steps", peaks[2] - idle, peaks[1] - idle, 4.8)
    yield Figure(f"Its peak memory, {shapes[2]}", peaks[2] / 1e9, 4, " GB")
    names = {"kernel": "fast", "reference": "naive", "args": "args"}
    flags = " ".join(f"--{flag} benchmarks/timed_function.py:{n}" for flag, n in names.items())
    yield on_two_cores("Its suite", [cost(harness(f"suite --jobs 2 {flags}"))], 120)


def kokoro() -> str:
    if path := os.environ.get("KOKORO_ONNX"):
        return path
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        print("Kokoro is left out; set KOKORO_ONNX, or install huggingface_hub", file=sys.stderr)
        return ""
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def models() -> Iterator[Figure]:
    if not (path := kokoro()):
        return
    with tempfile.TemporaryDirectory() as folder:
        inputs = str(Path(folder, "inputs.npz"))
        phonemes = [0, *np.resize(PHONEMES, MOST_PHONEMES), 0]
        style = np.random.default_rng(0).normal(0, 0.15, (1, 256))
        np.savez(inputs, input_ids=[phonemes], style=style, speed=[1.0])
        for data, words in {"drawn": [], "real": ["--inputs", inputs]}.items():
            run = cost([*harness("model"), path, *words])
            yield Figure(f"Kokoro, {data} inputs", run.elapsed, 60, " s")
            yield memory_ratio("Its memory / its file", run.peak_bytes, os.path.getsize(path), 4)


PARTS = {
    part.__name__: part
    for part in (starting, checking, failing, growing, suites, attention, functions, models)
}


def main(names: list[str]) -> int:
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"no part is named {unknown.pop()}; choose from {', '.join(PARTS)}")
    # As an install does. A checkout may have no bytecode, and numpy, click and rich have theirs.
    for package in ("rnn_harness", "rnn_harness/device", "rnn_harness/reference"):
        compileall.compile_dir(package, quiet=1)
    print("| Measure | Result | Target | From |\n|---|--:|--:|---|")
    missed = False
    for name in names or PARTS:
        for what, value, limit, unit, detail, explained in PARTS[name]():
            missed |= value > max(limit, explained)
            mark = "" if value <= limit else " (missed)" if value <= explained else " MISSED"
            result = f"{value:.{1 if value >= 3 else 2}f}{unit}{mark}"
            print(f"| {what} | {result} | {limit}{unit} | {detail} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
