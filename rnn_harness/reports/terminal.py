"""Prints findings. Everything goes through Text, so no name or message is read as markup."""

import math
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..spec.case import Case
from ..spec.findings import OVERFLOWS, Findings, Judged, doubts
from .fit_wording import describe_largest
from .sentences import word
from .wording import (
    describe_case,
    describe_device,
    describe_failure,
    describe_from_float,
    percentage,
    place,
    printable,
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

    def show(self, found: Findings, subject: str = "") -> None:
        self.say(describe_case(found.case, subject), "bold")
        if found.tensors:
            self._show_tensors(found.case, found.tensors)
        if found.device:
            self.say(describe_device(found.device))
        if found.largest:
            self.say("\n".join(describe_largest(found.largest)))
        if found.from_float:
            self.say(describe_from_float(found.from_float))
        self.conclude(found)

    def conclude(self, found: Findings) -> None:
        for warning in found.warnings:
            self.complain(f"warning: {word(warning)}", "yellow")
        self.say(found.verdict.upper().replace("-", " "), STYLES[found.verdict])
        for line in (*map(word, found.mismatches), *describe_failure(found)):
            self.complain(line)
        if found.verdict == "fail":
            self.complain("Validation failed", STYLES["fail"])

    def show_faults(self) -> None:
        from ..device.faults import FAULTS

        table = plain_table("fault", "kind", "the device...", "needs")
        for name, fault in FAULTS.items():
            table.add_row(name, fault.kind, fault.summary, "; ".join(fault.needs))
        self.out.print(table)

    def _show_tensors(self, case: Case, tensors: list[Judged]) -> None:
        measure = "tolerance" if case.by_tolerance else "budget"
        table = plain_table("tensor", "verdict", f">of {measure}", "where", "data", ">checked")
        by_name: dict[str, list[Judged]] = {}
        for tensor in tensors:
            if tensor.verdict != "unchecked":
                by_name.setdefault(tensor.name, []).append(tensor)
        for name, results in by_name.items():
            shown = min(
                results, key=lambda t: (_MOST_TELLING_FIRST.index(t.verdict), -(t.worst or 0))
            )
            notes = [
                f"{t.data}: {word(t.note)}"
                for t in results
                if t.note and (shown.verdict == "inconclusive" or doubts(t, *OVERFLOWS))
            ]
            table.add_row(
                name,
                Text(shown.verdict.upper(), STYLES[shown.verdict]),
                percentage(shown.worst),
                place(case.layer, name, shown.index or ()),
                shown.data,
                "" if shown.checked is None else f"{math.floor(100 * shown.checked)}%",
                *(["; ".join(notes)] if notes else []),  # a column only if it is needed
            )
        self.out.print(table)
        if unchecked := dict.fromkeys(t.name for t in tensors if t.name not in by_name):
            self.say(f"unchecked: {', '.join(unchecked)}")
