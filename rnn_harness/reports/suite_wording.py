"""Lines about a suite's causes, verdict and coverage, shared by the terminal and the page."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ..suite.coverage import Coverage, Sizes
from ..suite.failures.causes import Cause
from ..suite.results import Results
from .sentences import word
from .wording import describe_findings


def describe_cause(results: Results, cause: Cause) -> list[str]:
    """The findings, advice and warnings of the case in the cause's command."""
    notes = (*results.advice(cause), *cause.smallest.warnings)
    return [*describe_findings(cause.smallest), *map(word, notes)]


def heading_of(cause: Cause) -> str:
    return "The smallest case that fails in the same way:" if cause.shrunk else "The first of them:"


def describe_verdict(results: Results) -> str:
    ran, planned = results.ran, results.planned
    line = f"{results.verdict.upper().replace('-', ' ')}: {ran:,} of {planned:,} cases ran"
    notes = []
    if results.errors:
        notes.append(f"the runtime raised in {len(results.errors):,}")
    if results.too_many_skipped:
        notes.append(f"--max-skipped is {results.max_skipped}")
    if contexts := results.never_decided:
        notes.append(f"no case could decide {', '.join(contexts)}")
    if unjudged := results.coverage.never_judged():
        notes.append(f"never judged: {', '.join(unjudged)}")
    return "; ".join([f"{line} ({_share_of(ran, planned)})", *notes])


def _share_of(part: int, whole: int) -> str:
    """A percentage that is rounded down, so that 100% means all."""
    return f"{math.floor(1000 * part / whole) / 10:g}%"


def describe_coverage(results: Results) -> list[str]:
    coverage, lines = results.coverage, list[str]()
    for cell, sizes in sorted(coverage.largest.items()):
        lines += _describe_sizes(coverage, cell) if sizes else []
    for cell, traits in coverage.always_skipped().items():
        what = ", ".join(map(str, traits)) if cell in coverage.largest else "every case"
        lines.append(f"Always skipped, {cell}: {what}")
    if total := coverage.combinations:
        tried = f"{coverage.covered:,} of {total:,} ({_share_of(coverage.covered, total)})"
        lines.append(f"Pairs and triples of options, sizes, types and phases tried: {tried}")
    if left_out := coverage.left_out():
        lines += ["Left out, as too costly or too hard to judge:", *(f"  {n}" for n in left_out)]
    return [*lines, *_describe_untested(coverage)]


def _describe_sizes(coverage: Coverage, cell: str) -> Iterator[str]:
    def counted(sizes: Sizes) -> str:
        nouns = ((size, coverage.nouns[cell, field]) for field, size in sizes.items())
        return ", ".join(f"{n:,} {noun.removesuffix('s' * (n == 1))}" for n, noun in nouns)

    results, types = defaultdict(list), defaultdict(list)
    for scope, sizes in coverage.stopped_short(cell).items():
        limit = f"only {counted(sizes)}" if sizes else "nothing"
        results[scope.data_type, limit].append(scope.results)
    for (data_type, limit), (*others, last) in results.items():
        what = f"{', '.join(others)} and {last}" if others else last
        types[f"{limit} for {what}"].append(data_type)
    yield f"Largest sizes tried, {cell}: {counted(coverage.largest[cell])}" + (
        "; but" if types else ""
    )
    yield from (f"  {words} in {', '.join(alike)}" for words, alike in types.items())


def _describe_untested(coverage: Coverage) -> Iterator[str]:
    if coverage.requested is None:
        return
    untested = coverage.untested()
    if names := [each.name for each in untested if each.field in coverage.requested]:
        yield f"Untested options, with no case that reached a verdict: {', '.join(names)}"
    if names := [each.name for each in untested if each.field not in coverage.requested]:
        yield f"Untested options: {', '.join(names)}"
        yield "Add them with --options NAME or --options all, or in a Python kernel's `options`"
