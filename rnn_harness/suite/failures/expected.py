"""Finds the generated cases that fail for the same cause as an expected failure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...spec.case import Case
from ..cases.selection import lists, matches
from ..running.runner import KernelRunner
from .causes import MOST_CAUSES_SHRUNK, inquire, plainest_first
from .investigate import Failed


class Excuse(NamedTuple):
    failed: Failed  # a generated case
    smallest: Case  # with its cause


def find_excuses(
    runner: KernelRunner, task: tuple[Sequence[Failed], Sequence[str]]
) -> Iterator[Excuse]:
    """A mixture that a glob happens to match may fail for a new reason, so it excuses no other."""
    failures, patterns = task
    listed = {f.position for f in failures if lists(patterns, f.case)}
    matched = {f.position for f in failures if any(matches(f.case.name, p) for p in patterns)}
    remaining = sorted(plainest_first(failures), key=lambda f: f.position not in listed)
    for _ in range(MOST_CAUSES_SHRUNK):
        leader = next((f for f in remaining if f.position in matched), None)
        if not (leader and any(f.case.generated for f in remaining)):
            return
        inquiry, shrunk = inquire(runner, leader, shrinking=True)
        others = remaining
        remaining = []
        for other in others:
            eligible = other.position in matched or leader.position in listed
            if other is not leader and not (shrunk and eligible and inquiry.explains(other)):
                remaining.append(other)
            elif other.case.generated:
                yield Excuse(other, inquiry.smallest.case)
