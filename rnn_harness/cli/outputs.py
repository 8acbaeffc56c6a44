"""What a command leaves behind: its files, and its exit code."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..data.files import STDOUT, check_writable, make_folder, whole_file
from ..spec.errors import BadInput
from ..spec.options import Option
from ..spec.values import text

REPORT_FLAGS = (
    Option("json", text("FILE"), "Write the report as JSON; - is stdout."),
    Option("junit", text("FILE"), "Write the report as JUnit XML; - is stdout."),
    Option("html", text("FILE"), "Write the report as one self-contained page; - is stdout."),
)
EXIT_CODES = {"pass": 0, "compiled": 0, "fail": 1, "inconclusive": 3, "does-not-fit": 4}
EXIT_INTERRUPTED = 130
PROFILE_FILES = ("profile.json", "trace.json")
_INPUTS = ("load", "file", "expected_failures")


def stdout_taken(given: Mapping[str, Any]) -> bool:
    return any(given.get(flag.field) in (STDOUT, "/dev/stdout") for flag in REPORT_FLAGS)


def write_chunks(path: str | None, chunks: Iterable[str]) -> None:
    """The chunks are asked for only if there is a path."""
    if path is not None:
        with whole_file(path) as file:
            file.writelines(chunk.encode() for chunk in chunks)


def check_outputs(given: Mapping[str, Any]) -> None:
    """Refuse now whatever could not be written after the run."""
    if given.get("dump") == STDOUT:
        raise BadInput("--dump needs a file name, not -")
    flags = (*(flag.name for flag in REPORT_FLAGS), "dump")
    paths = [(flag, given[flag]) for flag in flags if flag in given]
    if folder := given.get("profile_dir"):
        make_folder("profile-dir", folder)
        paths += [("profile-dir", os.path.join(folder, name)) for name in PROFILE_FILES]
    taken = {os.path.realpath(given[name]) for name in _INPUTS if given.get(name, STDOUT) != STDOUT}
    for flag, path in paths:
        if os.path.realpath(path) in taken and path != os.devnull:
            raise BadInput(f"--{flag} {path} is in use already; give each file a path of its own")
        taken.add(os.path.realpath(path))
        check_writable(flag, path)
