"""The types of options: how a value is typed, and which values are allowed. The syntax is
upstream's."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from .errors import BadInput


class ValueType(NamedTuple):
    metavar: str  # empty for a switch, which takes no value
    expected: str  # completes "must be ..."
    parse: Callable[[str], Any] = str  # may raise ValueError
    allows: Callable[[Any], bool] = lambda value: True
    values: tuple[Any, ...] = ()  # all of them, if they are few

    def read(self, text: str) -> Any:
        if not self.allows(value := self.parse(text)):
            raise ValueError(text)
        return value


def integer(least: int, most: float = math.inf) -> ValueType:
    def parse(text: str) -> int | None:
        return int(text) if re.fullmatch(r"[+-]?[0-9]{1,30}", text) else None

    expected = f"a whole number from {least} {f'to {most}' if most < math.inf else 'up'}"
    return ValueType(
        "N", expected, parse, lambda n: isinstance(n, Integral) and least <= int(n) <= most
    )


def real(least: float = 0, most: float = math.inf) -> ValueType:
    expected = f"a number from {least:g} {f'to {most:g}' if most < math.inf else 'up'}"
    return ValueType("X", expected, _number, within(lambda x: least <= x <= most))


def within(bounds: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Allows only a finite number, whatever a caller of the API may pass."""
    return lambda x: isinstance(x, Real) and math.isfinite(x) and bounds(x)


def _number(text: str) -> float:
    """A fraction such as 1/6 has no exact decimal form."""
    top, slash, bottom = text.partition("/")
    return float(top) / (float(bottom) or math.nan) if slash else float(top)


def choice(
    words: Sequence[str], aliases: Mapping[str, str] | None = None, complaint: str = ""
) -> ValueType:
    """`complaint` is upstream's own message for another word."""

    def parse(text: str) -> str:
        if complaint and text not in words:
            raise BadInput(f"{complaint} <{text}>; choose from {', '.join(words)}")
        return (aliases or {}).get(text, text)

    metavar = "|".join(words) if len(words) <= 4 else "NAME"
    return ValueType(metavar, f"one of {', '.join(words)}", parse, words.__contains__, tuple(words))


def list_of(item: ValueType) -> ValueType:
    def parse(text: str) -> tuple[Any, ...]:
        text = text.strip()
        if text.startswith("{") and text.endswith("}"):
            text = text[1:-1].strip()
        return tuple(item.parse(part.strip()) for part in text.split(",")) if text else ()

    expected = f"a list such as {{a,b,c}}, each item {item.expected}"
    return ValueType("LIST", expected, parse, lambda items: all(map(item.allows, items)))


def text(metavar: str) -> ValueType:
    return ValueType(metavar, f"a {metavar}", str, lambda value: bool(value) and "\0" not in value)


_TRUTH = dict.fromkeys(("", "true", "yes", "on", "1"), True)
_TRUTH |= dict.fromkeys(("false", "no", "off", "0"), False)
BOOLEAN = ValueType(
    "BOOL",
    "true or false (or yes/no, on/off, 1/0)",
    lambda text: _TRUTH.get(text.lower()),
    lambda value: value in (True, False),
    (False, True),
)
SWITCH = BOOLEAN._replace(metavar="", expected="true or false")


def spell(value: Any) -> str:
    """The inverse of reading."""
    if isinstance(value, tuple):
        return "{" + ",".join(map(spell, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)


FLAG_NAME = text("FLAG")  # of another flag, so it may start with dashes
