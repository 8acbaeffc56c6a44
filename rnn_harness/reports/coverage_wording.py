"""Lines about what a suite tried, and what it did not."""

import math
from collections.abc import Iterator

from ..spec.layer import layer_options
from ..suite.coverage import Coverage
from ..suite.results import Results


def share_of(part: int, whole: int) -> str:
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
        tried = f"{coverage.covered:,} of {total:,} ({share_of(coverage.covered, total)})"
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
