"""JUnit XML, as CI servers read it: one test case for each run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from xml.etree import ElementTree

from ..suite.results import Result
from .wording import details_of, printable

_ELEMENTS = {
    "fail": "failure",
    "unexpected pass": "failure",
    "inconclusive": "error",
    "does-not-fit": "error",
    "skipped": "skipped",
    "undecided": "skipped",
    "expected failure": "skipped",
}


def junit_chunks(counts: Mapping[str, int], cases: Iterable[Result]) -> Iterator[str]:
    """`counts` gives the number of cases with each status."""
    elements = Counter(_ELEMENTS.get(status) for status in Counter(counts).elements())
    attributes = (
        f'tests="{elements.total()}" failures="{elements["failure"]}" '
        f'errors="{elements["error"]}" skipped="{elements["skipped"]}"'
    )
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {attributes}>\n'
    yield f'<testsuite name="rnn-harness" {attributes}>\n'
    for case in cases:
        element = ElementTree.Element(
            "testcase", classname="rnn-harness", name=printable(case.name)
        )
        if kind := _ELEMENTS.get(case.status):
            lines = details_of(case.findings) or [case.status]
            if case.smallest:
                lines.append(f"The smallest case with this cause: {case.smallest}")
            detail = ElementTree.SubElement(
                element, kind, type=case.status, message=printable(lines[0])
            )
            detail.text = printable("\n".join(lines))
        yield ElementTree.tostring(element, encoding="unicode") + "\n"
    yield "</testsuite>\n</testsuites>\n"
