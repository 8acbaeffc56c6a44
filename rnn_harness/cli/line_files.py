"""Text files with one item a line: suites, and lists of expected failures."""

import codecs
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from ..kernels.opening import open_kernel
from ..kernels.simulated import fault_of
from ..spec.case import Case, KernelOptions
from ..spec.errors import BadInput, KernelFailure
from ..spec.flags import ALL, CASE_FLAGS
from .cases import AFTER, build_case, read_arguments, split_words

MAX_BYTES = 16 * 2**20
_BAD_LINES_SHOWN = 5
# Quoted text and escapes, which are kept, or else a comment, which runs to the end of the line.
_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#.*""")


def _text(path: str) -> str:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as problem:
        raise BadInput(f"cannot read {path}: {problem.strerror}; check the path") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB; split it")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    if not wide and b"\0" in data:
        raise BadInput(f"{path} is not a text file; save it as UTF-8")
    # Flags are ASCII, so another encoding can differ only in comments and in file names.
    text = data.decode("utf-16", "replace") if wide else data.decode("utf-8", "surrogateescape")
    return text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line's number and text, without comments and blank lines."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1):
        if content := _COMMENT.sub(r"\1", line).strip():
            yield number, content


def read_suite(path: str, cell: str, common: Mapping[str, Any]) -> list[Case]:
    """A line's own flags come before `common`. A case is named by its line's words."""
    cases, problems = [], []
    found: set[KernelOptions] = set()
    for number, line in read_lines(path):
        try:
            words = split_words(line)
            words = words[1:] if words[0] == "rnn-harness" else words
            own_cell, given = read_arguments(words, cell, (*CASE_FLAGS, AFTER))
            shared = dict(common)
            if given.keys() & {"kernel", "kernel_command"}:
                shared = {k: v for k, v in common.items() if k not in ("kernel", "kernel_command")}
            case = build_case(own_cell, shared | given)
            fault_of(case)
            if given.keys() & {"kernel", "kernel_command"} and case.user not in found:
                _find(case.user)
                found.add(case.user)
            cases.append(replace(case, name=" ".join(words)))
        except BadInput as problem:
            problems.append(f"line {number}: {problem}")
    if problems:
        more = len(problems) - _BAD_LINES_SHOWN
        shown = " | ".join(problems[:_BAD_LINES_SHOWN]) + f" | and {more} more lines" * (more > 0)
        hint = " (for lstm or gru lines, give --cell)" * (
            cell == ALL[0] and "unrecognised" in shown
        )
        raise BadInput(f"{path}: {shown}{hint}")
    if not cases:
        raise BadInput(f"{path} has no cases; write one argument list on each line")
    return cases


def _find(options: KernelOptions) -> None:
    """Raises BadInput if there is no such kernel. One that crashes is for its case to report."""
    with closing(open_kernel(options)) as kernel, suppress(KernelFailure):
        kernel.start()


def read_patterns(path: str) -> list[str]:
    """Names or patterns, spaced and quoted as the names of a suite file's cases are."""
    patterns = []
    for number, line in read_lines(path):
        try:
            patterns.append(" ".join(shlex.split(line)))
        except ValueError as problem:
            raise BadInput(
                f"{path}: line {number}: {str(problem).lower()}; check the quotes"
            ) from None
    return patterns
