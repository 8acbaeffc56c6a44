"""Prints findings. Everything goes through Text, so no name or message is read as markup."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..spec.findings import OVERFLOWS, Findings, Judged, doubts
from .fit_wording import describe_largest
from .sentences import word
from .wording import (
    TIES,
    as_upstream,
    axes_of,
    describe_briefly,
    describe_case,
    describe_device,
    describe_failure,
    describe_from_float,
    measure_of,
    percentage,
    place,
    printable,
    shows_a_tie,
)

STYLES = {
    "pass": "green",
    "compiled": "green",
    "fail": "bold red",
    "does-not-fit": "bold red",
    "inconclusive": "yellow",
    "undecided": "yellow",
}
_MOST_TELLING_FIRST = ("fail", "pass", "inconclusive")
_MOST_ROWS, _MOST_NAMES = 9, 5  # so that a failure takes one screen
Search = Callable[[], None]  # adds the diagnosis, once the verdict is on the screen


def plain_table(*columns: str) -> Table:
    """A column whose title starts with > is aligned right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in columns:
        table.add_column(
            title.lstrip(">"), justify="right" if title[:1] == ">" else "left", overflow="fold"
        )
    return table


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which means that the kernel failed


def _console(stderr: bool) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return _Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=200 if piped else None
    )


class Terminal:
    def __init__(self, stdout_taken: bool = False) -> None:
        self.err = _console(stderr=True)
        self.out = self.err if stdout_taken else _console(stderr=False)

    def say(self, text: str, style: str = "") -> None:
        self.out.print(Text(printable(text), style), soft_wrap=True)

    def complain(self, text: str, style: str = "") -> None:
        self.err.print(Text(printable(text), style), soft_wrap=True)

    def interject(self, text: str, style: str = "") -> None:
        """Complains through sys.stderr, whose lines a progress bar keeps above itself."""
        with self.err.capture() as captured:
            self.complain(text, style)
        sys.stderr.write(captured.get())
        sys.stderr.flush()

    def warn(self, text: str) -> None:
        self.complain(f"warning: {text}", "yellow")

    def show(self, found: Findings, subject: str = "", search: Search = lambda: None) -> None:
        self.say(describe_case(found.case, subject), "bold")
        if found.tensors:
            self._show_tensors(found)
        if shows_a_tie(found):
            self.say(TIES)
        if found.device:
            self.say(describe_device(found.device))
        if found.largest:
            self.say("\n".join(describe_largest(found.largest)))
        if found.from_float:
            self.say(describe_from_float(found.from_float))
        self.conclude(found, search)

    def conclude(self, found: Findings, search: Search = lambda: None) -> None:
        for warning in found.warnings:
            self.warn(word(warning))
        self.say(found.verdict.upper().replace("-", " "), STYLES[found.verdict])
        early = _conclusions(replace(found, command=""))  # the command comes after the diagnosis
        for line in early:
            self.complain(line)
        search()
        for line in _conclusions(found)[len(early) :]:
            self.complain(line)
        if found.verdict == "fail":
            self.complain("Validation failed", STYLES["fail"])

    def show_faults(self, is_listed: Callable[[str], bool]) -> None:
        from ..device.faults import FAULTS

        table = plain_table("fault", "kind", "the device...", "needs")
        for name, fault in FAULTS.items():
            if is_listed(name):
                table.add_row(name, fault.kind, fault.summary, "; ".join(fault.needs))
        self.out.print(table)

    def _show_tensors(self, found: Findings) -> None:
        measure, tensors = measure_of(found.case), found.tensors
        brief = found.verdict == "fail" and not as_upstream(found)
        table = plain_table("tensor", "verdict", f">of {measure}", "where", "data", ">checked")
        by_name: dict[str, list[Judged]] = {}
        for tensor in tensors:
            if tensor.verdict != "unchecked":
                by_name.setdefault(tensor.name, []).append(tensor)
        telling = [_most_telling(results) for results in by_name.values()]
        spared = _beyond_a_screen(found, telling) if brief else []
        for shown in (each for each in telling if each not in spared):
            name, results = shown.name, by_name[shown.name]
            notes = [
                f"{t.data}: {word(t.note)}"
                for t in results
                if t.note and (shown.verdict == "inconclusive" or doubts(t, *OVERFLOWS))
            ]
            table.add_row(
                printable(name),
                Text(shown.verdict.upper(), STYLES[shown.verdict]),
                percentage(shown.worst),
                place(axes_of(found, name), shown.index or ()),
                shown.data,
                "" if shown.checked is None else f"{math.floor(100 * shown.checked)}%",
                *(["; ".join(notes)] if notes else []),  # a column only if it is needed
            )
        self.out.print(table)
        for verdict in _MOST_TELLING_FIRST:
            if names := [each.name for each in spared if each.verdict == verdict]:
                self.say(f"also {verdict.upper()}: {_some_of(names)}", STYLES[verdict])
        if unchecked := list(dict.fromkeys(t.name for t in tensors if t.name not in by_name)):
            self.say(f"unchecked: {_some_of(unchecked) if brief else ', '.join(unchecked)}")


def _conclusions(found: Findings) -> list[str]:
    if as_upstream(found):
        return [*map(word, found.mismatches), *describe_failure(found)]
    return describe_briefly(found)


def _most_telling(results: list[Judged]) -> Judged:
    """The result to show of one tensor's several: a failure, or else the pass that erred most."""
    return min(results, key=lambda t: (_MOST_TELLING_FIRST.index(t.verdict), -(t.worst or 0)))


def _beyond_a_screen(found: Findings, tensors: list[Judged]) -> list[Judged]:
    """The tensors that get no row. The first to go wrong always has one, and failures come next."""
    first = found.first_failure and found.first_failure.tensor
    return sorted(tensors, key=lambda t: (t.name != first, t.verdict != "fail"))[_MOST_ROWS:]


def _some_of(names: Sequence[str]) -> str:
    listed, more = ", ".join(names[:_MOST_NAMES]), len(names) - _MOST_NAMES
    return f"{listed} and {more} more" if more > 0 else listed
