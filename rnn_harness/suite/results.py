"""A suite's results. Their findings wait on disk, so memory does not grow with the cases."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..checking.chart_data import Figures
from ..spec.findings import Finding, Findings
from ..spec.function_case import AnyCase
from .case_kinds import kind_of, labels_of
from .cases.selection import is_listed, matches
from .coverage import RAN, Coverage
from .failures.causes import Cause
from .running.runner import is_undecided
from .spool import Spool


class Result(NamedTuple):
    name: str
    status: str
    findings: Findings
    smallest: str | None = None  # the command of its cause's shrunk case


def worst_of(found: Findings) -> float | None:
    return max((each.worst for each in found.tensors if each.worst is not None), default=None)


def status_of(found: Findings, expected_failures: Sequence[str]) -> str:
    case, verdict = found.case, found.verdict
    if found.unsupported:
        return "skipped"
    if case.tentative and (is_undecided(found) or verdict == "does-not-fit"):
        return "undecided"  # a generated one's combinations go to other cases
    if verdict == "fail" and any(matches(case.name, pattern) for pattern in expected_failures):
        return "expected failure"
    listed = is_listed(expected_failures, case)
    return "unexpected pass" if verdict == "pass" and listed else verdict


class Results:
    def __init__(self, planned: int, max_skipped: int | None = None) -> None:
        self.planned, self.max_skipped = planned, max_skipped
        self.causes: list[Cause] = []
        self.coverage = Coverage()
        self.closest: tuple[str, Figures] | None = None  # the pass that came closest to its budget
        self.interrupted = False
        self.errors: dict[int, str] = {}  # what the runtime raised, for each case without a result
        self._contexts: defaultdict[str, set[str]] = defaultdict(set)  # see never_decided
        self.statuses: dict[int, str] = {}  # of the finished cases, by position
        self._stored: dict[int, tuple[str, int | bytes]] = {}  # each name, and its spooled findings
        self._smallest: dict[int, str] = {}
        self._spool = Spool()

    def close(self) -> None:
        self._spool.close()

    def add(self, position: int, found: Findings, status: str) -> None:
        self.statuses[position] = status
        self._stored[position] = found.case.name, self._spool.add(found)
        if isinstance(found.case, AnyCase):  # a model's graph is not
            cell, data_type, phase = labels_of(found.case)
            direction = "forward" if phase == "fwd" else "backward"
            self._contexts[f"{cell} {direction} in {data_type}"].add(status)
        if status == "inconclusive" and found.reason and found.ended_by("no-result"):
            self.errors[position] = found.reason.subject

    def allow_errors(self) -> None:
        """Counts the cases without a result as skipped, if --max-skipped allows them all."""
        if self.max_skipped is not None and not self.too_many_skipped:
            self.statuses |= dict.fromkeys(self.errors, "skipped")
            self.errors = {}

    def add_cause(self, cause: Cause) -> None:
        same = next((known for known in self.causes if known.signature == cause.signature), None)
        if same:
            same.positions.extend(cause.positions)
        else:
            self.causes.append(cause)
        self._smallest |= dict.fromkeys(cause.positions, (same or cause).smallest.command)
        if cause.first.verdict == "fail":
            self.add(cause.positions[0], cause.first, "fail")

    def advice(self, cause: Cause) -> list[Finding]:
        """Says what a cause without a diagnosis needs, and names any option that never works."""
        case = cause.smallest.case
        kind, cell = kind_of(case), labels_of(case).cell
        whole = [str(t) for t in kind.traits_of(case) if self.coverage.fails_wholly(cell, t)]
        advice = [Finding("needs", needs=cause.needs)] if cause.needs else []
        if whole and cause.shrunk and max(kind.sizes_of(case).values(), default=0) <= 3:
            advice.append(Finding("whole-option", flags=whole))
        return advice

    def name(self, position: int) -> str:
        return self._stored[position][0]

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.statuses[position] for position in self.positions)

    @property
    def verdict(self) -> str:
        counts = self.counts
        if counts["fail"] or counts["unexpected pass"]:
            return "fail"
        if counts["does-not-fit"]:
            return "does-not-fit"
        unfinished = len(self.statuses) < self.planned
        doubtful = counts["inconclusive"] or unfinished or self.too_many_skipped or not self.ran
        return "inconclusive" if doubtful or self.never_decided else "pass"

    @property
    def never_decided(self) -> list[str]:
        """Each cell, direction and type that the kernel ran, though no case there had a verdict."""
        return sorted(
            context
            for context, statuses in self._contexts.items()
            if "undecided" in statuses and statuses.isdisjoint(RAN)
        )

    @property
    def ran(self) -> int:
        return sum(count for status, count in self.counts.items() if status in RAN)

    @property
    def too_many_skipped(self) -> bool:
        unjudged = self.counts["skipped"] + len(self.errors)
        return self.max_skipped is not None and unjudged > self.max_skipped

    @property
    def positions(self) -> list[int]:
        """The finished cases' positions, in the order of the suite."""
        return sorted(self.statuses)

    def result(self, position: int) -> Result:
        (name, stored), status = self._stored[position], self.statuses[position]
        return Result(name, status, self._spool.read(stored), self._smallest.get(position))

    def __iter__(self) -> Iterator[Result]:
        return map(self.result, self.positions)
