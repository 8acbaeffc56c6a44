"""Upstream's flag syntax, on top of click."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import click

from ..poplibs.tools import upstream_flags
from ..reports.terminal import Terminal
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.options import Option, options_of
from ..spec.values import FLAG_NAME, SWITCH
from .listing import listed_flags

Sections = Mapping[str, Sequence[Option]]

_FLAG = re.compile(r"--[^\s=]*(=|$)")  # a quoted list of flags, as --after takes, is a value

HELP = Option("help", SWITCH, "Show this message and exit.")


class UnknownFlag(BadInput):
    pass


def _resolve(name: str, flags: Mapping[str, Option], short: Collection[str]) -> Option:
    """An exact name wins. Only upstream's, `short`, may be cut short, so ours can never clash."""
    if name in flags:
        return flags[name]
    matches = [f for f in flags.values() if f.name in short and f.name.startswith(name)]
    if len(matches) == 1 and name:
        return matches[0]
    if matches and name:
        choices = ", ".join(f"--{flag.name}" for flag in matches)
        raise BadInput(f"option '--{name}' is ambiguous and matches {choices}")
    if any(option.name == name for option in options_of(Layer)):  # so it is no misspelling
        raise UnknownFlag(f"unrecognised option '--{name}'; it does not apply here, see --help")
    from difflib import get_close_matches

    close = [f for f in flags if name and f.startswith(name)] or get_close_matches(name, flags, 1)
    hint = f"did you mean --{close[0]}?" if close else "see --help"
    raise UnknownFlag(f"unrecognised option '--{name}'; {hint}")


def _pairs(
    words: Sequence[str], flags: Mapping[str, Option], short: Collection[str]
) -> Iterator[tuple[Option | None, str]]:
    """Each flag with its value, and each positional word with None."""
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith("--"):
            yield None, word
            continue
        name, equals, value = word[2:].partition("=")
        flag = _resolve(name, flags, short)
        if not flag.type.metavar:
            if equals:
                raise BadInput(f"option '--{flag.name}' does not take a value")
        elif not equals and remaining and (flag.type is FLAG_NAME or not _FLAG.match(remaining[0])):
            value = remaining.pop(0)
        elif not value:
            raise BadInput(f"option '--{flag.name}' needs a value: {flag.type.metavar}")
        yield flag, value


def read_flags(
    words: Sequence[str],
    flags: Sequence[Option],
    short: Collection[str],
    positional: str | None = None,
) -> dict[str, Any]:
    """The values of the flags that were typed, by field name."""
    given: dict[str, Any] = {}
    pairs = list(_pairs(words, {flag.name: flag for flag in flags}, short))
    if any(flag is HELP for flag, _ in pairs):
        return {"help": True}
    braces = "; if you typed a {list}, quote it"
    for flag, text in pairs:
        if flag is None:
            if positional is None or positional in given:
                raise BadInput(f"unexpected word {text!r}: flags start with --{braces}")
            given[positional] = text
            continue
        try:
            value = flag.type.read(text)
        except BadInput:
            raise
        except ValueError:
            raise flag.refusal(text) from None
        if flag.repeatable:
            value = tuple(dict.fromkeys((*given.get(flag.field, ()), value)))
        elif flag.field in given:
            hint = braces if flag.type.metavar == "LIST" else ""
            raise BadInput(f"option '--{flag.name}' cannot be specified more than once{hint}")
        given[flag.field] = value
    return given


class FlagCommand(click.Command):
    """A command whose callback receives only the flags that were typed, as `given`."""

    def __init__(
        self,
        name: str,
        sections: Sections,
        positional: str | None = None,
        cell: str = "",
        **settings: Any,
    ) -> None:
        """With a `cell`, the help lists only what can matter to it."""
        super().__init__(name, add_help_option=False, **settings)
        self.sections, self.positional, self.short = sections, positional, upstream_flags(name)
        self.cell = cell

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = [HELP, *(flag for section in self.sections.values() for flag in section)]
        given = read_flags(args, flags, self.short, self.positional)
        if "help" in given:
            click.echo(ctx.get_help())
            ctx.exit()
        if given.get("inject_fault") == "list":
            Terminal().show_faults()
            ctx.exit()
        ctx.params["given"] = given
        return []

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, flags in self.sections.items():
            with formatter.section(title):
                listed = listed_flags(self.cell, flags) if self.cell else flags
                rows = [(f"--{f.name} {f.type.metavar}", f.described) for f in listed]
                formatter.write_dl([(usage.strip(), text) for usage, text in rows], col_max=32)
