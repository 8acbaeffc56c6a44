"""How often the verdict decides, for black boxes on long and hard data. Part of `make score`.

`python -m benchmarks.hard_data [SEED]` runs it alone. docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from itertools import product
from multiprocessing import get_context
from typing import NamedTuple

from benchmarks.kernels import Narrow, RoundedAtTheEnd, RoundedOnceAStep
from rnn_harness import Layer
from rnn_harness.data.datasets import data_of
from rnn_harness.data.packing import Run
from rnn_harness.spec.case import Case
from rnn_harness.spec.command import command_line
from rnn_harness.verdict.judge import judge, overall

CELLS = (
    {"cell": "rnn", "activation": "tanh"},
    {"cell": "lstm"},
    {"cell": "gru"},
    {"cell": "gru", "reset_after": True},
)
TYPES = ("half", "bfloat16")
SIZES = ("sequence_size", "batch_size", "input_size", "output_size")
SHAPES = ((60, 4, 16, 32), (150, 3, 24, 16), (300, 2, 16, 24))
DATA = {"plain": (), "long-memory": ("long-memory",), "constant": ("constant",),
        "last-dy": ("last-dy",)}  # fmt: skip
# Each kernel, and the factor by which its faulty twin's dx is off.
KERNELS = {Narrow: 1.2, RoundedOnceAStep: 0.8, RoundedAtTheEnd: 1.2}
MOST_INCONCLUSIVE = 87  # half as many as release 0.1.0 had


class Record(NamedTuple):
    data_type: str
    data: str
    verdict: str
    wrong_dx: str | None  # the verdict on a dx that is 20% off, in half
    where: str


def cases(seed):
    for cell, data_type, shape, variant in product(CELLS, TYPES, SHAPES, DATA.values()):
        layer = Layer(
            **cell, **dict(zip(SIZES, shape, strict=True)), data_type=data_type, phase="all"
        )
        yield Case(layer, data_set=("scaled",), data_variant=variant, seed=seed)


def score(case):
    """One record for each kernel. They return what PyTorch does, and no trace."""
    ((data, inputs),), layer, records = data_of(case), case.layer, []
    for kernel, factor in KERNELS.items():
        outputs = kernel()(layer, inputs)
        tensors = judge(case, Run(data, inputs, outputs)).tensors
        worst = max(tensors, key=lambda tensor: tensor.worst or 0)
        wrong_dx = None
        if layer.data_type == "half":
            faulty = judge(case, Run(data, inputs, outputs | {"dx": factor * outputs["dx"]}))
            wrong_dx = next(tensor.verdict for tensor in faulty.tensors if tensor.name == "dx")
        where = f"{kernel.__name__}, {worst.name} {worst.worst:.0%}: {command_line(case)}"
        variant = next(name for name, each in DATA.items() if each == case.data_variant)
        verdict = overall(layer, tensors)[0]
        records.append(Record(layer.data_type, variant, verdict, wrong_dx, where))
    return records


def report(records):
    """Print the table, and return whether every target is met."""

    def inconclusive(data_type, names):
        verdicts = [r.verdict for r in records if r.data_type == data_type and r.data in names]
        return f"{verdicts.count('inconclusive')} of {len(verdicts)}"

    print(f"| Inconclusive | {' | '.join(DATA)} | All |\n|{'---|' * (len(DATA) + 2)}")
    for data_type in TYPES:
        counts = [inconclusive(data_type, names) for names in (*([name] for name in DATA), DATA)]
        print(f"| {data_type} | {' | '.join(counts)} |")
    wrong = [record.wrong_dx for record in records if record.wrong_dx]
    counts = (f"{wrong.count(verdict)} {verdict}" for verdict in ("fail", "inconclusive", "pass"))
    print(f"\nA dx that is 20% off, in half: {', '.join(counts)}")
    alarms = [record.where for record in records if record.verdict == "fail"]
    print("False alarms on hard data:", *alarms or ["none"], sep="\n  ")
    undecided = sum(record.verdict == "inconclusive" for record in records)
    return not alarms and "pass" not in wrong and undecided <= MOST_INCONCLUSIVE


def measure(pool, seed=4):
    return report([record for records in pool.imap(score, cases(seed)) for record in records])


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
