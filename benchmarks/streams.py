"""Whether a stream's scenarios pass correct libraries, and name faults. Part of `make score`.

`python -m benchmarks.streams [SEED]` runs it alone. docs/measurements.md explains the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
from collections import Counter
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from benchmarks.stream_kernels import CORRECT, FAULTY, SharesItsWeights
from rnn_harness import stream_kernel, suite_cases, verify
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.spec.layer import DATA_TYPES

MIN_GRU = Path(__file__).parents[1] / "examples/cells/min_gru.py"
CELLS = {
    "rnn": "rnn",
    "lstm": "lstm",
    "gru-reset-after": "gru",
    "linear-attention": "linear-attention",
    "min_gru": f"{MIN_GRU}:min_gru",
}
# In the order in which they are tried: the long ones cost most.
SCENARIOS = "plain", "single", "uneven", "empty-b", "long-t", "inter", "after-a", "long-b", "hundr"
OUTCOMES = ("named", "unnamed", "wrongly named", "missed")
OF_A_STREAM = "between calls", "wrong frame", "between streams", "earlier stream"


@cache
def cases_of(kind, data_type, seed):
    names = [f"{kind}/{data_type}/fwd/{start}" for start in SCENARIOS]
    cases = suite_cases(cell=CELLS[kind], name=names, options="stream", seed=seed)
    return [case for name in names for case in cases if str(case).startswith(name)]


def reports(library, kind, data_type, seed):
    """Each case gets a library of its own, as a suite confirms a failure in a fresh process."""
    kernel = find_kernel(f"{MIN_GRU}:kernel") if kind == "min_gru" else None
    for case in cases_of(kind, data_type, seed):
        yield case, verify(stream_kernel(library(kernel)), case)


def score_correct(task):
    return [
        (str(case), report.verdict) for case, report in reports(*task) if not report.unsupported
    ]


def score_faulty(task):
    failed = next((report for _, report in reports(*task) if report.verdict == "fail"), None)
    if not failed:
        return "missed"
    named = [line for line in failed.diagnosis if any(words in line for words in OF_A_STREAM)]
    words = FAULTY[task[0]]
    if not named:
        return "unnamed"
    return "named" if words and all(words in line for line in named) else "wrongly named"


def tasks_for(libraries, seed):
    """The types take turns; the next seed gives each library the next."""
    return [
        (library, kind, DATA_TYPES[(at + own + seed) % len(DATA_TYPES)], seed)
        for at, kind in enumerate(CELLS)
        for own, library in enumerate(libraries)
        if (library, kind) != (SharesItsWeights, "linear-attention")  # which has none
    ]


def measure(pool, seed=8):
    """Print the table, and return whether there is no false alarm, miss or wrong name."""
    correct = [run for runs in pool.map(score_correct, tasks_for(CORRECT, seed)) for run in runs]
    print("Correct streams:", dict(Counter(verdict for _, verdict in correct)))
    print(*(f"  {name}: {verdict}" for name, verdict in correct if verdict != "pass"), sep="\n")
    tasks = tasks_for(FAULTY, seed)
    outcomes = pool.map(score_faulty, tasks)
    print(f"| Faulty streams | {' | '.join(OUTCOMES)} |\n{'|---' * 5}|")
    misses = []
    for title, nameable in (("With a diagnosis", True), ("Without one", False)):
        pairs = zip(tasks, outcomes, strict=True)
        own = [(task, outcome) for task, outcome in pairs if bool(FAULTY[task[0]]) == nameable]
        counts = Counter(outcome for _, outcome in own)
        print(f"| {title} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |")
        misses += [
            f"{library.__name__}, {kind} in {data_type}: {outcome}"
            for (library, kind, data_type, _), outcome in own
            if outcome != ("named" if nameable else "unnamed")
        ]
    print("\nNot as expected:", *misses or ["none"], sep="\n  ")
    alarms = any(verdict == "fail" for _, verdict in correct)
    return not alarms and {"missed", "wrongly named"}.isdisjoint(outcomes)


if __name__ == "__main__":
    with get_context("spawn").Pool() as pool:
        sys.exit(0 if measure(pool, *map(int, sys.argv[1:])) else 1)
