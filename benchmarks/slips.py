"""How often a slip in an independent kernel is named. Part of `make score`.

`python -m benchmarks.slips [SEED]` runs it alone. docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from multiprocessing import get_context

from benchmarks.planted import GROUPS
from rnn_harness.checking.check import check_kernel
from rnn_harness.reports.sentences import word
from rnn_harness.spec.case import Case

TYPES = ("half", "float")  # in turn; the next seed gives each mistake the other
OUTCOMES = ("right", "unnamed", "wrong")
LEAST_RIGHT, MOST_WRONG = 0.8, 0.01


def score(task):
    planted, data_type, seed = task
    named = check_kernel(Case(planted.layer(data_type), seed=seed), planted).findings.mistakes
    lines = [word(mistake) for mistake in named]
    right = planted.words and any(planted.words in line for line in lines)
    return "right" if right else "wrong" if lines else "unnamed", lines


def measure(pool, seed=4):
    """Print the table, and return whether every target is met."""
    print(f"| Slips | {' | '.join(OUTCOMES)} |\n{'|---' * 4}|")
    outcomes, misses = [], []
    for group, mistakes in GROUPS.items():
        tasks = [(each, TYPES[(at + seed) % 2], seed) for at, each in enumerate(mistakes)]
        scores = pool.map(score, tasks)
        for (each, data_type, _), (outcome, lines) in zip(tasks, scores, strict=True):
            outcomes.append(outcome)
            if outcome != "right":
                said = lines or outcome
                misses.append(f"{each.cell} in {data_type}, with {each.wrong!r}: {said}")
        counts = (str(outcomes[-len(tasks) :].count(outcome)) for outcome in OUTCOMES)
        print(f"| {group} | {' | '.join(counts)} |")
    print("\nNot rightly named:", *misses or ["none"], sep="\n  ")
    right, _, wrong = (outcomes.count(outcome) / len(outcomes) for outcome in OUTCOMES)
    return right >= LEAST_RIGHT and wrong < MOST_WRONG


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
