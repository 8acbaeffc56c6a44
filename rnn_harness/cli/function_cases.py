"""From flags to a function's case, for the command `function` and for suites."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..spec.declarations import Declarations
from ..spec.errors import BadInput
from ..spec.function_case import CALLS, FunctionCase, FunctionOptions
from ..spec.options import Option, among, flag_of, options_of
from ..spec.values import text
from ..spec.words import split_words
from .cases import AFTER
from .syntax import read_flags

_OF_USER = {flag.field: flag for flag in options_of(FunctionOptions)}
NAMING_FLAGS = _OF_USER["reference"], _OF_USER["args"]
USER_FLAGS = (
    _OF_USER["kernel"]._replace(
        help="The function or module to judge: file.py:name or module:name."
    ),
    *NAMING_FLAGS,
    _OF_USER["timeout"],
    _OF_USER["repeat"]._replace(
        help="Call the kernel this often, and judge every call: for races."
    ),
)
CASE_FLAGS, DECLARATIONS = options_of(FunctionCase), options_of(Declarations)
CALL_FLAGS = (
    AFTER,
    Option(
        "then",
        text("ARGS"),
        "Call it on that case too, before the results are read and differentiated.",
        repeatable=True,
    ),
)


def require_functions(given: Mapping[str, Any]) -> None:
    needed = ("reference", "args") if "list" in given else ("kernel", "reference", "args")
    for field in (field for field in needed if field not in given):
        raise BadInput(
            f"{flag_of(field)} is missing; a function is judged with --kernel FILE.py:fast "
            "--reference FILE.py:naive --args FILE.py:args"
        )


def build_function_case(given: Mapping[str, Any]) -> FunctionCase:
    case = FunctionCase(
        **among(CASE_FLAGS, given),
        declared=Declarations(**among(DECLARATIONS, given)),
        user=FunctionOptions(**among(USER_FLAGS, given)),
    )
    calls: dict[str, Any] = {
        flag: tuple(_further_call(flag, line) for line in given.get(flag, ())) for flag in CALLS
    }
    return replace(case, **calls)


def read_function_line(words: Sequence[str]) -> dict[str, Any]:
    return read_flags(words, (*USER_FLAGS, *CASE_FLAGS, *CALL_FLAGS, *DECLARATIONS), ())


def _further_call(flag: str, line: str) -> FunctionCase:
    try:
        return FunctionCase(**read_flags(split_words(line), CASE_FLAGS, ()))
    except BadInput as problem:
        raise BadInput(f"--{flag} {line!r}: {problem}") from None
