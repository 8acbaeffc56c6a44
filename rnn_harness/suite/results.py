"""A suite's results. Their findings wait on disk, so memory does not grow with the cases."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..spec.findings import Findings
from .causes import Cause


class Result(NamedTuple):
    name: str
    status: str
    findings: Findings
    smallest: str | None = None  # the command of its cause's shrunk case


class _Entry(NamedTuple):
    name: str
    status: str
    offset: int


def status_of(verdict: str, expected_to_fail: bool) -> str:
    if expected_to_fail and verdict in ("fail", "pass"):
        return "expected failure" if verdict == "fail" else "unexpected pass"
    return verdict


class Results:
    def __init__(self, planned: int) -> None:
        self.planned = planned
        self.causes: list[Cause] = []
        self.interrupted = False
        self._entries: dict[int, _Entry] = {}
        self._smallest: dict[int, str] = {}
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)

    def close(self) -> None:
        self._spool.close()

    def add(self, position: int, found: Findings, expected_to_fail: bool) -> str:
        status = status_of("skipped" if found.unsupported else found.verdict, expected_to_fail)
        self._entries[position] = _Entry(found.case.name, status, self._spool.seek(0, 2))
        pickle.dump(found, self._spool)
        return status

    def add_cause(self, cause: Cause) -> None:
        self.causes.append(cause)
        self._smallest |= dict.fromkeys(cause.positions, cause.smallest.command)
        if cause.first.verdict == "fail":
            self.add(cause.positions[0], cause.first, False)

    def name(self, position: int) -> str:
        return self._entries[position].name

    @property
    def counts(self) -> Counter[str]:
        return Counter(self._entries[position].status for position in self.positions)

    @property
    def verdict(self) -> str:
        counts = self.counts
        if counts["fail"] or counts["unexpected pass"]:
            return "fail"
        if counts["does-not-fit"]:
            return "does-not-fit"
        unfinished = len(self._entries) < self.planned
        nothing_ran = counts["skipped"] == counts.total()
        return "inconclusive" if counts["inconclusive"] or unfinished or nothing_ran else "pass"

    @property
    def positions(self) -> list[int]:
        """Of the finished cases, in the order of the suite."""
        return sorted(self._entries)

    def result(self, position: int) -> Result:
        name, status, offset = self._entries[position]
        self._spool.seek(offset)
        return Result(name, status, pickle.load(self._spool), self._smallest.get(position))

    def __iter__(self) -> Iterator[Result]:
        return map(self.result, self.positions)
