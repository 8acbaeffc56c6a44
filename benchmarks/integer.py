"""The verdict on fully integer LSTM kernels. Part of `make score`.

`python -m benchmarks.integer [SEED]` runs it alone, with the real kernels that are installed.
docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import product
from multiprocessing import get_context

from benchmarks.integer_kernels import FAULTS, MAKES, Kernel
from rnn_harness import BadInput, Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.reports.report import report_of
from rnn_harness.spec.case import Case

SHAPES = (  # S, B, I, O
    ((8, 3, 32, 32), {}),
    ((12, 4, 7, 9), {"omit": ("h0", "c0")}),
    ((28, 1, 28, 20), {"cell_clip": 10.0, "batch_first": True, "reverse": True}),
    ((9, 3, 12, 16), {"peepholes": True, "cell_clip": 1.3}),
    ((9, 3, 17, 32), {"projection_size": 12}),
    ((10, 2, 33, 17), {"coupled_gate": "input", "omit": ("b",)}),
    ((6, 2, 257, 128), {"cell_order": ("input", "forget", "cell", "output"), "omit": ("h0", "c0")}),
    ((100, 1, 16, 24), {"omit": ("h0", "c0")}),
)
LAYERS = [Layer("lstm", *sizes, "float", int8="full", **options) for sizes, options in SHAPES]
VARIANTS = ((), ("long-memory",), ("positive",), ())
LAYERS_PER_FAULT = 3


def only_h(kernel):
    return lambda layer, inputs: {"h": kernel(layer, inputs)["h"]}


def tflite_micro(layer, inputs):
    """Its reference kernel, from the package tflite-micro. That cannot set the states."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    from rnn_harness.kernels.adapters.litert_graph import flatbuffer
    from rnn_harness.kernels.adapters.litert_layers import graph_of

    if inputs.keys() & {"h0", "c0", "w_c", "w_p"} or layer.coupled_gate or layer.reverse:
        raise NotImplementedError
    interpreter = Interpreter.from_bytes(flatbuffer(graph_of(layer, inputs)), arena_size=2**22)
    interpreter.set_input(inputs["x"], 0)
    interpreter.invoke()
    return {"h": interpreter.get_output(0)}


@cache
def correct_kernels():
    kernels = {name: Kernel(name, shows=True) for name in MAKES}
    for name in ("litert", "litert:reference"):
        with suppress(BadInput):
            kernels[name] = find_kernel(name)
    if "litert" in kernels and find_spec("tflite_micro"):
        kernels["TFLite Micro"] = tflite_micro
    return kernels


def score_correct(job):
    case, records = job, []
    for (name, kernel), hidden in product(correct_kernels().items(), (False, True)):
        if kernel is tflite_micro and not hidden:  # it shows nothing else
            continue
        found = check_kernel(case, only_h(kernel) if hidden else kernel, diagnose=False).findings
        if not found.unsupported:
            records.append((name, found.verdict, found.command + (" (h alone)" if hidden else "")))
    return records


def score_faulty(job):
    """The kernel returns h alone, which is the least that it can show."""
    name, make, case = job
    report = report_of(check_kernel(case, Kernel(make, name)).findings)
    named = [line for line in report.diagnosis if line.startswith("matches if")]
    words = FAULTS[name].diagnosis
    right = [line for line in named if words and words in line]
    return name, bool(report.first_failure), bool(right), len(named) > len(right)


def faulty_jobs(seed):
    makes = list(MAKES)
    for at, (name, fault) in enumerate(FAULTS.items()):
        layers = [layer for layer in LAYERS[:6] if fault.needs(layer)]
        for turn in range(at, at + min(LAYERS_PER_FAULT, len(layers))):
            yield name, makes[turn % len(makes)], Case(layers[turn % len(layers)], seed=seed + turn)


def measure(pool, seed=7):
    """Print the tables, and return whether every target is met."""
    cases = [
        Case(layer, data_variant=variant, seed=seed + turn)
        for turn, (layer, variant) in enumerate(product(LAYERS, VARIANTS))
        if "b" not in layer.omit or "long-memory" not in variant
    ]
    verdicts, misses = defaultdict(Counter), []
    for records in pool.imap(score_correct, cases):
        for name, verdict, command in records:
            verdicts[name][verdict] += 1
            misses += [f"{name}: {command}"] if verdict == "fail" else []
    print(f"| Correct integer kernel | Runs | False alarms | Inconclusive |\n{'|---' * 4}|")
    for name, counts in verdicts.items():
        print(f"| {name} | {counts.total()} | {counts['fail']} | {counts['inconclusive']} |")
    print("\nFalse alarms:", *misses or ["none"], sep="\n  ")
    total = sum(verdicts.values(), Counter())

    runs = pool.map(score_faulty, faulty_jobs(seed))
    nameable = [run for run in runs if FAULTS[run[0]].diagnosis]
    _, caught, right, wrong = (sum(map(bool, column)) for column in zip(*runs, strict=True))
    print(f"\n| Faults | Runs | Caught | Rightly named | Wrongly |\n{'|---' * 5}|")
    print(f"| {len(FAULTS)} | {len(runs)} | {caught} | {right} of {len(nameable)} | {wrong} |")
    print("\nMissed:", ", ".join(run[0] for run in runs if not run[1]) or "none")
    print("Not named:", ", ".join(run[0] for run in nameable if not run[2]) or "none")
    print("Wrongly named:", ", ".join(run[0] for run in runs if run[3]) or "none")
    no_alarm = total.total() >= 300 and not total["fail"]
    return no_alarm and caught == len(runs) and right >= 0.9 * len(nameable) and not wrong


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
