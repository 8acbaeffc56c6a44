"""JUnit XML, as CI servers read it: one test case for each run."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from .report import Report
from .wording import describe_failure, printable

_ELEMENTS = {
    "fail": "failure",
    "unexpected pass": "failure",
    "inconclusive": "error",
    "does-not-fit": "error",
    "skipped": "skipped",
    "expected failure": "skipped",
}


def case_document(name: str, report: Report, verdict: str, status: str) -> dict[str, Any]:
    """A run's JSON report, with what it needs to stand as one case among others."""
    details = [*describe_failure(report), *report.mismatches[:5]]
    return report.to_json() | {
        "verdict": verdict,
        "name": name,
        "status": status,
        "details": details,
    }


def junit_chunks(counts: Mapping[str, int], cases: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """`counts` gives the number of cases with each status."""
    totals = {
        attribute: sum(
            count for status, count in counts.items() if _ELEMENTS.get(status) == element
        )
        for attribute, element in (
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        )
    }
    attributes = " ".join(
        f'{name}="{count}"' for name, count in {"tests": sum(counts.values()), **totals}.items()
    )
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {attributes}>\n'
    yield f'<testsuite name="rnn-harness" {attributes}>\n'
    for case in cases:
        element = ElementTree.Element(
            "testcase", classname="rnn-harness", name=printable(case["name"])
        )
        if kind := _ELEMENTS.get(case["status"]):
            lines = list(case["details"]) or [case["status"]]
            if case.get("smallest"):
                lines.append(f"The smallest case with this cause: {case['smallest']}")
            detail = ElementTree.SubElement(
                element, kind, type=case["status"], message=printable(lines[0])
            )
            detail.text = printable("\n".join(lines))
        yield ElementTree.tostring(element, encoding="unicode") + "\n"
    yield "</testsuite>\n</testsuites>\n"
