"""Lines about a suite, shared by the terminal and the page."""

import math
from collections.abc import Iterator

from ..spec.layer import layer_options
from ..suite.causes import Cause
from ..suite.coverage import Coverage
from ..suite.results import Results
from .sentences import word
from .wording import describe_findings


def describe_cause(results: Results, cause: Cause) -> list[str]:
    """All of it is about the case in the cause's command."""
    notes = (*results.advice(cause), *cause.smallest.warnings)
    return [*describe_findings(cause.smallest), *map(word, notes)]


def heading_of(cause: Cause) -> str:
    return "The smallest case that fails in the same way:" if cause.shrunk else "The first of them:"


def _share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(1000 * part / whole) / 10:g}%"


def describe_coverage(results: Results) -> list[str]:
    coverage, lines = results.coverage, []
    for cell, sizes in sorted(coverage.largest.items()):
        counts = (f"{size:,} {layer_options(cell)[field].noun}" for field, size in sizes.items())
        lines.append(f"Largest sizes tried, {cell}: {', '.join(counts)}")
    for cell, traits in coverage.always_skipped().items():
        what = ", ".join(map(str, traits)) if cell in coverage.largest else "every case"
        lines.append(f"Always skipped, {cell}: {what}")
    if total := coverage.combinations:
        tried = f"{coverage.covered:,} of {total:,} ({_share(coverage.covered, total)})"
        lines.append(f"Pairs and triples of options, sizes, types and phases tried: {tried}")
    return [*lines, *_describe_untested(coverage)]


def _describe_untested(coverage: Coverage) -> Iterator[str]:
    if coverage.requested is None:
        return
    untested = coverage.untested()
    if names := [each.name for each in untested if each.field in coverage.requested]:
        yield f"Untested options, with no case that reached a verdict: {', '.join(names)}"
    if names := [each.name for each in untested if each.field not in coverage.requested]:
        yield f"Untested options: {', '.join(names)}"
        yield "Add them with --options NAME or --options all, or in a Python kernel's `options`"


def describe_verdict(results: Results) -> str:
    ran, planned = results.ran, results.planned
    line = f"{results.verdict.upper().replace('-', ' ')}: {ran:,} of {planned:,} cases ran"
    limit = f"; --max-skipped is {results.max_skipped}" * results.too_many_skipped
    return f"{line} ({_share(ran, planned)}){limit}"
