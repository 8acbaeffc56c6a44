"""Sorts failures by their cause, and shrinks one of each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...checking.chart_data import Figures, figures_of
from ...spec.case import Case
from ...spec.findings import Finding, Findings
from ..running.runner import KernelRunner
from .investigate import Failed, Inquiry, suspects
from .shrink import changed, sizes_of

MOST_CAUSES_SHRUNK = 25


class Cause(NamedTuple):
    positions: list[int]  # of the cases that it explains; the first is the one that was shrunk
    first: Findings  # of that case, now with its diagnosis
    smallest: Findings
    figures: Figures
    needs: list[Finding]  # of the smallest case
    shrunk: bool
    signature: object


def plainest_first(failures: Sequence[Failed]) -> list[Failed]:
    def order(failed: Failed) -> tuple[int, int, int]:
        layer = failed.case.layer
        work = math.prod(getattr(layer, size) for size in sizes_of(layer))
        return len(suspects(failed.case)), int(math.log(work, 100)), failed.position

    return sorted(failures, key=order)


def find_causes(runner: KernelRunner, task: tuple[Sequence[Failed], bool]) -> Iterator[Cause]:
    """A near miss comes last, since it may be a faint form of a mistake that is named elsewhere."""
    named, near_misses = [], []
    for cause in _grouped(runner, *task):
        if cause.smallest.near_miss:
            near_misses.append(cause)
        else:
            named += [cause] if cause.smallest.mistakes else []
            yield _without_near_miss(cause)
    for cause in near_misses:
        case = cause.smallest.case
        rivals = [other for other in named if other.smallest.case.user == case.user]
        if same := next((other for other in rivals if _mends(runner, other, case)), None):
            cause = cause._replace(signature=same.signature)
        yield _without_near_miss(cause) if rivals else cause


def _without_near_miss(cause: Cause) -> Cause:
    first, smallest = (replace(found, near_miss=None) for found in (cause.first, cause.smallest))
    return cause._replace(first=first, smallest=smallest)


def _mends(runner: KernelRunner, cause: Cause, case: Case) -> bool:
    """Whether the cause's mistake is something to declare, and the case then no longer fails."""
    declarations = cause.smallest.mistakes[0].details.get("declarations")
    declared = changed(case, **declarations) if declarations else None
    return declared is not None and runner.run(declared).findings.verdict != "fail"


def _grouped(runner: KernelRunner, failures: Sequence[Failed], may_shrink: bool) -> Iterator[Cause]:
    """Shrinking shows what a failure needs. Others that have all of that share its cause."""
    remaining, count = plainest_first(failures), 0
    while remaining:
        leader, *others = remaining
        count += 1
        others = [other for other in others if other.case.user == leader.case.user]
        inquiry, shrunk = inquire(runner, leader, may_shrink and count <= MOST_CAUSES_SHRUNK)
        if shrunk:
            members = [other for other in others if inquiry.explains(other)]
        else:
            members = [other for other in others if other.symptom == leader.symptom]
        positions = [leader.position, *sorted(member.position for member in members)]
        first, smallest = inquiry.first, inquiry.smallest
        needs = inquiry.needs() if shrunk and not smallest.mistakes else []
        yield Cause(
            positions,
            first.findings,
            smallest,
            figures_of(first),
            needs,
            shrunk,
            inquiry.signature(),
        )
        taken = set(positions)
        remaining = [failed for failed in remaining if failed.position not in taken]


def inquire(runner: KernelRunner, leader: Failed, shrinking: bool) -> tuple[Inquiry, bool]:
    """Where a fresh process costs an import, it first tries to do with one."""
    for strict in sorted({runner.refreshes_cheaply(leader.case) or not shrinking, True}):
        inquiry = Inquiry(runner, leader, strict)
        if shrinking and inquiry.shrunk():
            return inquiry, True
    found = inquiry.smallest = inquiry.first.findings
    if shrinking or found.verdict != "fail":  # shrinking would mislead, so say what was seen first
        found.first_failure = leader.first_failure
        found.warnings += [*filter(None, [leader.reason]), Finding("comes-and-goes")]
    return inquiry, False
