"""How the values of flags are read. The syntax is upstream's."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .errors import BadInput


class FlagType(NamedTuple):
    metavar: str
    read: Callable[[str], Any]  # raises ValueError with what it expected, or BadInput


def integer(least: int, most: int) -> FlagType:
    def read(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,30}", text) or not least <= int(text) <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return FlagType("N", read)


def real(least: float = 0, most: float = math.inf) -> FlagType:
    def read(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not (math.isfinite(number) and least <= number <= most):
            raise ValueError(
                f"a number from {least:g} {f'to {most:g}' if most < math.inf else 'up'}"
            )
        return number

    return FlagType("X", read)


def choice(
    words: Sequence[str], aliases: Mapping[str, str] | None = None, complaint: str = ""
) -> FlagType:
    """`complaint` is upstream's own message for another word."""

    def read(text: str) -> str:
        word = (aliases or {}).get(text, text)
        if word in words:
            return word
        if complaint:
            raise BadInput(f"{complaint} <{text}>; choose from {', '.join(words)}")
        raise ValueError(f"one of {', '.join(words)}")

    return FlagType("|".join(words) if len(words) <= 4 else "NAME", read)


def _boolean(text: str) -> bool:
    if text.lower() in ("", "true", "yes", "on", "1"):
        return True
    if text.lower() in ("false", "no", "off", "0"):
        return False
    raise ValueError("true or false (or yes/no, on/off, 1/0)")


def list_of(item: FlagType) -> FlagType:
    def read(text: str) -> tuple[Any, ...]:
        text = text.strip()
        if text.startswith("{") and text.endswith("}"):
            text = text[1:-1].strip()
        try:
            return tuple(item.read(part.strip()) for part in text.split(",")) if text else ()
        except ValueError as expected:
            raise ValueError(f"a list such as {{a,b,c}}, each item {expected}") from None

    return FlagType("LIST", read)


def text(metavar: str) -> FlagType:
    def read(value: str) -> str:
        if not value or "\0" in value:
            raise ValueError(f"a {metavar}")
        return value

    return FlagType(metavar, read)


BOOLEAN = FlagType("BOOL", _boolean)


def spell(value: Any) -> str:
    """The inverse of reading."""
    if isinstance(value, tuple):
        return "{" + ",".join(map(spell, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)
