"""Splits a line that a user typed into words."""

import os
import shlex

from .errors import BadInput

_ESCAPE = "" if os.name == "nt" else "\\"  # on Windows, a backslash is a part of a path


def split_words(line: str) -> list[str]:
    """As a POSIX shell does, with nothing expanded."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", _ESCAPE
    try:
        return list(lexer)
    except ValueError as problem:
        raise BadInput(f"{str(problem).lower()}; check its quotes") from None
