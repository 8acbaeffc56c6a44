"""The verdict on users' cells, with correct and faulty kernels. Part of `make score`.

They are those in examples/cells/, and those of modern_cells.py whose packages are installed.

`python -m benchmarks.users_cells [SEED]` runs it alone. docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import Counter
from functools import cache
from itertools import chain, product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks import modern_cells
from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.spec.case import Case
from rnn_harness.spec.cells import cell_named
from rnn_harness.spec.layer import DATA_TYPES, layer_options

FOLDER = Path(__file__).resolve().parents[1] / "examples" / "cells"
SIZES = ("sequence_size", "batch_size", "input_size", "output_size")
LAYERS = (
    ((8, 3, 24, 16), {"final_state_gradients": True}),
    ((20, 4, 16, 32), {"reverse": True, "variable_time_steps": (20, 7, 0, 13)}),
    ((100, 2, 16, 24), {}),
    ((6, 3, 12, 12), {"num_layers": 2, "packed": True, "variable_time_steps": (6, 2, 5)}),
    ((12, 2, 9, 17), {"bidirectional": True}),
)
FAULTY_LAYERS = LAYERS[:2]
DATA = (("scaled", ()), ("scaled", ("positive",)), ("scaled", ("last-dy",)), ("extreme", ()),
        ("cancelling", ()))  # fmt: skip
REAL_RUNS = (64, DATA[0]), (256, DATA[0]), (128, DATA[1]), (32, DATA[3])  # steps, and data

# Each fault replaces one piece of its kernel's source.
FAULTS = {
    "min_gru": {
        "h0 ignored": ("z * n, h0)", "z * n, 0 * h0)"),
        "scan stops a round early": ("reach < len(kept)", "2 * reach < len(kept)"),
        "scan reads the new products": ("* added[:-reach]", "* (kept * added)[:-reach]"),
        "gate inverted": ("scan(1 - z, z * n", "scan(z, (1 - z) * n"),
        "backward gate not shifted": ("[1 - z[1:], np", "[1 - z[:-1], np"),
        "new h for the old": ("(n - before)", "(n - h)"),
        "dx lacks the gate's path": ('da @ p["w_z"].T + ', ""),
        "db lacks a step": ("da.sum(", "da[1:].sum("),
    },
    "layer_norm_lstm": {
        "unbiased variance": ("a.var(axis=-1,", "a.var(ddof=1, axis=-1,"),
        "mean not removed": ("(a - a.mean(axis=-1, keepdims=True))", "a"),
        "bias before the gain": ('nz * p["gain_z"] + p["b"]', '(nz + p["b"]) * p["gain_z"]'),
        "gates swapped": ("zi, zf, zg, zo =", "zf, zi, zg, zo ="),
        "no gradient through the variance": (" - n * along", ""),
        "no gradient through the mean": ("dn - dn.mean(axis=-1, keepdims=True)", "dn"),
        "gain missing on the way back": ('back_c(du * p["gain_c"])', "back_c(du)"),
        "sums overwritten": ("sums[name] + term", "term"),
    },
    "mamba": {
        "skip term dropped": (', c) + p["d"] * x', ", c)"),
        "output from the old state": ('tri", s[1:], c)', 'tri", s[:-1], c)'),
        "input not scaled by dt": ('trim", dt * x, b)', 'trim", x, b)'),
        "relu for softplus": ("np.logaddexp(0, u)", "np.maximum(0, u)"),
        "no slope of softplus": (" * logistic(u)", ""),
        "gradient does not decay": ("carry = ds[t] * decay[t]", "carry = ds[t]"),
        "new state for the old": ("decay * s[:-1]", "decay * s[1:]"),
        "da lacks dt": ("exponent * dt[..., None]", "exponent"),
    },
}  # fmt: skip


class Record(NamedTuple):
    cell: str
    data_type: str
    fault: str
    verdict: str
    command: str


def cell_name(example):
    place = modern_cells.__name__ if example in modern_cells.REAL else f"{FOLDER / example}.py"
    return f"{place}:{example}"


@cache
def kernel_of(example, fault=""):
    path = Path(cell_named(cell_name(example)).file)  # its neighbours can now be imported
    source, names = path.read_text(), {}
    if fault:
        old, new = FAULTS[example][fault]
        assert source.count(old) == 1, f"{path} has changed; mend the fault {fault!r}"
        source = source.replace(old, new)
    exec(compile(source, path, "exec"), names)
    return names["kernel"]


def layer_of(example, sizes, **settings):
    name = cell_name(example)
    own = {f: n for f, n in zip(SIZES, sizes, strict=True) if f in layer_options(name)}
    return Layer(name, **own, **{"phase": "all", **settings})


def score(task):
    example, data_type, seed = task
    runs = [("", layer, data) for layer, data in product(LAYERS, DATA)]
    runs += product(FAULTS[example], FAULTY_LAYERS, DATA[:1])
    records = []
    for fault, (sizes, settings), (data, variant) in runs:
        layer = layer_of(example, sizes, **settings, data_type=data_type)
        case = Case(layer, data_set=(data,), data_variant=variant, seed=seed)
        found = check_kernel(case, kernel_of(example, fault), diagnose=False).findings
        records.append(Record(example, data_type, fault, found.verdict, found.command))
    return records


def score_real(task):
    name, data_type, seed = task
    runs = [("", steps, data) for steps, data in REAL_RUNS]
    runs += [(fault, *REAL_RUNS[0]) for fault in modern_cells.FAULTS]
    settings = {"data_type": data_type, "state_type": modern_cells.REAL[name].state_type}
    records = []
    for fault, steps, (data, variant) in runs:
        sizes = steps, 2, 16, 16
        layer = layer_of(name, sizes, **settings, final_state_gradients=True)
        case = Case(layer, data_set=(data,), data_variant=variant, seed=seed)
        found = check_kernel(case, modern_cells.kernel_of(name, fault), diagnose=False).findings
        records.append(Record(name, data_type, fault, found.verdict, found.command))
    return records


def report(records):
    """Print the table, and return whether every target is met."""
    print(
        "| Cell | Type | Correct: pass | Inconclusive | Fail | Faults caught |\n" + "|---" * 6 + "|"
    )
    for key in dict.fromkeys(record[:2] for record in records):
        own = [record for record in records if record[:2] == key]
        correct = Counter(record.verdict for record in own if not record.fault)
        faulty = [record.verdict for record in own if record.fault]
        counts = [correct[verdict] for verdict in ("pass", "inconclusive", "fail")]
        caught = f"{faulty.count('fail')} of {len(faulty)}"
        print(f"| {' | '.join(map(str, (*key, *counts, caught)))} |")
    alarms = [r.command for r in records if r.verdict == "fail" and not r.fault]
    missed = [r for r in records if r.fault and r.verdict != "fail"]
    print("\nFalse alarms on users' cells:", *alarms or ["none"], sep="\n  ")
    print(
        "Not caught:",
        *[f"{r.fault}, {r.verdict}: {r.command}" for r in missed] or ["none"],
        sep="\n  ",
    )
    return not alarms and all(record.data_type == "bfloat16" for record in missed)


def measure(pool, seed=4):
    real = modern_cells.installed()
    for name in modern_cells.REAL.keys() - real:
        print(f"{name} is left out: it needs torch and {modern_cells.REAL[name].package}")
    scored = chain(
        pool.imap(score, product(FAULTS, DATA_TYPES, [seed])),
        pool.imap(score_real, product(real, DATA_TYPES, [seed])),
    )
    return report([record for records in scored for record in records])


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
