"""One self-contained HTML page, for a run or a suite. It has no scripts, and loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from ... import __version__
from ...checking.chart_data import Figures
from ...spec.findings import Findings
from ...suite.results import Result, Results, worst_of
from ..sentences import word
from ..suite_wording import describe_cause, describe_coverage, heading_of
from ..wording import (
    axes_of,
    describe_counts,
    describe_device,
    describe_findings,
    details_of,
    percentage,
    place,
)
from .charts import charts
from .markup import Html, badge, row, tag

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, verdict: str, body: Iterable[str]) -> Iterator[str]:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="generator", content=f"rnn-harness {__version__}"),
        tag("title", f"{verdict}: {title}"),
        tag("style", Html(files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    yield f'<!doctype html>\n<html lang="en">{head}<body>{tag("h1", badge(verdict), " ", title)}\n'
    yield from body
    yield "</body></html>\n"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield f'<div class="table"><table>{row(header, "th")}\n'
    yield from (f"{row(cells)}\n" for cells in rows)
    yield "</table></div>\n"


def run_page(title: str, found: Findings, figures: Figures) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield from (tag("p", line) for line in describe_findings(found))
        yield from (tag("p", f"Warning: {word(warning)}") for warning in found.warnings)
        if found.command:
            yield tag("pre", found.command)
        if found.device:
            yield tag("p", f"Device: {describe_device(found.device)}")
        yield charts(figures)
        rows = [
            (
                tag("code", t.name),
                t.data,
                badge(t.verdict),
                percentage(t.worst),
                place(axes_of(found, t.name), t.index) if t.index else "",
                "" if t.checked is None else f"{int(100 * t.checked)}%",
                word(t.note),
            )
            for t in found.tensors
        ]
        if rows:
            yield tag("h2", "Tensors")
            yield from table(
                ("tensor", "data", "verdict", "worst error", "where", "checked", ""), rows
            )
        if found.mismatches:
            yield tag(
                "details",
                tag("summary", "Mismatches"),
                tag("pre", "\n".join(map(word, found.mismatches))),
            )

    return page(title, found.verdict, body())


def _case_row(case: Result) -> tuple[Html, str]:
    details = tag("pre", "\n".join(details_of(case.findings) or [case.findings.command]))
    worst = percentage(worst_of(case.findings))
    return tag("details", tag("summary", case.name), details), worst


def suite_page(title: str, results: Results, preface: Iterable[str] = ()) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield tag("p", describe_counts(results.counts, results.planned))
        yield from preface
        yield from (tag("p", line) for line in describe_coverage(results))
        for number, cause in enumerate(results.causes, 1):
            example = results.name(cause.positions[0])
            yield tag("h2", f"Cause {number}: {len(cause.positions)} failing, such as {example}")
            yield from (tag("p", line) for line in describe_cause(results, cause))
            yield tag("p", heading_of(cause))
            yield tag("pre", cause.smallest.command)
            yield charts(cause.figures)
        if closest := results.closest:
            yield tag("h2", f"The pass closest to its budget: {closest[0]}")
            yield charts(closest[1])
        yield tag("h2", "Cases")
        for status, count in results.counts.items():
            opening = "<details open>" if count <= 20 else "<details>"
            yield opening + tag("summary", badge(status), f" {count}")
            rows = (_case_row(case) for case in results if case.status == status)
            yield from table(("case", "worst error"), rows)
            yield "</details>\n"

    return page(title, results.verdict, body())
