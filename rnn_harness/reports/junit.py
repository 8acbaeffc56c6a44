"""JUnit XML, as CI servers read it: one test case for each run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from xml.etree import ElementTree

from ..spec.findings import Finding
from ..suite.results import Result
from .sentences import word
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


def junit_chunks(
    counts: Mapping[str, int], cases: Iterable[Result], interrupted: bool = False
) -> Iterator[str]:
    """`counts` gives the number of cases with each status. An interruption is one more error."""
    elements = Counter(_ELEMENTS.get(status) for status in Counter(counts).elements())
    elements["error"] += interrupted
    attributes = (
        f'tests="{elements.total()}" failures="{elements["failure"]}" '
        f'errors="{elements["error"]}" skipped="{elements["skipped"]}"'
    )
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {attributes}>\n'
    yield f'<testsuite name="rnn-harness" {attributes}>\n'
    seen: Counter[tuple[str, str]] = Counter()
    for case in cases:
        group, name = f"rnn-harness.{case.findings.case.layer.cell}", printable(case.name)
        seen[group, name] += 1
        if (count := seen[group, name]) > 1:  # GitLab keeps only one case of each name
            name += f" #{count}"
        element = ElementTree.Element(
            "testcase", classname=group, name=name, time=f"{case.findings.seconds:.3f}"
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
    if interrupted:
        yield (
            '<testcase classname="rnn-harness" name="the whole run" time="0">'
            f'<error type="interrupted" message="{word(Finding("unfinished"))}" /></testcase>\n'
        )
    yield "</testsuite>\n</testsuites>\n"
