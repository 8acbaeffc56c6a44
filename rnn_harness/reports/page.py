"""One self-contained HTML page, for a run or a suite. It has no scripts, and loads nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..spec.layer import Layer
from ..verdict.figures import Figures
from .charts import charts
from .markup import Html, badge, row, tag
from .report import Report
from .wording import describe_counts, describe_device, describe_findings, percentage, place

if TYPE_CHECKING:
    from ..suite.results import Results

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _page(title: str, verdict: str, body: Iterable[str]) -> Iterator[str]:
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


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield f'<div class="table"><table>{row(header, "th")}\n'
    yield from (f"{row(cells)}\n" for cells in rows)
    yield "</table></div>\n"


def _findings(report: Report) -> Iterator[Html]:
    yield from (tag("p", line) for line in describe_findings(report))
    yield from (tag("p", f"Warning: {warning}") for warning in report.warnings)


def run_page(title: str, layer: Layer, report: Report, figures: Figures) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield from _findings(report)
        yield tag("pre", report.command)
        if report.device:
            yield tag("p", f"Device: {describe_device(report.device)}")
        yield charts(figures)
        rows = [
            (
                tag("code", t.name),
                t.data,
                badge(t.verdict),
                "" if t.worst is None else percentage(t.worst),
                place(layer, t.name, t.index) if t.index else "",
                "" if t.checked is None else f"{int(100 * t.checked)}%",
                t.note,
            )
            for t in report.tensors
        ]
        if rows:
            yield tag("h2", "Tensors")
            yield from _table(
                ("tensor", "data", "verdict", "worst error", "where", "checked", ""), rows
            )
        if report.mismatches:
            yield tag(
                "details", tag("summary", "Mismatches"), tag("pre", "\n".join(report.mismatches))
            )

    return _page(title, report.verdict, body())


def _case_row(case: Mapping[str, Any]) -> tuple[Html, str]:
    details = tag("pre", "\n".join(case["details"] or [case["command"]]))
    shares = [tensor["worst"] for tensor in case["tensors"] if tensor["verdict"] != "unchecked"]
    worst = percentage(None if None in shares else max(shares)) if shares else ""
    return tag("details", tag("summary", case["name"]), details), worst


def suite_page(
    title: str, results: "Results", closest: tuple[str, Figures] | None
) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield tag("p", describe_counts(results.counts, results.planned))
        for number, cause in enumerate(results.causes, 1):
            example = results.name(cause.positions[0])
            yield tag("h2", f"Cause {number}: {len(cause.positions)} failing, such as {example}")
            yield from _findings(cause.first)
            yield tag("p", "The smallest case that fails in the same way:")
            yield tag("pre", cause.smallest.command)
            yield charts(cause.figures)
        if closest:
            yield tag("h2", f"The pass closest to its budget: {closest[0]}")
            yield charts(closest[1])
        yield tag("h2", "Cases")
        for status, count in results.counts.items():
            yield f"<details{' open' * (count <= 20)}>{tag('summary', badge(status), f' {count}')}"
            rows = (_case_row(case) for case in results.cases() if case["status"] == status)
            yield from _table(("case", "worst error"), rows)
            yield "</details>\n"

    return _page(title, results.verdict, body())
