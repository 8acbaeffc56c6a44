"""HTML in which every plain string is text."""

from collections.abc import Iterable
from html import escape

from ..wording import printable


class Html(str):
    """Markup that has been made safe already."""

    __slots__ = ()


def safe(content: object) -> Html:
    return content if isinstance(content, Html) else Html(escape(printable(str(content))))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An attribute's underscores become hyphens, and a trailing one is dropped, as in class_."""
    pairs = "".join(
        f' {k.rstrip("_").replace("_", "-")}="{safe(v)}"' for k, v in attributes.items()
    )
    inner = "".join(map(safe, children))
    return Html(
        f"<{name}{pairs}>" if name in ("img", "meta") else f"<{name}{pairs}>{inner}</{name}>"
    )


def row(cells: Iterable[object], kind: str = "td") -> Html:
    return tag("tr", *(tag(kind, cell) for cell in cells))


def badge(status: str) -> Html:
    return tag("span", status.replace("-", " "), class_=f"badge {status.replace(' ', '-')}")
