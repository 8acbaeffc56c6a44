"""Reads text files with one item a line: suites, and lists of expected failures."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..kernels.opening import open_kernel
from ..kernels.simulated import fault_of
from ..spec.case import Case, KernelOptions
from ..spec.cells import DEFAULT_CELL
from ..spec.command import case_flags
from ..spec.errors import BadInput
from ..spec.function_case import COMMAND, AnyCase
from ..spec.words import split_words
from .cases import AFTER, build_case, read_arguments
from .function_cases import build_function_case, read_function_line
from .spelling import UnknownFlag

MAX_BYTES = 16 * 2**20
_BAD_LINES_SHOWN = 5
_KERNELS = {"kernel", "kernel_command"}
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
    # UTF-8, or UTF-16 as PowerShell writes it. Flags are ASCII, so another encoding can differ
    # only in comments and in file names.
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")
    if "\0" in text:
        raise BadInput(f"{path} is not a text file; save it as UTF-8")
    return text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yields each line's number and text, without comments and blanks. A backslash joins two."""
    parts: list[str] = []
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", _text(path)), ""], 1):
        content = _COMMENT.sub(r"\1", line).rstrip()
        goes_on = (len(content) - len(content.rstrip("\\"))) % 2
        parts.append(content[:-1] if goes_on else content)
        commented_out = len(parts) > 1 and line.strip() and not content
        if not (goes_on or commented_out):
            if whole := "".join(parts).strip():
                yield number + 1 - len(parts), whole
            parts = []


def _layer_case(
    words: list[str], cell: str, common: Mapping[str, Any], loaded: set[KernelOptions]
) -> Case:
    if words[:1] == [COMMAND]:
        raise BadInput("it is a function's case; give the suite --kernel, --reference and --args")
    own_cell, given = read_arguments(words, cell, lambda c: (*case_flags(c), AFTER))
    own_kernel = given.keys() & _KERNELS
    shared = {k: v for k, v in common.items() if not (own_kernel and k in _KERNELS)}
    case = build_case(own_cell, shared | given)
    fault_of(case)
    if own_kernel and case.user not in loaded:
        with closing(open_kernel(case.user)) as kernel:
            kernel.start()  # raises BadInput if it is missing, or does not load
        loaded.add(case.user)
    return case


def read_suite(path: str, cell: str, common: Mapping[str, Any]) -> list[Any]:
    """Returns a case for each line, named by its words. A line's own flags win over `common`.

    If `cell` is the command `function`, they are a function's cases.
    """
    cases: list[AnyCase] = []
    problems, unknown_flag = [], False
    loaded: set[KernelOptions] = set()
    for number, line in read_lines(path):
        try:
            words = split_words(line)
            words = words[1:] if words[0] == "rnn-harness" else words
            if cell == COMMAND:
                given = read_function_line(words[1:] if words[:1] == [COMMAND] else words)
                case: AnyCase = build_function_case({**common, **given})
            else:
                case = _layer_case(words, cell, common, loaded)
            cases.append(replace(case, name=" ".join(words)))
        except BadInput as problem:
            problems.append(f"line {number}: {problem}")
            unknown_flag |= isinstance(problem, UnknownFlag)
    if problems:
        if (more := len(problems) - _BAD_LINES_SHOWN) > 0:
            problems[_BAD_LINES_SHOWN:] = [f"and {more} more lines"]
        if cell == DEFAULT_CELL and unknown_flag:
            problems[-1] += " (for lines of another cell than rnn, give --cell)"
        raise BadInput(f"{path}: {' | '.join(problems)}")
    if not cases:
        raise BadInput(f"{path} has no cases; write one argument list on each line")
    return cases


def read_patterns(path: str) -> list[str]:
    """Returns names or patterns, spaced and quoted as the names of a suite file's cases are."""
    patterns = []
    for number, line in read_lines(path):
        try:
            patterns.append(" ".join(split_words(line)))
        except BadInput as problem:
            raise BadInput(f"{path}: line {number}: {problem}") from None
    return patterns
