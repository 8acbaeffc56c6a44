"""The types of options: how a value is written, in upstream's syntax, and which are allowed."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from .errors import BadInput


class ValueType(NamedTuple):
    metavar: str  # empty for a switch, which takes no value
    expected: str  # completes "must be ..."
    parse: Callable[[str], Any] = str  # may raise ValueError
    allows: Callable[[Any], bool] = lambda value: True
    values: tuple[Any, ...] = ()  # all of them, if they are few
    spellings: Mapping[str, str] = {}  # of its words, from `spellings_of`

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


def folded(word: str) -> str:
    """The same for words that differ only in case, dashes and underscores."""
    return re.sub("[-_]", "", word.lower())


def spellings_of(words: Iterable[str], aliases: Mapping[str, str] | None = None) -> dict[str, str]:
    """Each word, by its folded form and by those of its aliases."""
    own = {folded(word): word for word in words}
    return own | {folded(a): word for a, word in (aliases or {}).items() if word in own.values()}


def nearest(text: str, spellings: Mapping[str, str]) -> str:
    """The word that was probably meant, if any."""
    from difflib import get_close_matches

    words = {folded(spelling): word for spelling, word in spellings.items()}
    alike = list(words)
    if digits := re.findall("[0-9]", text):  # fp8 and bf16 are other types than fp16, and no slips
        alike = [w for w in words if re.findall("[0-9]", w) == digits and w[0] == text[0].lower()]
    return next((words[each] for each in get_close_matches(folded(text), alike, 1, 0.65)), "")


def suggestion(value: object, spellings: Mapping[str, str]) -> str:
    """A "did you mean" for the end of an error message, or nothing."""
    meant = nearest(value, spellings) if isinstance(value, str) else ""
    return f"; did you mean {meant}?" if meant else ""


def choice(
    words: Sequence[str], aliases: Mapping[str, str] | None = None, complaint: str = ""
) -> ValueType:
    """`complaint` is upstream's own message for another word."""
    spellings, listed = spellings_of(words, aliases), ", ".join(words)

    def parse(text: str) -> str:
        word = spellings.get(folded(text), text)
        if complaint and word not in words:
            hint = suggestion(text, spellings)
            raise BadInput(f"{complaint} <{text}>; choose from {listed}{hint}")
        return word

    metavar = "|".join(words) if len(words) <= 4 else "NAME"
    return ValueType(
        metavar, f"one of {listed}", parse, words.__contains__, tuple(words), spellings
    )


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
    """A value as it is typed on a command line."""
    if isinstance(value, tuple):
        return "{" + ",".join(map(spell, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else str(value)


FLAG_NAME = text("FLAG")  # of another flag, so it may start with dashes
