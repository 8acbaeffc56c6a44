"""Splits a line that a user typed into words, and makes foreign text fit for a message."""

import os
import shlex
from collections.abc import Sequence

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


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def some_of(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and the number of the others."""
    listed, more = ", ".join(names[:most]), len(names) - most
    return f"{listed} and {more} more" if more > 0 else listed


def shortened(message: str) -> str:
    """A library's message on one line, without its middle: the cause may be at either end."""
    line = " ".join(message.split())
    return line if len(line) <= 400 else f"{line[:200]} ... {line[-200:]}"
