"""Prints a suite's results: each cause once, and whatever else kept it from passing."""

from collections import Counter, defaultdict

from ..spec.findings import Finding
from ..suite.results import Results
from .coverage_wording import describe_coverage
from .sentences import word
from .suite_wording import describe_cause, describe_verdict, heading_of
from .terminal import STYLES, Terminal
from .wording import describe_counts

_NAMES_SHOWN = 5
_NOTEWORTHY = ("unexpected pass", "does-not-fit", "inconclusive", "undecided")


def _some(names: list[str]) -> list[str]:
    more = len(names) - _NAMES_SHOWN
    return [*names[:_NAMES_SHOWN], *[f"and {more} more"] * (more > 0)]


def show_results(terminal: Terminal, title: str, results: Results) -> None:
    terminal.say(title, "bold")
    for number, cause in enumerate(results.causes, 1):
        names = [results.name(position) for position in cause.positions]
        terminal.say(
            f"\nCause {number}: {len(names)} failing case{'s' * (len(names) > 1)}", STYLES["fail"]
        )
        for line in (*_some(names), *describe_cause(results, cause)):
            terminal.say(f"  {line}")
        terminal.say(f"  {heading_of(cause)}\n    {cause.smallest.command}")

    others: defaultdict[str, list[str]] = defaultdict(list)
    skipped: Counter[str] = Counter()
    warned: dict[tuple[str, str], str] = {}  # the first case with each kind of warning
    errors: defaultdict[str, list[str]] = defaultdict(list)
    for position, (name, status, found, smallest) in zip(results.positions, results, strict=True):
        for warning in found.warnings if status == "pass" else ():
            warned.setdefault(warning.key, f"{name}: {word(warning)}")
        if status == "skipped":
            skipped[word(found.reason)] += 1
        elif position in results.errors:
            errors[results.errors[position]].append(f"{name}: {word(found.reason)}")
        elif status in _NOTEWORTHY or (status == "fail" and not smallest):
            others[status].append(f"{name}: {word(found.reason) or found.command}")
    for status, lines in others.items():
        terminal.say(
            f"\n{status.replace('-', ' ').capitalize()}", STYLES.get(status, STYLES["fail"])
        )
        for line in _some(lines):
            terminal.say(f"  {line}")
    if errors:
        terminal.say("\nWithout a verdict", STYLES["inconclusive"])
        for line in _some([f"{len(alike)} like {alike[0]}" for alike in errors.values()]):
            terminal.say(f"  {line}")
        allowance = len(results.errors) + skipped.total()
        terminal.say(f"  {word(Finding('translate-refusals', allowance=allowance))}")
    if warned:
        terminal.say("\nWarnings, each with the first case that passed with it", "yellow")
        for line in _some(list(warned.values())):
            terminal.say(f"  {line}")
    if skipped:
        terminal.say("\nSkipped", "bold")
        for line in _some([f"{count} x {reason}" for reason, count in skipped.most_common()]):
            terminal.say(f"  {line}")

    if lines := describe_coverage(results):
        terminal.say("\nCoverage", "bold")
        for line in lines:
            terminal.say(f"  {line}")

    terminal.say(f"\n{describe_counts(results.counts, results.planned)}")
    terminal.say(describe_verdict(results), STYLES[results.verdict])
    if results.interrupted:
        terminal.complain("interrupted; the reports hold the cases that had finished")
    elif results.verdict == "fail":
        terminal.complain("Validation failed", STYLES["fail"])
