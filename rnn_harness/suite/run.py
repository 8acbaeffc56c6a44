"""Runs a suite: every case, and then an inquiry into the failures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from ..spec.case import Case
from ..verdict.figures import Figures, figures_of
from .causes import Failed, find_causes, symptom_of
from .pool import Pool
from .results import Results
from .selection import matches
from .trial import Bench, run_batch

# Cases share a kernel's process in fixed batches, so results never depend on the number of jobs.
_FEWEST_BATCHES, _LARGEST_BATCH = 32, 48


def run_suite(
    cases: Sequence[Case],
    results: Results,
    expected_failures: Sequence[str],
    jobs: int,
    on_case: Callable[[Case, str], None],
    illustrate: bool = False,
) -> tuple[str, Figures] | None:
    """Fills in `results`. With `illustrate`, returns the pass that came closest to its budget."""
    size = min(_LARGEST_BATCH, -(-len(cases) // _FEWEST_BATCHES) or 1)
    batches = (list(enumerate(cases[i : i + size], i)) for i in range(0, len(cases), size))
    failures, closest = [], (-1.0, 0)
    with closing(Pool(jobs)) as pool:
        for position, found in pool.stream(run_batch, batches):
            case = found.case
            expected = any(matches(case.name, pattern) for pattern in expected_failures)
            status = results.add(position, found, expected)
            if status == "fail":
                failures.append(
                    Failed(position, case, symptom_of(found), found.first_failure, found.reason)
                )
            elif status == "pass":
                closest = max(closest, (max(t.worst or 0 for t in found.tensors), position))
            on_case(case, status)
        for cause in pool.stream(find_causes, [failures] if failures else []):
            results.add_cause(cause)
        if illustrate and closest[0] >= 0:
            (figures,) = pool.stream(_illustrate, [cases[closest[1]]])
            return cases[closest[1]].name, figures
    return None


def _illustrate(bench: Bench, case: Case) -> Iterator[Figures]:
    yield figures_of(bench.run(case, fresh=True))
