"""What a command leaves behind: its files, and its exit code."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any

from ..data.packing import Run
from ..files.writing import (
    STDOUT,
    check_writable,
    identity,
    is_replaced,
    json_text,
    make_folder,
    standard_stream,
    write_chunks,
)
from ..kernels.protected_files import Watch, files_named, in_use, paths_in
from ..reports.unfinished import is_report, unfinished_report
from ..spec.errors import BadInput
from ..spec.findings import Finding, Findings
from ..spec.function_case import AnyCase
from ..spec.layer import cell_of
from ..spec.options import Option
from ..spec.values import text
from ..verdict.expected import exact_results

REPORT_FLAGS = (
    Option("json", text("FILE"), "Write the report as JSON; - is stdout."),
    Option("junit", text("FILE"), "Write the report as JUnit XML; - is stdout."),
    Option("html", text("FILE"), "Write the report as one self-contained page; - is stdout."),
)
EXIT_CODES = {"pass": 0, "compiled": 0, "fail": 1, "inconclusive": 3, "does-not-fit": 4}
EXIT_INTERRUPTED = 130
PROFILE_FILES = ("profile.json", "trace.json")
_REPORTS = tuple(flag.name for flag in REPORT_FLAGS)
_INPUTS = ("load", "file", "inputs", "original", "expected_failures")

Given = Mapping[str, Any]


def _paths(given: Given) -> list[tuple[str, str]]:
    """Each output's flag and path."""
    paths = [(flag, given[flag]) for flag in (*_REPORTS, "dump") if flag in given]
    if folder := given.get("profile_dir"):
        paths += [("profile-dir", os.path.join(folder, name)) for name in PROFILE_FILES]
    return paths


def stdout_taken(given: Given) -> bool:
    return any(standard_stream(path) is sys.stdout for _, path in _paths(given))


def _inputs(given: Given, cases: Collection[AnyCase]) -> Iterator[str]:
    for path in (given[name] for name in _INPUTS if name in given):
        yield "/dev/stdin" if path == "-" else path
        if os.path.isdir(path):
            with suppress(OSError):
                yield from map(str, (*Path(path).glob("*.[nN][pP][yY]"), Path(path, "layer.json")))
    for options in {case.user for case in cases}:
        yield from files_named(options)
    layers = (call.layer for case in cases if case.layer for call in (case, *case.after))
    yield from {cell_of(layer).file for layer in layers}


def void_older_reports(words: Sequence[str]) -> None:
    """Marks older reports as unfinished before parsing, so no error leaves an older pass."""
    reports, others, remaining = [], [], list(words)
    while remaining:
        flag, equals, path = (word := remaining.pop(0)).partition("=")
        if flag.startswith("--") and flag[2:] in _REPORTS and (equals or remaining):
            reports.append((flag[2:], path if equals else remaining.pop(0)))
        else:
            others.append(word)
    read = {identity(path) for word in others for path in paths_in(word) if path != STDOUT}
    for flag, path in reports:
        with suppress(OSError):
            ours = is_replaced(path) and os.access(path, os.W_OK) and is_report(path)
            if ours and identity(path) not in read:
                try:
                    write_chunks(path, unfinished_report(flag))
                except BadInput:  # as on a full disk
                    os.truncate(path, 0)


class Outputs:
    """A run's files. None replaces an input, and one that cannot be written costs no other."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._watch: Watch | None = None
        self._problems: list[BadInput | OSError] = []

    def begin(self, cases: Collection[AnyCase], also_read: Iterable[str] = ()) -> None:
        """Refuse now whatever could not be written after the run."""
        if self._given.get("dump") == STDOUT:
            raise BadInput("--dump needs a file name, not -")
        if folder := self._given.get("profile_dir"):
            make_folder("profile-dir", folder)
        inputs = (*_inputs(self._given, cases), *also_read)
        read = {identity(path) for path in inputs if os.path.isfile(path)}
        written: dict[str, str] = {}
        for flag, path in _paths(self._given):
            words, key = f"--{flag} {path}", identity(path) or os.path.realpath(path)
            if key in read:
                raise in_use(words)
            # Nothing tells us which modules and libraries a program will load.
            if is_replaced(path) and os.path.realpath(path).endswith(tuple(all_suffixes())):
                raise BadInput(f"{words} holds code that the run may load; give another path")
            if key in written and key != identity(os.devnull):
                raise BadInput(f"{words} is in use already; give each file a path of its own")
            written[key] = words
            check_writable(flag, path)
        existing = {identity(path) for _, path in _paths(self._given) if is_replaced(path)}
        if at_risk := {key: words for key, words in written.items() if key in existing}:
            self._watch = Watch(at_risk)

    def report(self, flag: str, chunks: Iterable[str]) -> None:
        """The chunks are asked for only if the flag was given."""
        if flag in self._given:
            self.write(flag, self._given[flag], lambda path: write_chunks(path, chunks))

    def report_run(self, title: str, found: Findings, document: dict[str, Any]) -> None:
        """Writes the JSON and JUnit reports of a command that has a single case."""
        self.report("json", [json_text(document)])
        if "junit" in self._given:
            from ..reports.junit import junit_chunks
            from ..suite.results import Result

            result = Result(title, found.verdict, found)
            self.report("junit", junit_chunks({found.verdict: 1}, [result]))

    def dump(self, found: Findings, run: Run | None) -> None:
        """Saves the run, if --dump was given."""
        if "dump" in self._given and run:
            from ..files.dump import write_dump

            layer, exact = found.case.layer, exact_results(found.case.layer, run.inputs)
            self.write("dump", self._given["dump"], lambda to: write_dump(to, layer, run, exact))
        elif "dump" in self._given:
            found.warnings.append(Finding("nothing-dumped"))

    def write(self, flag: str, path: str, writer: Callable[[str], None]) -> None:
        """Writes one file. An error is kept until the command has done everything else."""
        try:
            if self._watch and self._watch.used(path):
                raise in_use(f"--{flag} {path}")
            writer(path)
        except (BadInput, OSError) as problem:
            self._problems.append(problem)

    def run(self, command: Callable[[Given, "Outputs"], int]) -> int:
        try:
            code = command(self._given, self)
        except OSError as problem:  # from stdout
            self._problems.append(problem)
        finally:
            if self._watch:
                self._watch.close()
        if refusals := [str(each) for each in self._problems if isinstance(each, BadInput)]:
            raise BadInput(" | ".join(refusals))
        if self._problems:
            raise self._problems[0]
        return code
