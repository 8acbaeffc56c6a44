"""Scores the verdict on models that spell their cells out: `python -m benchmarks.graphs [SEED]`.

The 16-bit runtimes are emulated, by rounding the operands and results of ONNX Runtime's operators.
"""

import sys
import tempfile
from collections import Counter
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import onnx

from benchmarks import graph_runtimes as runtimes
from benchmarks.graph_models import MODELS
from rnn_harness import Layer
from rnn_harness.kernels.process.worker import Worker
from rnn_harness.models.graph.judging import judge_graph
from rnn_harness.models.graph.recurrence import find_recurrence
from rnn_harness.models.onnx.source import open_source
from rnn_harness.models.subject import DrawingFlags, Setup
from rnn_harness.spec.case import Case
from rnn_harness.suite.results import worst_of

# Each runtime, with the type that is declared.
CORRECT = [("runtime", "float")]
CORRECT += [(name + part, name) for name in ("half", "bfloat16") for part in ("", "_products")]
UNDECLARED = [(name, "float") for name, data_type in CORRECT[1:]] + [("bfloat16", "half")]
# And the kinds of operator that may be named, if one is at fault.
FAULTY = {
    ("hard_sigmoid", "float"): ("Sigmoid",),
    ("product_slightly_off", "float"): runtimes.PRODUCTS,
    ("forgets", "float"): (),
    ("one_element", "float"): (),
    ("half_hard_sigmoid", "half"): ("Sigmoid",),
    ("half_product_off", "half"): runtimes.PRODUCTS,
    ("bfloat16_hard_sigmoid", "bfloat16"): ("Sigmoid",),
    ("bfloat16_forgets", "bfloat16"): (),
}


class InProcess(Worker):
    def perform(self, task):
        if isinstance(reply := task(getattr(runtimes, self.spec)), Exception):
            raise reply
        return reply


def score(task):
    """The verdict, the worst share of the budget, the operator and the type that are named."""
    make, (name, data_type), seed = task
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(make(), path := Path(folder, "model.onnx"))
        source = open_source(str(path))
    setup = Setup(Case(Layer()), {"data_type": data_type}, InProcess(name, 60), str)
    recurrence, drawing = find_recurrence(source.graph), DrawingFlags(16, seed=seed)
    found = judge_graph("graph", source, recurrence, setup, None, drawing, bool)[1].findings
    operator = found.pattern and found.pattern.details.get("operator")
    return found.verdict, worst_of(found), operator, "".join(m.subject for m in found.mistakes)


def measure(pool, seed=9):
    """Prints the table, and returns whether there is no false alarm, miss or wrong advice."""

    def scores(kernels):
        tasks = list(product(MODELS, kernels, [seed]))
        return [
            (make.__name__, kernel, *own)
            for (make, kernel, _), own in zip(tasks, pool.map(score, tasks), strict=True)
        ]

    correct, undeclared, faulty = map(scores, (CORRECT, UNDECLARED, FAULTY))
    print("Correct graphs:", dict(Counter(run[2] for run in correct)), end="; ")
    print(f"the worst uses {max(run[3] for run in correct):.0%} of its budget")
    advised = [run for run in undeclared if run[2] == "fail" and run[1][0].split("_")[0] == run[5]]
    print(f"Undeclared 16 bits: {len(advised)} of {len(undeclared)} fail with the right type")
    caught = [run for run in faulty if run[2] == "fail"]
    nameable = [run for run in faulty if FAULTY[run[1]]]
    named = [run for run in nameable if run[4] in FAULTY[run[1]]]
    print(f"Faulty graphs: {len(caught)} of {len(faulty)} fail", end="; ")
    print(f"the operator is named in {len(named)} of {len(nameable)}")
    wrong = [run for run in correct if run[2] != "pass"]
    wrong += [run for run in undeclared if run not in advised]
    wrong += [run for run in faulty if run not in caught or run[5] or run in {*nameable} - {*named}]
    print("Not as expected:", *wrong or ["none"], sep="\n  ")
    return not wrong


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
