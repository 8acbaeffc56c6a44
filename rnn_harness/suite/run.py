"""Runs a suite: every case, then further ones for what was skipped, then the failures' causes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from ..checking.chart_data import Figures, figures_of
from ..kernels.simulated import shows_its_fault
from ..spec.case import Case
from ..spec.function_case import AnyCase
from .cases.selection import is_listed
from .failures.causes import find_causes, find_excuses
from .failures.investigate import Failed
from .results import Results, status_of, worst_of
from .running.pool import Pool
from .running.refusals import find_refusals
from .running.runner import KernelRunner, run_batch
from .running.uncovered import Uncovered

# Cases share a kernel's process in fixed batches, so results never depend on the number of jobs.
_FEWEST_BATCHES, _LARGEST_BATCH = 32, 48
_MOST_ROUNDS = 8


class Suite(NamedTuple):
    cases: Sequence[AnyCase]
    uncovered: Sequence[Uncovered] = ()  # one for each space of generated cases
    expected_failures: Sequence[str] = ()
    shrink: bool = True
    illustrate: bool = False  # find the pass that came closest to its budget
    listed_elsewhere: Sequence[AnyCase] = ()  # other shards' expected failures; positions below 0
    requested: frozenset[str] | None = None  # fields of options; None for a suite file alone
    left_out: Sequence[str] = ()  # in words, what no case has


def run_suite(suite: Suite, results: Results, pool: Pool, on_case: Callable[[], None]) -> None:
    """Fills in `results`, which stay whole if this is cut short, and closes the pool."""
    results.coverage.requested, results.coverage.known_gaps = suite.requested, suite.left_out
    failures: list[Failed] = []
    closest: tuple[float, int, AnyCase] | None = None
    with closing(pool):
        cases, start = suite.cases, 0
        for round in range(1, _MOST_ROUNDS + 1):
            fresh = []
            for position, found in pool.stream(run_batch, _batches(cases, start)):
                case, status = found.case, status_of(found, suite.expected_failures)
                results.add(position, found, status)
                results.coverage.record(case, _for_coverage(results, position))
                if found.verdict == "fail":
                    fresh.append(Failed.of(position, found))
                elif status == "pass":
                    own = worst_of(found) or 0, position, case
                    closest = max(closest or own, own)
                on_case()
            excuses = _excuses(pool, suite, results, failures, fresh)
            results.statuses |= dict.fromkeys(excuses, "expected failure")
            failures += fresh
            for position, case in enumerate(cases, start):
                for each in suite.uncovered:
                    each.record(case, _for_coverage(results, position), excuses.get(position))
            results.coverage.combinations = sum(each.total for each in suite.uncovered)
            results.coverage.covered = sum(each.covered for each in suite.uncovered)
            start, errors = results.planned, set(results.errors.values())
            cases = _further_cases(pool, suite.uncovered, errors) if round < _MOST_ROUNDS else []
            results.planned += len(cases)
            if not cases:
                break
        results.allow_errors()
        failures = [failed for failed in failures if results.statuses[failed.position] == "fail"]
        for cause in pool.stream(find_causes, [(failures, suite.shrink)] if failures else []):
            results.add_cause(cause)
        if suite.illustrate and closest:
            (figures,) = pool.stream(_illustrate, [closest[2]])
            results.closest = closest[2].name, figures


def _for_coverage(results: Results, position: int) -> str:
    """Returns the case's status. One without a result covers as little as a skipped one."""
    return "skipped" if position in results.errors else results.statuses[position]


def _excuses(
    pool: Pool, suite: Suite, results: Results, earlier: list[Failed], fresh: list[Failed]
) -> dict[int, AnyCase]:
    """Maps the position of each generated case that fails as a listed one does to a shrunk case."""
    if not (suite.expected_failures and any(failed.case.generated for failed in fresh)):
        return {}
    failures = [f for f in earlier if is_listed(suite.expected_failures, f.case)]
    failures += [f for f in fresh if f.case.generated or results.statuses[f.position] != "fail"]
    elsewhere = _batches(suite.listed_elsewhere, -len(suite.listed_elsewhere))
    for position, found in pool.stream(run_batch, elsewhere):
        failures += [Failed.of(position, found)] if found.verdict == "fail" else []
    excuses = pool.stream(find_excuses, [(failures, suite.expected_failures)])
    return {position: smallest for position, smallest in excuses if position >= 0}


def _batches(cases: Sequence[AnyCase], start: int) -> Iterator[list[tuple[int, AnyCase]]]:
    size = min(_LARGEST_BATCH, -(-len(cases) // _FEWEST_BATCHES) or 1)
    for at in range(0, len(cases), size):
        yield list(enumerate(cases[at : at + size], start + at))


def _further_cases(pool: Pool, uncovered: Sequence[Uncovered], errors: set[str]) -> list[Case]:
    """Returns an empty list only once the kernel has been asked about every refusal."""
    by_space = {each.space.key: each for each in uncovered}
    while True:
        questions = [question for each in uncovered if (question := each.question(errors))]
        for answer in pool.stream(find_refusals, questions):
            by_space[answer.space].learn(answer)
        cases = [case for each in uncovered for case in each.further_cases()]
        cases = list(filter(shows_its_fault, cases))
        if cases or not any(each.refused for each in uncovered):
            return cases


def _illustrate(runner: KernelRunner, case: AnyCase) -> Iterator[Figures]:
    yield figures_of(runner.run(case, fresh=runner.refreshes_cheaply(case)))
