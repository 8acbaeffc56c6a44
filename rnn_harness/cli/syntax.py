"""Upstream's flag syntax, on top of click."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import click

from ..poplibs.tools import upstream_flags
from ..reports.terminal import Terminal
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.options import Option
from ..spec.values import BOOLEAN, FLAG_NAME, SWITCH
from .guides import Refused, guide_for, listed_flags
from .outputs import Outputs
from .spelling import flag_named, stray_word

Sections = Mapping[str, Sequence[Option]]

_FLAG = re.compile(r"--[^\s=]*(=|$)")  # a quoted list of flags, as --after takes, is a value

HELP = Option("help", SWITCH, "Show the common flags, and examples.")
HELP_ALL = Option("help-all", SWITCH, "Show every flag.")
_REQUESTS = (HELP.name, HELP_ALL.name, "version")  # they end the run, so they cannot be false


def _pairs(
    words: Sequence[str], flags: Mapping[str, Option], short: Collection[str], takes_file: bool
) -> Iterator[tuple[Option | None, str]]:
    """Each flag with its value, and each positional word with None."""
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if HELP.name in flags and (word == "-h" or (word == "help" and not takes_file)):
            word = "--help"
        if not word.startswith("--"):
            yield None, word
            continue
        name, equals, value = word[2:].partition("=")
        flag = flag_named(name, flags, short)
        if flag.name in _REQUESTS:
            if equals:
                raise BadInput(f"option '--{flag.name}' does not take a value")
        elif not equals and remaining and _is_value(flag, remaining[0], takes_file):
            value = remaining.pop(0)
        elif not value and (equals or flag.type.metavar not in (SWITCH.metavar, BOOLEAN.metavar)):
            wanted = flag.type.metavar or flag.type.expected
            raise BadInput(f"option '--{flag.name}' needs a value: {wanted}")
        yield flag, value


def _is_value(flag: Option, word: str, takes_file: bool) -> bool:
    if flag.type.metavar:
        return flag.type is FLAG_NAME or not _FLAG.match(word)
    # After a switch, a file named `1` or `on` is still that file.
    is_truth = bool(word) and BOOLEAN.parse(word) is not None
    return is_truth and not (takes_file and os.path.exists(word))


def read_flags(
    words: Sequence[str],
    flags: Sequence[Option],
    short: Collection[str],
    positional: str | None = None,
) -> dict[str, Any]:
    """The values of the flags that were typed, by field name.

    A switch that is turned off counts as not typed, unless it is the layer's: there it may
    overrule a file.
    """
    given: dict[str, Any] = {}
    by_name = {flag.name: flag for flag in flags}
    pairs = list(_pairs(words, by_name, short, bool(positional)))
    for request in (HELP_ALL, HELP):
        if any(flag is request for flag, _ in pairs):
            return {request.field: True}
    for flag, text in pairs:
        if flag is None:
            if positional is None or positional in given:
                raise stray_word(text, by_name)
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
            hint = "; if you typed a {list}, quote it" if flag.type.metavar == "LIST" else ""
            raise BadInput(f"option '--{flag.name}' cannot be specified more than once{hint}")
        given[flag.field] = value
    switches = {flag.field for flag in flags if not (flag.type.metavar or flag.effect)}
    return {field: value for field, value in given.items() if value or field not in switches}


class FlagCommand(click.Command):
    """A command whose callback receives only the flags that were typed, and its Outputs."""

    refused: Refused = ()  # it reads these only to say why not, so the help leaves them out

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
        self.cell, self.word, self.lists_all = cell, name, False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = [HELP, HELP_ALL, *(flag for section in self.sections.values() for flag in section)]
        given = read_flags(args, flags, self.short, self.positional)
        self.lists_all = HELP_ALL.field in given
        if self.lists_all or HELP.field in given:
            click.echo(ctx.get_help())
            ctx.exit()
        if given.get("inject_fault") == "list":
            Terminal().show_faults(lambda name: ("inject_fault", name) not in self.refused)
            ctx.exit()
        ctx.params["given"] = given
        return []

    def invoke(self, ctx: click.Context) -> int:
        assert self.callback
        return Outputs(ctx.params["given"]).run(self.callback)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        guide = guide_for(self.word)
        with formatter.section("Examples"):
            for purpose, words in guide.examples.items():
                formatter.write(f"  # {purpose}\n  {PROGRAM} {shlex.quote(self.word)} {words}\n")
        sections = {
            title: list(listed_flags(self.cell, flags, self.refused) if self.cell else flags)
            for title, flags in self.sections.items()
        }
        if not self.lists_all:
            common = guide.common.split()
            listed = (flag for flags in sections.values() for flag in flags if flag.name in common)
            sections = {"Common flags": [*listed, HELP_ALL]}
        for title, flags in sections.items():
            rows = [(f"--{f.name} {f.type.metavar}".strip(), f.described) for f in flags]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=32 if self.lists_all else 19)
