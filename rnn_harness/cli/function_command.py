"""The command `function`: one case of a PyTorch function, against its author's own reference."""

from contextlib import closing
from functools import partial

from ..checking.chart_data import figures_of
from ..checking.check import Outcome
from ..reports.report import report_of
from ..reports.terminal import Terminal
from ..reports.wording import describe_case
from ..suite.functions.worker import FunctionWorker
from .function_cases import (
    CALL_FLAGS,
    CASE_FLAGS,
    DECLARATIONS,
    USER_FLAGS,
    build_function_case,
    require_functions,
)
from .outputs import EXIT_CODES, REPORT_FLAGS, Given, Outputs, stdout_taken
from .searching import show_and_report
from .syntax import FlagCommand


def command(name: str) -> FlagCommand:
    sections = {
        "Your functions": USER_FLAGS,
        "The case": (*CASE_FLAGS, *CALL_FLAGS),
        "A kernel that is looser than its reference": DECLARATIONS,
        "Output": REPORT_FLAGS,
    }
    return FlagCommand(
        name,
        sections,
        callback=_run,
        help="Check a PyTorch function against a reference of your own, on one case.",
        epilog="Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive.",
    )


def _run(given: Given, outputs: Outputs) -> int:
    require_functions(given)
    case = build_function_case(given)
    outputs.begin([case])
    with closing(FunctionWorker(case.user)) as worker:
        outcome = worker.check(case, diagnose="later")
        if not outcome.search:  # so that what the kernel prints as it ends comes first
            worker.close()
        found, terminal = outcome.findings, Terminal(stdout_taken(given))
        write = partial(_write_reports, outcome, given, outputs)
        show_and_report(terminal, found, outcome.search, partial(terminal.show, found, ""), write)
    return EXIT_CODES[found.verdict]


def _write_reports(outcome: Outcome, given: Given, outputs: Outputs) -> None:
    found = outcome.findings
    title = describe_case(found.case)
    outputs.report_run(title, found, report_of(found).to_json())
    if "html" in given:
        from ..reports.html.page import run_page

        outputs.report("html", run_page(title, found, figures_of(outcome)))
