"""Runs a suite: every case, further ones for what was skipped, and an inquiry into the failures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from ..spec.case import Case
from ..verdict.figures import Figures, figures_of
from .causes import find_causes
from .inquiry import Failed, symptom_of
from .ledger import Ledger
from .pool import Pool
from .refusals import find_refusals
from .results import Results, status_of
from .trial import Bench, run_batch

# Cases share a kernel's process in fixed batches, so results never depend on the number of jobs.
_FEWEST_BATCHES, _LARGEST_BATCH = 32, 48
_MOST_ROUNDS = 8


class Suite(NamedTuple):
    cases: Sequence[Case]
    ledgers: Sequence[Ledger] = ()
    expected_failures: Sequence[str] = ()
    shrink: bool = True
    illustrate: bool = False  # find the pass that came closest to its budget


def run_suite(suite: Suite, results: Results, jobs: int, on_case: Callable[[], None]) -> None:
    """Fills in `results`, which stay whole if this is cut short."""
    ledgers = {ledger.space.cell.name: ledger for ledger in suite.ledgers}
    failures: list[Failed] = []
    closest: tuple[float, int, Case] | None = None
    with closing(Pool(jobs)) as pool:
        cases, start = suite.cases, 0
        for round in range(1, _MOST_ROUNDS + 1):
            for position, found in pool.stream(run_batch, _batches(cases, start)):
                case, status = found.case, status_of(found, suite.expected_failures)
                results.add(position, found, status)
                results.coverage.record(case, status)
                if case.layer.cell in ledgers:
                    ledgers[case.layer.cell].record(case, status)
                if found.verdict == "fail":
                    seen = symptom_of(found), found.first_failure, found.reason
                    failures.append(Failed(position, case, *seen, expected=status != "fail"))
                elif status == "pass":
                    own = max(tensor.worst or 0 for tensor in found.tensors), position, case
                    closest = max(closest or own, own)
                on_case()
            results.coverage.combinations = sum(ledger.total for ledger in suite.ledgers)
            results.coverage.covered = sum(ledger.covered for ledger in suite.ledgers)
            start, cases = results.planned, _further(pool, ledgers) if round < _MOST_ROUNDS else []
            results.planned += len(cases)
            if not cases:
                break
        if not any(failed.case.generated and not failed.expected for failed in failures):
            failures = [failed for failed in failures if not failed.expected]
        for cause in pool.stream(find_causes, [(failures, suite.shrink)] if failures else []):
            results.add_cause(cause)
        if suite.illustrate and closest:
            (figures,) = pool.stream(_illustrate, [closest[2]])
            results.closest = closest[2].name, figures


def _batches(cases: Sequence[Case], start: int) -> Iterator[list[tuple[int, Case]]]:
    size = min(_LARGEST_BATCH, -(-len(cases) // _FEWEST_BATCHES) or 1)
    for at in range(0, len(cases), size):
        yield list(enumerate(cases[at : at + size], start + at))


def _further(pool: Pool, ledgers: dict[str, Ledger]) -> list[Case]:
    """An empty list only once the kernel has been asked about every refusal."""
    while True:
        questions = [question for ledger in ledgers.values() if (question := ledger.question())]
        for answer in pool.stream(find_refusals, questions):
            ledgers[answer.cell].learn(answer)
        cases = [case for ledger in ledgers.values() for case in ledger.further_cases()]
        if cases or not any(ledger.refused for ledger in ledgers.values()):
            return cases


def _illustrate(bench: Bench, case: Case) -> Iterator[Figures]:
    yield figures_of(bench.run(case, fresh=bench.refreshes_cheaply(case)))
