"""From an argument list to a case, for the layer commands, --after and suite files."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..data.host import check_host_memory
from ..spec.case import Case
from ..spec.command import case_from
from ..spec.errors import BadInput
from ..spec.flags import ALL, LAYER_FLAGS, VERDICT_FLAGS, Flag
from ..spec.layer import Layer
from ..spec.values import text
from .syntax import read_flags

AFTER = Flag(
    "after",
    text("ARGS"),
    "First call the kernel on the case that these quoted arguments describe. Repeatable.",
    repeatable=True,
)


def split_words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as problem:
        raise BadInput(f"{str(problem).lower()}; check the quotes") from None


def read_arguments(
    words: Sequence[str], cell: str, flags: Sequence[Flag]
) -> tuple[str, dict[str, Any]]:
    """The cell, which a first word may name, and the flags that follow."""
    if words and words[0] in ALL:
        cell, words = words[0], words[1:]
    return cell, read_flags(words, [flag for flag in flags if cell in flag.cells], cell)


def build_case(cell: str, given: Mapping[str, Any], layer: Layer | None = None) -> Case:
    """The case with its earlier calls, refused at once if this computer cannot hold it."""
    case = case_from(cell, given, layer)
    if "after" in given:
        if not case.user.name:
            raise BadInput("--after is for a kernel that keeps state; give --kernel too")
        case = replace(case, after=tuple(_earlier_call(cell, line) for line in given["after"]))
    if not case.runs_nothing:
        check_host_memory(case)
    return case


def _earlier_call(cell: str, line: str) -> Case:
    try:
        return build_case(*read_arguments(split_words(line), cell, LAYER_FLAGS + VERDICT_FLAGS))
    except BadInput as problem:
        raise BadInput(f"--after {line!r}: {problem}") from None
