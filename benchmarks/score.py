"""Scores the verdict, and four other rules, on correct and on faulty kernels: `make score`.

It exits with 1 if a target is missed. `python -m benchmarks.score N` adds N to every seed.
docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import product
from multiprocessing import get_context

import numpy as np

from benchmarks import hard_data, int8, integer, options, slips, streams, users_cells
from benchmarks.kernels import NUMPY_KERNELS, Narrow
from benchmarks.rivals import RIVALS
from rnn_harness import BadInput, Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import data_of
from rnn_harness.data.output_checks import accept_outputs
from rnn_harness.data.packing import Run
from rnn_harness.device.faults import FAULTS
from rnn_harness.kernels.interface import guarded_call
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reports.report import report_of
from rnn_harness.spec.case import DENSE_DATA_SETS, Case, DeviceOptions, can_cancel
from rnn_harness.spec.command import command_line
from rnn_harness.spec.tensors import outputs_of
from rnn_harness.verdict.expected import exact_results
from rnn_harness.verdict.judge import judge

OURS = "error budget"
RULES = (OURS, *RIVALS)
TYPES = ("half", "float", "bfloat16")
CELLS = (
    {"cell": "rnn", "activation": "tanh"},
    {"cell": "rnn", "activation": "relu"},
    {"cell": "rnn", "activation": "sigmoid"},
    {"cell": "lstm"},
    {"cell": "gru", "reset_after": True},
    {"cell": "gru"},
)
SHAPES = (
    {"sequence_size": 4, "batch_size": 2, "input_size": 24, "output_size": 16},
    {"sequence_size": 12, "batch_size": 4, "input_size": 40, "output_size": 38},
    {"sequence_size": 40, "batch_size": 3, "input_size": 96, "output_size": 64},
    {"sequence_size": 7, "batch_size": 4, "input_size": 33, "output_size": 9, "reverse": True,
     "variable_time_steps": (6, 1, 0, 7)},
)  # fmt: skip
STACKED = {"sequence_size": 5, "batch_size": 3, "input_size": 7, "output_size": 17,
           "bidirectional": True, "num_layers": 2}  # fmt: skip
# Data whose rounding errors are correlated: (variant, S, B, I, O).
HARD = (
    ("long-memory", 500, 2, 8, 16),
    ("identity", 100, 2, 16, 16),
    ("constant", 30, 3, 64, 48),
    ("positive", 30, 3, 64, 48),
    ("positive", 256, 32, 8, 8),
    ("constant-dy", 60, 8, 16, 16),
    ("last-dy", 60, 4, 16, 32),
)
# Each option alone, and those that runtimes ship together.
OPTIONS = (
    {"cell": "rnn", "activation": "tanh", "clip": 0.7, "recurrent_bias": True, "batch_first": True},
    {"cell": "gru", "clip": 1.5, "recurrent_bias": True, "empty_rows": "zero"},
    {"cell": "gru", "reset_after": True, "clip": 0.7},
    {"cell": "gru", "recurrent_activation": "hard_sigmoid", "hard_sigmoid_slope": 1 / 6},
    {"cell": "lstm", "peepholes": True},
    {"cell": "lstm", "projection_size": 6, "recurrent_bias": True, "batch_first": True},
    {"cell": "lstm", "clip": 3.0},
    {"cell": "lstm", "cell_clip": 0.4},
    {"cell": "lstm", "coupled_gate": "input"},
    {"cell": "lstm", "forget_bias": 1.3},
    {"cell": "lstm", "peepholes": True, "clip": 0.7, "coupled_gate": "forget"},
    {"cell": "lstm", "peepholes": True, "cell_clip": 10.0, "coupled_gate": "input",
     "projection_size": 48},
)  # fmt: skip
DEVICES = {
    "device, 1,472 tiles": ({}, {}),
    "device, 4 tiles, a weight update each step": ({}, {"tiles_per_ipu": 4, "steps_per_wu": 1}),
    "device, half partials": ({"partials_type": "half"}, {"tiles_per_ipu": 64}),
    "device, stochastic rounding": ({"rounding": "stochastic"}, {"tiles_per_ipu": 64}),
}

# What the right diagnosis of each fault says. The other faults have none.
DIAGNOSES = {
    "swap-gates": ("the gates are read as input,forget,", "the gates are read as update,reset,"),
    "ignore-h0": ("if h0 is ignored",),
    "ignore-c0": ("if c0 is ignored",),
    "drop-bias": ("the bias b is ignored",),
    "double-bias": ("the bias b is added twice",),
    "transpose-feedback": ("if w_h is transposed",),
    "drop-tail": ("the last 1 of w_h",),
    "wrong-activation": ("if the activation is tanh", "if the activation is sigmoid"),
    "hard-gates": ("the recurrent activation is hard_sigmoid",),
    "reset-after": ("the reset gate is applied after",),
    "invert-update": ("the update gate is inverted",),
    "ignore-lengths": ("the lengths are ignored",),
    "ignore-reverse": ("the direction is ignored",),
    "batch-major": ("batch and time are swapped in x",),
    "untransposed-backward": ("does not transpose w_h",),
    "cut-feedback": ("no gradient flows back",),
    "skip-slope": ("leaves out the activation's slope", "the slope of h = "),
    "reverse-dy": ("dy is read in reversed",),
    "halve-dx": ("dx is multiplied by a constant factor of 0.5",),
    "mean-gradients": ("constant factor",),
    "transpose-gradient": ("dw_h is transposed",),
    "skip-first-step": ("leaves out step 0",),
    "overwrite-gradient": ("holds only step 0",),
    "half-partials": ("the partials are half",),
    "half-accumulators": ("summed in half",),
    "half-operands": ("TF32",),
    "bfloat16-weights": ("are rounded to bfloat16",),
    "bfloat16-state": ("h is kept in bfloat16",),
}
# The tile may hold the whole of one gate's product, which that gate then really lacks.
ALSO_TRUE = {"drop-exchange": ("gate is computed without w_h", "lacks its term xw[")}


def layers(shapes, cells=CELLS):
    for cell, data_type, shape in product(cells, TYPES, shapes):
        yield Layer(**cell, **shape, data_type=data_type, phase="all")


def with_all_data(layer, **settings):
    names = tuple(name for name in DENSE_DATA_SETS if name != "cancelling" or can_cancel(layer))
    return Case(layer, data_set=names, **settings)


def correct_cases():
    yield from (with_all_data(layer, seed=1) for layer in layers((*SHAPES, STACKED)))
    for variant, *sizes in HARD:
        shape = dict(zip(SHAPES[0], sizes, strict=True))
        for layer in layers([shape]):
            yield Case(layer, data_set=("scaled",), data_variant=(variant,), seed=2)
    yield from option_cases()


def option_cases():
    yield from (with_all_data(layer, seed=4) for layer in layers(SHAPES[1::2], OPTIONS))
    for variant, *sizes in (("constant", 30, 3, 64, 48), ("long-memory", 100, 2, 8, 16)):
        for layer in layers([dict(zip(SHAPES[0], sizes, strict=True))], OPTIONS):
            yield Case(layer, data_set=("scaled",), data_variant=(variant,), seed=5)


@cache
def runtime(name):
    try:
        return find_kernel(name)
    except BadInput:
        return None


def correct_kernels(case):
    """Each kernel, with the case that declares what it does."""
    for name, kernel in NUMPY_KERNELS.items():
        yield name, case, kernel()
    for name, (declared, settings) in DEVICES.items():
        device = DeviceOptions(bytes_per_tile=2**30, **settings)
        own = replace(case, layer=replace(case.layer, **declared), device=device)
        if all(getattr(own.layer, field) == value for field, value in declared.items()):
            yield name, own, SimulatedDevice(own)
    if runtime("torch"):
        yield "PyTorch", case, runtime("torch")
    if runtime("onnxruntime"):
        yield (
            "ONNX Runtime",
            replace(case, layer=replace(case.layer, phase="fwd")),
            runtime("onnxruntime"),
        )


def exposed(layer, outputs):
    """Only the tensors that PyTorch gives: no look inside the steps."""
    kinds = outputs_of(layer)
    return {name: a for name, a in outputs.items() if name in kinds and not kinds[name].trace}


def rivals_rejecting(layer, inputs, outputs, yardsticks):
    key = layer.phase, inputs["w_h"].tobytes(), inputs["x"].tobytes()
    if key not in yardsticks:
        yardsticks[key] = exact_results(layer, inputs), Narrow()(layer, inputs)
    exact, baseline = yardsticks[key]
    with np.errstate(all="ignore"):
        return {
            rule
            for rule, accepts in RIVALS.items()
            for name, actual in exposed(layer, outputs).items()
            if not accepts(layer, actual.astype(np.float64), exact[name], baseline[name])
        }


def score_correct(case):
    """One record for each kernel and data set."""
    records, yardsticks = [], {}
    for name, own, kernel in correct_kernels(case):
        for data, inputs in data_of(own):
            try:
                outputs, _ = accept_outputs(
                    own.layer, inputs, guarded_call(kernel, own.layer, inputs, {})
                )
            except NotImplementedError:
                continue
            # The device is judged with its traces and without them.
            views = [exposed(own.layer, outputs), *([outputs] if name in DEVICES else [])]
            tensors = [t for view in views for t in judge(own, Run(data, inputs, view)).tensors]
            worst = max(tensors, key=lambda tensor: tensor.worst or 0)
            rejecting = rivals_rejecting(own.layer, inputs, outputs, yardsticks)
            records.append({
                "kernel": name,
                "type": case.layer.data_type,
                "plain": data == "scaled" and not case.data_variant,
                "rejecting": rejecting | ({OURS} if worst.verdict == "fail" else set()),
                "inconclusive": any(t.verdict == "inconclusive" for t in tensors),
                "where": f"{name}, {worst.name} {worst.worst:.0%} on {data}: {command_line(own)}",
            })  # fmt: skip
    return records


def score_faulty(seed, layer):
    """One record for each fault that applies to the layer."""
    records, yardsticks = [], {}
    for fault in FAULTS:
        case = with_all_data(
            layer,
            seed=seed,
            device=DeviceOptions(tiles_per_ipu=16, bytes_per_tile=2**30, inject_fault=fault),
        )
        try:
            device = SimulatedDevice(case)
        except BadInput:
            continue
        calls = []

        def kernel(layer, inputs, device=device, calls=calls):
            calls.append((inputs, exposed(layer, device(layer, inputs))))
            return calls[-1][1]

        report = report_of(check_kernel(case, kernel).findings)
        judged = calls[: len(case.data_sets)]  # the rest are for the diagnosis
        rejecting = {r for call in judged for r in rivals_rejecting(layer, *call, yardsticks)}
        true = (*DIAGNOSES.get(fault, ()), *ALSO_TRUE.get(fault, ()))
        named = [line for line in report.diagnosis if line.startswith("matches if")]
        right = [line for line in named if any(words in line for words in DIAGNOSES.get(fault, ()))]
        records.append({
            "fault": fault,
            "type": layer.data_type,
            "rejecting": rejecting | ({OURS} if report.verdict == "fail" else set()),
            "right": bool(right),
            "wrong": [line for line in named if not any(words in line for words in true)],
            "where": command_line(case),
        })  # fmt: skip
    return records


def share(hits, records):
    return f"{hits:,} of {len(records):,} ({hits / max(1, len(records)):.1%})"


def rejected(rule, records):
    return share(sum(rule in record["rejecting"] for record in records), records)


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def report(correct, faulty):
    """Print the tables, and return whether every target is met."""
    main, bfloat = (
        [r for r in faulty if (r["type"] == "bfloat16") == side] for side in (False, True)
    )
    plain = [record for record in correct if record["plain"]]
    print_table(
        ["Rule", "False alarms", "... on `scaled` data", "Caught: half, float", "Caught: bfloat16"],
        [
            [rule, *(rejected(rule, group) for group in (correct, plain, main, bfloat))]
            for rule in RULES
        ],
    )
    rates, rows = {}, []
    for title, group in (("half, float", main), ("bfloat16", bfloat)):
        nameable = [record for record in group if record["fault"] in DIAGNOSES]
        right, wrong = sum(r["right"] for r in nameable), sum(bool(r["wrong"]) for r in group)
        rates[title] = right / len(nameable), wrong / len(group)
        rows.append([title, share(right, nameable), share(wrong, group)])
    print_table(["Diagnosis", "Right, of the faults that have one", "Wrong, of all faults"], rows)

    print("Correct runs:", dict(Counter(record["kernel"] for record in correct)))
    print(
        "Correct runs on scaled data with an inconclusive tensor:",
        share(sum(r["inconclusive"] for r in plain), plain),
    )
    misses = {
        "Missed": [r for r in faulty if OURS not in r["rejecting"]],
        "Caught but not named": [
            r
            for r in faulty
            if OURS in r["rejecting"] and r["fault"] in DIAGNOSES and not r["right"]
        ],
        "Wrongly named": [r for r in faulty if r["wrong"]],
    }
    for title, records in misses.items():
        print(f"{title}:", dict(Counter(f"{r['fault']} in {r['type']}" for r in records)))
        if "--verbose" in sys.argv:
            print(*(f"  {r['wrong'] or ''} {r['where']}" for r in records), sep="\n")
    alarms = [record["where"] for record in correct if OURS in record["rejecting"]]
    print("False alarms:", *alarms or ["none"], sep="\n  ")
    caught = sum(OURS in record["rejecting"] for record in main) / len(main)
    right, wrong = rates["half, float"]
    return not alarms and len(correct) >= 2000 and caught >= 0.99 and right >= 0.9 and wrong < 0.01


def main():
    shift = next((int(word) for word in sys.argv[1:] if word.isdigit()), 0)
    cases = (replace(case, seed=case.seed + shift) for case in correct_cases())
    faults = partial(score_faulty, 3 + shift)
    with get_context("spawn").Pool() as pool:
        correct = [r for records in pool.imap(score_correct, cases) for r in records]
        faulty = [r for records in pool.imap(faults, layers(SHAPES)) for r in records]
        met = report(correct, faulty)
        print()
        met &= hard_data.measure(pool, 4 + shift)
        print()
        met &= slips.measure(pool, 4 + shift)
        print()
        met &= options.measure(pool, 6 + shift)
        print()
        met &= users_cells.measure(pool, 4 + shift)
        print()
        met &= int8.measure(pool, 7 + shift)
        print()
        met &= integer.measure(pool, 7 + shift)
        print()
        met &= streams.measure(pool, 8 + shift)
        if runtime("onnxruntime"):
            from benchmarks import graphs

            print()
            met &= graphs.measure(pool, 9 + shift)
    if runtime("torch"):
        from benchmarks import attention
        from benchmarks.functions import score as reach

        print()
        # Triton's interpreter needs processes in which transformers has not yet imported Triton.
        with get_context("spawn").Pool() as pool:
            met &= attention.measure(pool, 7 + shift)
        met &= reach.measure(9 + shift)
    else:
        print("Linear attention and Reach are left out, since their kernels need PyTorch.")
    print("Every target is met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
