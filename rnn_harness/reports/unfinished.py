"""The inconclusive report that replaces an older one during a run, in case that never ends."""

import re
from collections.abc import Iterable

from ..files.writing import json_text
from ..spec.findings import Finding
from .report import Report
from .sentences import word

_START_OF_A_REPORT = re.compile(
    rb'\s*(\{[^{\[]*"verdict"\s*:|(<\?xml[^>]*>\s*)?<testsuite|<!doctype html.*"rnn-harness )',
    re.DOTALL,
)


def is_report(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(_START_OF_A_REPORT.match(file.read(1024)))


def unfinished_report(form: str) -> Iterable[str]:
    message = word(Finding("unfinished"))
    if form == "json":
        report = Report("inconclusive", "", message=message)
        return [json_text(report.to_json() | {"interrupted": True})]
    if form == "junit":
        from .junit import junit_chunks

        return junit_chunks({}, [], interrupted=True)
    from .html.page import page

    return page(message, "inconclusive", [])
