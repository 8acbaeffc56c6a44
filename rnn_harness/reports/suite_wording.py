"""Lines about a suite, shared by the terminal and the page."""

from ..suite.failures.causes import Cause
from ..suite.results import Results
from .coverage_wording import share_of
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
    return "; ".join([f"{line} ({share_of(ran, planned)})", *notes])
