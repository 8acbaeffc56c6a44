"""From an argument list to a case, for the layer commands, --after and suite files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..host.resources import check_host_memory
from ..poplibs.tools import upstream_flags
from ..spec.case import Case
from ..spec.cells import names_a_cell
from ..spec.command import DATA_FLAGS, case_from, layer_flags
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.options import Option
from ..spec.values import text
from ..spec.words import split_words
from .syntax import read_flags

AFTER = Option(
    "after",
    text("ARGS"),
    "First call the kernel on the case that these quoted arguments describe.",
    repeatable=True,
)


def read_arguments(
    words: Sequence[str], cell: str, flags_of: Callable[[str], Sequence[Option]]
) -> tuple[str, dict[str, Any]]:
    """The cell, which a first word may name, and the flags that follow."""
    if words and names_a_cell(words[0]):
        cell, words = words[0], words[1:]
    return cell, read_flags(words, flags_of(cell), upstream_flags(cell))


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
        words = split_words(line)
        return build_case(*read_arguments(words, cell, lambda c: layer_flags(c) + DATA_FLAGS))
    except BadInput as problem:
        raise BadInput(f"--after {line!r}: {problem}") from None
