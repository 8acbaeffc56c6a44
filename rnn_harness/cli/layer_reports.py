"""Writes what a layer command was asked for: its profile, its dump and its reports."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..checking.check import Outcome
from ..files.writing import json_text, write_json
from ..reports.report import report_of
from ..reports.terminal import Terminal
from ..reports.wording import describe_case
from ..spec.findings import Finding
from ..verdict.expected import exact_results
from .outputs import PROFILE_FILES, Given, Outputs, stdout_taken


def report(outcome: Outcome, given: Given, outputs: Outputs, subject: str) -> None:
    """`subject` names the file whose results were judged, if no kernel ran."""
    found, terminal = outcome.findings, Terminal(stdout_taken(given))
    title, profile = describe_case(found.case, subject), _write_profile(outcome, given, outputs)
    if "dump" in given and outcome.run:
        from ..files.dump import write_dump

        exact = exact_results(found.case.layer, outcome.run.inputs)
        writer = partial(write_dump, layer=found.case.layer, run=outcome.run, exact=exact)
        outputs.write("dump", given["dump"], writer)
    elif "dump" in given:
        found.warnings.append(Finding("nothing-dumped"))
    if "json" in given:
        outputs.report("json", [json_text(report_of(found).to_json())])
    if "junit" in given:
        from ..reports.junit import junit_chunks
        from ..suite.results import Result

        result = Result(title, found.verdict, found)
        outputs.report("junit", junit_chunks({found.verdict: 1}, [result]))
    if "html" in given:
        from ..checking.chart_data import figures_of
        from ..reports.html.page import run_page

        outputs.report("html", run_page(title, found, figures_of(outcome)))
    if profile:
        from ..reports.profile_view import show_profile

        show_profile(terminal.out, profile)
    terminal.show(found, subject)


def _write_profile(outcome: Outcome, given: Given, outputs: Outputs) -> Mapping[str, Any] | None:
    """Returns the profile, if it is to be printed."""
    if not (outcome.compiled and given.keys() & {"profile", "profile_dir"}):
        return None
    from ..device.compiler.profile import profile, trace

    found, (_, program, memory) = outcome.findings, outcome.compiled
    document = profile(program, memory)
    if folder := given.get("profile_dir"):
        for name, content in zip(PROFILE_FILES, (document, trace(program)), strict=True):
            path = os.path.join(folder, name)
            outputs.write("profile-dir", path, partial(write_json, document=content))
    if "profile" in given and found.case.device.device_type == "Cpu":
        found.warnings.append(Finding("idle", "profile", reason="as upstream, Cpu prints none"))
        return None
    return document if "profile" in given else None
