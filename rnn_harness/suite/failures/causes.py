"""Sorts failures by their cause, and finds those that share the cause of an expected failure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...checking.chart_data import Figures, figures_of
from ...spec.findings import Finding, Findings
from ...spec.function_case import AnyCase
from ..case_kinds import kind_of
from ..cases.selection import is_listed, matches
from ..running.runner import KernelRunner
from .investigate import Failed, investigate

_MOST_CAUSES_SHRUNK = 25  # any others are grouped by symptom alone


class Cause(NamedTuple):
    positions: list[int]  # of the cases that it explains; the first is the one that was shrunk
    first: Findings  # of that case, now with its diagnosis
    smallest: Findings
    figures: Figures
    needs: list[Finding]  # of the smallest case
    shrunk: bool
    signature: object  # causes with the same one are merged


def _plainest_first(failures: Sequence[Failed]) -> list[Failed]:
    def order(failed: Failed) -> tuple[int, int, int]:
        kind = kind_of(failed.case)
        work = math.prod(kind.sizes_of(failed.case).values())
        return len(kind.suspects(failed.case)), int(math.log(work, 100)), failed.position

    return sorted(failures, key=order)


def find_causes(runner: KernelRunner, task: tuple[Sequence[Failed], bool]) -> Iterator[Cause]:
    """Yields the causes. A near miss may be a faint form of a mistake that another cause names:
    it is then not offered, and the two are one cause if declaring that mistake mends it."""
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


def _mends(runner: KernelRunner, cause: Cause, case: AnyCase) -> bool:
    """Whether the cause's mistake is something to declare, and the case then no longer fails."""
    declarations = cause.smallest.mistakes[0].details.get("declarations")
    declared = kind_of(case).changed(case, **declarations) if declarations else None
    return declared is not None and runner.run(declared).findings.verdict != "fail"


def _grouped(runner: KernelRunner, failures: Sequence[Failed], may_shrink: bool) -> Iterator[Cause]:
    """Shrinking shows what a failure needs. Others that have all of that share its cause."""
    remaining, count = _plainest_first(failures), 0
    while remaining:
        leader, *others = remaining
        count += 1
        others = [other for other in others if other.case.user == leader.case.user]
        investigation = investigate(runner, leader, may_shrink and count <= _MOST_CAUSES_SHRUNK)
        first, smallest, shrunk = investigation.first, investigation.smallest, investigation.shrunk
        if shrunk:
            members = [other for other in others if investigation.explains(other)]
        else:
            members = [other for other in others if other.symptom == leader.symptom]
        positions = [leader.position, *sorted(member.position for member in members)]
        needs = investigation.needs() if shrunk and not smallest.mistakes else []
        figures, signature = figures_of(first), investigation.signature()
        yield Cause(positions, first.findings, smallest, figures, needs, shrunk, signature)
        taken = set(positions)
        remaining = [failed for failed in remaining if failed.position not in taken]


def find_excuses(
    runner: KernelRunner, task: tuple[Sequence[Failed], Sequence[str]]
) -> Iterator[tuple[int, AnyCase]]:
    """Yields the position of each generated case that fails as a listed one does, with the
    shrunk case. A mixture that a glob happens to match may have a new cause, and excuses no other.
    """
    failures, patterns = task
    listed = {f.position for f in failures if is_listed(patterns, f.case)}
    matched = {f.position for f in failures if any(matches(f.case.name, p) for p in patterns)}
    remaining = sorted(_plainest_first(failures), key=lambda f: f.position not in listed)
    for _ in range(_MOST_CAUSES_SHRUNK):
        leader = next((f for f in remaining if f.position in matched), None)
        if not (leader and any(f.case.generated for f in remaining)):
            return
        investigation = investigate(runner, leader, shrinking=True)
        others, remaining = remaining, []
        for other in others:
            eligible = other.position in matched or leader.position in listed
            if other is not leader and not (eligible and investigation.explains(other)):
                remaining.append(other)
            elif other.case.generated:
                yield other.position, investigation.smallest.case
