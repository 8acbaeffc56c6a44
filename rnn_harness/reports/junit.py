"""JUnit XML, as CI servers read it: one test case for each run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from xml.etree import ElementTree

from ..models.results import ModelResults
from ..spec.findings import Finding
from ..suite.results import Result, Results
from .sentences import word
from .wording import describe_counts, details_of, group_of, printable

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
    """`counts` gives the number of cases with each status. The whole run is one more error if
    it was interrupted, or if it is no pass although no case shows that.
    """
    elements = Counter(_ELEMENTS.get(status) for status in Counter(counts).elements())
    whole_run = Finding("unfinished") if interrupted else None
    shown = interrupted or elements["failure"] or elements["error"]
    if not shown and isinstance(cases, Results) and cases.verdict == "inconclusive":
        whole_run = Finding("too-little-judged", describe_counts(counts, cases.planned))
    errors = elements["error"] + bool(whole_run)
    tests = elements.total() + bool(whole_run)
    attributes = f'tests="{tests}" failures="{elements["failure"]}" errors="{errors}"'
    # Jenkins' xUnit schema allows `skipped` only on the inner element.
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {attributes}>\n'
    yield f'<testsuite name="rnn-harness" {attributes} skipped="{elements["skipped"]}">\n'
    seen: Counter[tuple[str, str]] = Counter()
    for position, case in enumerate(cases):
        group, name = f"rnn-harness.{group_of(case.findings.case)}", printable(case.name)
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
        if isinstance(cases, ModelResults) and (data := cases.nodes[position].rests_on):
            ElementTree.SubElement(element, "system-out").text = f"judged on: {', '.join(data)}"
        element.extend(_warnings(case.findings.warnings))
        yield _text(element)
    if whole_run:
        element = ElementTree.Element(
            "testcase", classname="rnn-harness", name="the whole run", time="0"
        )
        kind = "interrupted" if interrupted else "inconclusive"
        ElementTree.SubElement(element, "error", type=kind, message=word(whole_run))
        yield _text(element)
    yield from map(_text, _warnings(cases.warnings if isinstance(cases, ModelResults) else ()))
    yield "</testsuite>\n</testsuites>\n"


def _warnings(warnings: Iterable[Finding]) -> list[ElementTree.Element]:
    element = ElementTree.Element("system-err")
    element.text = "\n".join(f"warning: {printable(word(each))}" for each in warnings)
    return [element] if element.text else []


def _text(element: ElementTree.Element) -> str:
    return ElementTree.tostring(element, encoding="unicode") + "\n"
