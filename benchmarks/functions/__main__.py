"""Runs the Reach section of `make score`, or a part of it: `python -m benchmarks.functions`."""

import argparse
import sys

from benchmarks.functions.score import (
    FAULTS,
    KINDS,
    PAIRS,
    TYPES,
    pair_runs,
    report,
    scored,
    suite_runs,
)


def chosen_runs(given):
    groups = {
        "pairs": PAIRS,
        "hosts": FAULTS,
        "faults": [f for own in FAULTS.values() for f in own],
    }
    names = [name for word in given.names or groups for name in groups.get(word, [word])]
    if unknown := set(names).difference(*groups.values()):
        known = [*groups, *(name for group in groups.values() for name in group)]
        sys.exit(f"nothing is named {unknown.pop()}; choose from {', '.join(known)}")
    pairs = pair_runs(given.seed, [name for name in names if name in PAIRS])
    pairs = (run._replace(steps=given.steps or run.steps) for run in pairs)
    runs = [run for run in pairs if run.data in (given.data or KINDS)]
    runs += [run for run in suite_runs(given.seed) if run.name in names]
    return [run for run in dict.fromkeys(runs) if run.data_type in (given.data_type or TYPES)]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.functions")
    parser.add_argument(
        "names", nargs="*", help="a pair, a host or a fault; or pairs, hosts, faults"
    )
    parser.add_argument("--data-type", action="append", choices=TYPES)
    parser.add_argument("--data", action="append", choices=KINDS, help="of the pairs")
    parser.add_argument("--steps", type=int, help="of the pairs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--verbose", action="store_true", help="print each run as it ends")
    given, records = parser.parse_args(), []
    if not (runs := chosen_runs(given)):
        sys.exit("no run matches")
    for record in scored(runs, given.jobs):
        records.append(record)
        if given.verbose:
            print(record, flush=True)
    return 0 if report(records) else 1


if __name__ == "__main__":
    sys.exit(main())
