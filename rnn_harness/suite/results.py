"""A suite's results. The full reports wait on disk, so memory does not grow with the cases."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import __version__
from ..reports.junit import case_document
from ..reports.report import REPORT_FORMAT, Report
from .causes import Cause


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
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)

    def close(self) -> None:
        self._spool.close()

    def add(self, position: int, name: str, report: Report, expected_to_fail: bool) -> str:
        verdict = "skipped" if report.unsupported else report.verdict
        document = case_document(name, report, verdict, status_of(verdict, expected_to_fail))
        offset = self._spool.seek(0, 2)
        self._spool.write(json.dumps(document).encode() + b"\n")
        self._entries[position] = _Entry(name, document["status"], offset)
        return str(document["status"])

    def add_cause(self, cause: Cause) -> None:
        self.causes.append(cause)
        if cause.first.verdict == "fail":
            self.add(cause.positions[0], self.name(cause.positions[0]), cause.first, False)

    def name(self, position: int) -> str:
        return self._entries[position].name

    @property
    def counts(self) -> Counter[str]:
        return Counter(self._entries[position].status for position in sorted(self._entries))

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

    def cases(self) -> Iterator[dict[str, Any]]:
        """Each finished case's report, in the order of the suite."""
        shrunk = {p: cause.smallest.command for cause in self.causes for p in cause.positions}
        for position in sorted(self._entries):
            self._spool.seek(self._entries[position].offset)
            yield json.loads(self._spool.readline()) | {"smallest": shrunk.get(position)}

    def json_chunks(self) -> Iterator[str]:
        head = {
            "format": REPORT_FORMAT,
            "version": __version__,
            "verdict": self.verdict,
            "interrupted": self.interrupted,
            "counts": self.counts,
            "causes": [
                {
                    "command": cause.smallest.command,
                    "diagnosis": cause.first.diagnosis,
                    "message": cause.first.message,
                    "cases": [self.name(position) for position in cause.positions],
                }
                for cause in self.causes
            ],
        }
        yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "cases": ['
        for count, document in enumerate(self.cases()):
            yield ("," if count else "") + "\n  " + json.dumps(document)
        yield "\n ]\n}\n"
