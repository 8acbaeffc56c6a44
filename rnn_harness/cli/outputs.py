"""The files that a command can write."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import BadInput
from ..files import STDOUT, check_writable, make_folder, whole_file
from ..flag_types import text
from ..flags import Flag

REPORT_FLAGS = (
    Flag("json", text("FILE"), "Write the report as JSON; - is stdout."),
    Flag("junit", text("FILE"), "Write the report as JUnit XML; - is stdout."),
    Flag("html", text("FILE"), "Write the report as one self-contained page; - is stdout."),
)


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
    paths = {
        name: given[name] for name in (*(f.name for f in REPORT_FLAGS), "dump") if name in given
    }
    taken: dict[str, str] = {}
    sources = {name: given[name] for name in ("load", "file", "expected_failures") if name in given}
    for flag, path in (sources | paths).items():
        other = taken.setdefault(os.path.realpath(path), flag)
        if other != flag and path != os.devnull:
            raise BadInput(f"--{flag} {path} is in use already; give each file a path of its own")
    if folder := given.get("profile_dir"):
        make_folder("profile-dir", folder)
        paths["profile-dir"] = os.path.join(folder, "profile.json")
    for flag, path in paths.items():
        check_writable(flag, path)
