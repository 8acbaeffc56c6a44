"""The verdict on dynamic int8 kernels. Part of `make score`.

`python -m benchmarks.int8 [SEED]` runs it alone, with the real kernels that are installed.
docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import cycle, product
from multiprocessing import get_context

from benchmarks.int8_kernels import FAULTS, Kernel
from rnn_harness import BadInput, Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import data_of
from rnn_harness.data.output_checks import accept_outputs
from rnn_harness.data.packing import Run
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.reports.report import report_of
from rnn_harness.spec.case import DENSE_DATA_SETS, Case
from rnn_harness.spec.command import command_line
from rnn_harness.verdict.judge import judge, overall

KINDS = (("lstm", "onnxruntime"), ("lstm", "torch"), ("gru", "torch"))
WEIGHTS = (
    {},
    {"weight_scales": "channel", "reduce_range": True},
    {"weight_type": "uint8"},
    {"weight_type": "uint8", "weight_scales": "channel"},
)
SHAPES = (  # S, B, I, O
    ((6, 1, 24, 16), {}),
    ((9, 5, 33, 20), {"bidirectional": True, "variable_time_steps": (8, 3, 0, 7, 1)}),
    ((8, 3, 16, 12), {"num_layers": 2, "bidirectional": True, "variable_time_steps": (5, 8, 2)}),
    ((30, 4, 96, 32), {}),
)
DATA = (
    *((name, ()) for name in DENSE_DATA_SETS),
    *(("scaled", (twist,)) for twist in ("positive", "constant", "long-memory", "junk-padding")),
)


def layer_of(kind, weights, shape):
    (cell, quantiser), (sizes, options) = kind, shape
    return Layer(
        cell, *sizes, "float", int8=quantiser, reset_after=cell == "gru", **weights, **options
    )


@cache
def correct_kernels():
    kernels = {"numpy, in integers": Kernel(), "numpy, in float": Kernel(in_float=True)}
    for name in ("torch", "onnxruntime"):
        with suppress(BadInput):
            kernels[name] = find_kernel(name)
    return kernels


def score_correct(job):
    layer, seed = job
    records = []
    for (name, kernel), (data, twists) in product(correct_kernels().items(), DATA):
        # Without VNNI, ONNX Runtime is really wrong on these.
        if name == "onnxruntime" and FAULTS["int16-pairs"].needs(layer):
            continue
        case = Case(layer, data_set=(data,), data_variant=twists, seed=seed)
        ((_, inputs),) = data_of(case)
        with suppress(NotImplementedError):
            outputs, _ = accept_outputs(layer, inputs, kernel(layer, inputs))
            verdict, _ = overall(layer, judge(case, Run(data, inputs, outputs)).tensors)
            records.append((name, verdict, command_line(case)))
    return records


def score_faulty(job):
    name, layer, seed = job
    report = report_of(check_kernel(Case(layer, seed=seed), Kernel(name)).findings)
    worst = max(tensor.worst or 0 for tensor in report.tensors)
    named = [line for line in report.diagnosis if line.startswith("matches if")]
    words = FAULTS[name].diagnosis
    right = bool(words) and any(words in line for line in named)
    return name, worst, right, bool(named) and not right


def measure(pool, seed=7):
    """Print the tables, and return whether every target is met."""
    # Every form of the weights meets every shape, and every kind of layer.
    layers = [
        layer_of(kind, WEIGHTS[(at + turn) % len(WEIGHTS)], shape)
        for (at, shape), (turn, kind) in product(enumerate(SHAPES), enumerate((*KINDS, KINDS[0])))
    ]
    groups = defaultdict(list)
    for records in pool.imap(score_correct, [(layer, seed) for layer in layers]):
        for name, verdict, command in records:
            groups[name].append((verdict, command))
    print(f"| Correct int8 kernel | Runs | False alarms | Inconclusive |\n{'|---' * 4}|")
    for name, runs in groups.items():
        verdicts = [verdict for verdict, _ in runs]
        counts = len(runs), verdicts.count("fail"), verdicts.count("inconclusive")
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    misses = [f"{n}: {v}: {c}" for n, runs in groups.items() for v, c in runs if v != "pass"]
    print("\nNot passed:", *misses or ["none"], sep="\n  ")
    met = not any(verdict == "fail" for runs in groups.values() for verdict, _ in runs)

    forms = list(product(KINDS, WEIGHTS))
    small = [layer_of(*form, shape) for form, shape in zip(forms, cycle(SHAPES[:3]), strict=False)]
    fitting = {name: list(filter(fault.needs, small)) for name, fault in FAULTS.items()}
    jobs = [(name, layer, seed) for name in FAULTS for layer in fitting[name][::2]]
    runs = pool.map(score_faulty, jobs)
    nameable = sum(bool(FAULTS[name].diagnosis) for name, *_ in runs)
    _, worst, right, wrong = zip(*runs, strict=True)
    caught = sum(share > 1 for share in worst)
    print(f"\n| Faulty runs | Caught | Least error | Rightly named | Wrongly |\n{'|---' * 5}|")
    print(f"| {len(runs)} | {caught} | {min(worst):,.0f}x ", end="")
    print(f"| {sum(right)} of {nameable} | {sum(wrong)} |")
    unnamed = [name for name, _, right, _ in runs if FAULTS[name].diagnosis and not right]
    print("\nNot rightly named:", ", ".join(unnamed) or "none")
    return met and caught == len(runs) and sum(right) >= 0.9 * nameable and not any(wrong)


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
