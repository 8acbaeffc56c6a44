"""Prints a suite's results: each cause once, and whatever else kept it from passing."""

from collections import Counter, defaultdict

from ..spec.findings import Finding
from ..suite.results import Results
from .sentences import word
from .suite_wording import describe_cause, describe_coverage, describe_verdict, heading_of
from .terminal import STYLES, Terminal
from .wording import describe_counts

_NAMES_SHOWN = 5
_NOTEWORTHY = ("unexpected pass", "does-not-fit", "inconclusive", "undecided")


def _some(names: list[str]) -> list[str]:
    more = len(names) - _NAMES_SHOWN
    return [*names[:_NAMES_SHOWN], f"and {more} more"] if more > 0 else names


def show_results(terminal: Terminal, title: str, results: Results) -> None:
    def section(heading: str, style: str, lines: list[str]) -> None:
        if lines:
            terminal.say(f"\n{heading}", style)
        for line in lines:
            terminal.say(f"  {line}")

    terminal.say(title, "bold")
    for number, cause in enumerate(results.causes, 1):
        names = [results.name(position) for position in cause.positions]
        heading = f"Cause {number}: {len(names)} failing {'cases' if len(names) > 1 else 'case'}"
        command = f"{heading_of(cause)}\n    {cause.smallest.command}"
        section(heading, STYLES["fail"], [*_some(names), *describe_cause(results, cause), command])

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
        style = STYLES.get(status, STYLES["fail"])
        section(status.replace("-", " ").capitalize(), style, _some(lines))
    if errors:
        lines = _some([f"{len(alike)} like {alike[0]}" for alike in errors.values()])
        advice = Finding("translate-refusals", allowance=len(results.errors) + skipped.total())
        section("Without a verdict", STYLES["inconclusive"], [*lines, word(advice)])
    heading = "Warnings, each with the first case that passed with it"
    section(heading, "yellow", _some(list(warned.values())))
    section("Skipped", "bold", _some([f"{n} x {reason}" for reason, n in skipped.most_common()]))
    section("Coverage", "bold", describe_coverage(results))

    terminal.say(f"\n{describe_counts(results.counts, results.planned)}")
    terminal.say(describe_verdict(results), STYLES[results.verdict])
    if results.interrupted:
        terminal.complain("interrupted; the reports hold the cases that had finished")
    elif results.verdict == "fail":
        terminal.complain("Validation failed", STYLES["fail"])
