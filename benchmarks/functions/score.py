"""The tables of the Reach section of `make score`. docs/measurements.md explains the method."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the Triton kernels run in the interpreter

from itertools import product
from multiprocessing import get_context
from operator import methodcaller

from benchmarks.functions.data import KINDS, PLAIN
from benchmarks.functions.faults import FAULTS
from benchmarks.functions.held_out import HELD_OUT
from benchmarks.functions.pairs import DEVELOPMENT, missing, set_up_interpreter
from benchmarks.functions.rivals import RIVALS
from benchmarks.functions.runs import BROKEN, OURS, PAIRS, PairRun, SuiteRun
from benchmarks.score import print_table

TYPES = ("float", "half", "bfloat16")
LEAST_RUNS, MOST_INCONCLUSIVE = 500, 0.05


def pair_runs(seed, names=PAIRS):
    for name in names:
        pair = PAIRS[name]
        if lacking := missing(pair.packages):
            print(f"{name} is left out: it needs {', '.join(lacking)}")
        else:
            yield from (
                PairRun(name, *each, seed) for each in product(pair.types, KINDS, pair.steps)
            )


def suite_runs(seed):
    for host, faults in FAULTS.items():
        yield from (SuiteRun(host, *each, seed) for each in product(("", *faults), TYPES))


def scored(runs, jobs=None):
    with get_context("spawn").Pool(jobs, set_up_interpreter) as pool:
        yield from pool.imap(methodcaller("score"), runs)


def _count(records, verdict):
    return sum(record.verdict == verdict for record in records)


def _rejections(records, rules):
    return [str(sum(rule in record.rejecting for record in records)) for rule in rules]


def _listed(title, records):
    print(f"{title}:", *records or ["none"], sep="\n  ", end="\n\n")


def report_pairs(records):
    """Print the table, and return whether the verdicts meet their targets."""
    broken = [record for record in records if record.verdict == BROKEN]
    records = [record for record in records if record.verdict != BROKEN]
    groups = {}
    for title, names in ("Development pairs", DEVELOPMENT), ("Held-out pairs", HELD_OUT):
        groups |= {name: [r for r in records if r.run.name == name] for name in names}
        groups[title] = [record for record in records if record.run.name in names]
    plain = [record for record in records if record.run.data == PLAIN]
    groups |= {"All": records, "All, on plain data": plain}
    rows = [
        [
            name,
            *map(str, (len(own), _count(own, "fail"), _count(own, "inconclusive"))),
            f"{max(r.worst for r in own):.0%}",
            *_rejections(own, RIVALS),
        ]
        for name, own in groups.items()
        if own
    ]
    print_table(["Reach", "Runs", "False alarms", "Inconclusive", "Worst", *RIVALS], rows)
    alarms = [record for record in records if record.verdict in ("fail", "refused")]
    _listed("False alarms and refusals", alarms)
    _listed("Faults of the other projects, left out of the table", broken)
    _listed("Inconclusive on plain data", [r for r in plain if r.verdict == "inconclusive"])
    return not alarms and _count(plain, "inconclusive") <= MOST_INCONCLUSIVE * len(plain)


def report_suites(records):
    """Print the table, and return whether the verdicts meet their targets."""
    rows = []
    for faulty, data_type in product((True, False), TYPES):
        if own := [
            r for r in records if (bool(r.run.fault), r.run.data_type) == (faulty, data_type)
        ]:
            title = f"{'Planted faults' if faulty else 'Correct hosts'}, {data_type}"
            counts = str(len(own)), str(_count(own, "fail"))
            rows.append([title, *counts, *_rejections(own, (OURS, *RIVALS))])
    print_table(["Rejected", "Of", "By the suite", "By one call", *RIVALS], rows)
    missed = [record for record in records if record.run.fault and record.verdict != "fail"]
    alarms = [record for record in records if not record.run.fault and record.verdict == "fail"]
    _listed("Missed", missed)
    _listed("False alarms on the hosts", alarms)
    return not alarms and all(record.run.data_type == "bfloat16" for record in missed)


def report(records):
    pairs = [record for record in records if isinstance(record.run, PairRun)]
    suites = [record for record in records if isinstance(record.run, SuiteRun)]
    return (not pairs or report_pairs(pairs)) & (not suites or report_suites(suites))


def measure(seed=0):
    """Print the tables, and return whether every target is met."""
    pairs = list(pair_runs(seed))
    met = report(list(scored([*pairs, *suite_runs(seed)])))
    if len(pairs) < LEAST_RUNS:
        print(f"The target asks for {LEAST_RUNS} correct runs; install the packages named above.")
    return met
