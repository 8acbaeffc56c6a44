"""How often a mistake with a layer option is caught and named. Part of `make score`.

`python -m benchmarks.options [SEED]` runs it alone. docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import Counter
from multiprocessing import get_context

from benchmarks.option_mistakes import OPTION_MISTAKES, SIZES
from rnn_harness import Layer, verify
from rnn_harness.spec.layer import DATA_TYPES

OUTCOMES = ("named", "unnamed", "wrongly named", "missed")


def score(task):
    number, data_type, seed = task
    kernel, settings, words = OPTION_MISTAKES[number]
    report = verify(kernel(), Layer(**SIZES | settings | {"data_type": data_type}), seed=seed)
    named = [line for line in report.diagnosis if line.startswith("matches if")]
    if report.verdict != "fail":
        return "missed"
    if any(words in line for line in named):
        return "named"
    return "wrongly named" if named else "unnamed"


def measure(pool, seed=6):
    """Print the table, and return whether every mistake is caught in half and float."""
    print(f"| Mistakes with options | {' | '.join(OUTCOMES)} |\n{'|---' * 5}|")
    misses, met = [], True
    for data_type in DATA_TYPES:
        outcomes = pool.map(score, [(n, data_type, seed) for n in range(len(OPTION_MISTAKES))])
        counts = Counter(outcomes)
        print(f"| {data_type} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |")
        pairs = zip(OPTION_MISTAKES, outcomes, strict=True)
        misses += [f"{m.kernel.__name__} in {data_type}: {o}" for m, o in pairs if o != "named"]
        met &= data_type == "bfloat16" or not counts["missed"]
    print("\nNot rightly named:", *misses or ["none"], sep="\n  ")
    return met


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
