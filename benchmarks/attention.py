"""The verdict on linear attention, beside flash-linear-attention's rule. Part of `make score`.

`python -m benchmarks.attention [SEED]` runs it alone. It needs PyTorch, and takes in the real
kernels that are installed. docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from multiprocessing import get_context

import numpy as np

from benchmarks.attention_faults import FAULTS
from benchmarks.attention_kernels import CORRECT
from benchmarks.rivals import FLA_NEGLIGIBLE_ERROR
from rnn_harness import BadInput, Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import generate
from rnn_harness.data.packing import Run, padded_run
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reports.report import report_of
from rnn_harness.spec.case import VARIANTS, Case, DeviceOptions
from rnn_harness.spec.command import command_line
from rnn_harness.spec.layer import DATA_TYPES
from rnn_harness.spec.tensors import outputs_of
from rnn_harness.verdict.compare import CHECKED_SHARE
from rnn_harness.verdict.expected import exact_results, expected_results
from rnn_harness.verdict.judge import compare_output

FORMS = (
    {"update_rule": "gated_delta"},
    {"update_rule": "gated"},
    {"update_rule": "gated_delta", "decay": "key"},
    {"update_rule": "gated", "decay": "key"},
    {"update_rule": "delta"},
    {"update_rule": "linear"},
)
LONG = "long-memory"
HARD = (
    *((LONG,), ("strong-decay",), ("resets",), ("positive", LONG), ("repeated-keys", LONG)),
    *(("repeated-keys", LONG, "large-beta"), ("repeated-steps", LONG), ("constant", LONG)),
    *(("outliers",), ("large-state",), ("large-state", "repeated-keys", LONG)),
)
SHAPE = {"sequence_size": 150, "heads": 1, "phase": "all", "final_state_gradients": True}
OTHER_SHAPE = {"heads": 2, "value_heads": 4, "key_size": 16, "value_size": 24, "batch_size": 3,
               "sequence_size": 70, "variable_time_steps": (70, 5, 33), "packed": True}  # fmt: skip
FORWARD = {"phase": "fwd", "final_state_gradients": False}
REAL = {
    "examples/linear_attention.py": "examples/linear_attention.py:run",
    "ONNX Runtime, forward": "onnxruntime",
    # It has to be set up for the interpreter before transformers imports it.
    "flash-linear-attention": "examples/runtimes/fla_kernel.py:run",
    "transformers, chunked": "examples/runtimes/transformers_kernel.py:run",
    "transformers, step loop": "examples/runtimes/transformers_kernel.py:recurrent",
}
# The RMS error that flash-linear-attention's tests allow, as a share of the tensor's RMS.
THEIR_LIMITS = {"y": 0.005, "s_last": 0.005, "dg": 0.02, "dbeta": 0.02}
THEIR_USUAL_LIMIT = 0.008


def their_rule_rejects(layer, inputs, outputs):
    def rms(array):
        return np.sqrt(np.mean(np.square(array)))

    for name, exact in exact_results(layer, inputs).items():
        error = np.abs(outputs.get(name, exact) - exact)
        close = rms(error) < THEIR_LIMITS.get(name, THEIR_USUAL_LIMIT) * rms(exact)
        if not (close or error.max() <= FLA_NEGLIGIBLE_ERROR):
            return True
    return False


def correct_cases(seed):
    for form, data_type in product(FORMS, DATA_TYPES):
        layer = Layer("linear-attention", data_type=data_type, **SHAPE | form)
        yield Case(layer, seed=seed)
        yield Case(Layer(layer.cell, data_type=data_type, **SHAPE | OTHER_SHAPE | form), seed=seed)
        for variants in HARD:
            if useful := tuple(name for name in variants if not VARIANTS[name](layer)):
                yield Case(layer, data_variant=useful, seed=seed)


@cache
def real_kernels():
    found = {}
    for name, spec in REAL.items():
        with suppress(BadInput):
            found[name] = find_kernel(spec)
    return found


def correct_outputs(case, inputs):
    layer = case.layer
    kernels = {name: kernel() for name, kernel in CORRECT.items()} | real_kernels()
    if not case.data_variant:
        device = DeviceOptions(tiles_per_ipu=16, bytes_per_tile=2**30)
        kernels["the device"] = SimulatedDevice(Case(layer, device))
    # Triton's interpreter takes seconds for a call.
    if layer.data_type != "half" or layer.decay == "key" or "gated" not in layer.update_rule:
        kernels.pop("flash-linear-attention", None)
    for name, kernel in kernels.items():
        own = replace(layer, **FORWARD) if name.endswith("forward") else layer
        with suppress(NotImplementedError):
            outputs = kernel(own, inputs)
            yield name, {n: array for n, array in outputs.items() if n in outputs_of(layer)}


def score_correct(case):
    """The budget does not depend on the kernel, so one serves for all."""
    layer, records = case.layer, []
    inputs = generate(layer, "scaled", case.data_seed, case.data_variant)
    expected = expected_results(case, padded_run(layer, Run("", inputs, {})).inputs, {}, float)
    for name, outputs in correct_outputs(case, inputs):
        padded = padded_run(layer, Run("", inputs, outputs)).outputs
        found = {n: compare_output(layer, n, expected[n], padded[n]) for n in padded}
        required = (each for n, each in found.items() if outputs_of(layer)[n].required)
        worst, tensor = max((float(each.share.max()), n) for n, each in found.items())
        records.append({
            "kernel": name,
            "default": not case.data_variant,
            "worst": worst,
            "inconclusive": any((each.checked or 0) < CHECKED_SHARE for each in required),
            "theirs": their_rule_rejects(layer, inputs, outputs),
            "where": f"{name}, {tensor} {worst:.0%}: {command_line(case)}",
        })  # fmt: skip
    return records


def score_faulty(task):
    number, data_type, seed = task
    fault, rejected = FAULTS[number], []
    kernel = fault.kernel()

    def watched(layer, inputs):
        outputs = kernel(layer, inputs)
        with np.errstate(all="ignore"):
            rejected.append(their_rule_rejects(layer, inputs, outputs))
        return outputs

    case = replace(fault.case(data_type), seed=seed)
    report = report_of(check_kernel(case, watched).findings)
    theirs = any(rejected[: len(case.data_sets)])  # the other calls are for the diagnosis
    named = bool(fault.diagnosis) and any(fault.diagnosis in line for line in report.diagnosis)
    return {"caught": report.verdict == "fail", "theirs": theirs, "named": named}


def measure(pool, seed=7):
    """Print the tables, and return whether every target is met."""
    correct = [r for records in pool.imap(score_correct, correct_cases(seed)) for r in records]
    print("| Linear attention | Runs | False alarms | Worst | Inconclusive | Their rule rejects |")
    print(f"{'|---' * 6}|")
    groups = defaultdict(list)
    for record in correct:
        groups[record["kernel"]].append(record)
    groups |= {"All": correct, "All, on default data": [r for r in correct if r["default"]]}
    for name, runs in groups.items():
        alarms, worst = sum(r["worst"] > 1 for r in runs), max(r["worst"] for r in runs)
        vague, theirs = (sum(r[key] for r in runs) for key in ("inconclusive", "theirs"))
        print(f"| {name} | {len(runs)} | {alarms} | {worst:.0%} | {vague} | {theirs} |")
    alarms = [r["where"] for r in correct if r["worst"] > 1]
    print("\nFalse alarms:", *alarms or ["none"], sep="\n  ")
    vague = [r for r in correct if r["inconclusive"]]
    met = not alarms and len(correct) >= 500 and len(vague) <= len(correct) / 10
    met &= not any(r["default"] for r in vague)

    print(f"\n| Planted faults | Runs | Caught | By their rule | Named |\n{'|---' * 5}|")
    misses = []
    for data_type in DATA_TYPES:
        runs = pool.map(score_faulty, [(number, data_type, seed) for number in range(len(FAULTS))])
        caught, theirs, named = (sum(r[key] for r in runs) for key in ("caught", "theirs", "named"))
        nameable = sum(bool(fault.diagnosis) for fault in FAULTS)
        print(f"| {data_type} | {len(runs)} | {caught} | {theirs} | {named} of {nameable} |")
        pairs = zip(FAULTS, runs, strict=True)
        misses += [f"{fault.name} in {data_type}" for fault, run in pairs if not run["caught"]]
        met &= data_type == "bfloat16" or caught == len(runs)
    print("\nMissed:", *misses or ["none"], sep="\n  ")
    return met


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
