"""The entry point: picks the command, and turns its outcome into an exit code."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from .. import __version__
from ..host.signals import unwind_on_signals
from ..spec.errors import BadInput
from ..spec.words import printable

_HELP = ("help", "-h", "--h", "--he", "--hel", "--help")


def run(words: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        return _dispatch(list(words))
    except BadInput as problem:
        print(f"error: {printable(str(problem))}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: this computer ran out of memory; lower the sizes", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _dispatch(words: list[str]) -> int:
    if "--version" in words:
        print(f"rnn-harness {__version__}")
        return 0
    # Imported here, so that Ctrl-C during start-up is handled too.
    import click

    from ..host.threads import one_blas_thread
    from ..spec.cells import DEFAULT_CELL, is_users
    from ..spec.values import folded
    from .guides import OVERVIEW
    from .outputs import void_older_reports
    from .spelling import COMMANDS, OTHER_COMMANDS, unknown_command

    if words and words[0] in _HELP:  # `help lstm` is `lstm --help`
        named = [word for word in words[1:2] if is_users(word) or folded(word) in COMMANDS]
        words = [*named, "--help", *words[1 + len(named) :]]
    if words == ["--help"]:
        print(OVERVIEW)
        return 0
    if not words:  # upstream's error follows
        print(OVERVIEW, end="\n\n", file=sys.stderr)
    if not {"-h", "--help", "--help-all"}.intersection(words):
        void_older_reports(words)
    name = None
    if words and not words[0].startswith("-"):
        word = words.pop(0)
        if not (name := word if is_users(word) else COMMANDS.get(folded(word))):
            raise unknown_command(word)
    # Only the command in use is imported.
    module = import_module(f".{name if name in OTHER_COMMANDS else 'layer'}_command", __package__)
    command = module.command(name or DEFAULT_CELL)
    usage_name = f"rnn-harness {name or f'[{DEFAULT_CELL}]'}"
    try:
        context = command.make_context(usage_name, words, max_content_width=100)
        with context, one_blas_thread():
            return int(command.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code


class _QuietStderr(io.FileIO):
    """Stderr that ignores errors in writing, since a lost remark changes no verdict."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class _NamedStdout(io.FileIO):
    """A redirected stdout whose errors name it, since they would otherwise name no file."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as problem:
            problem.filename = "stdout"
            raise


def main() -> NoReturn:
    unwind_on_signals()
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # closed by whoever started us
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, stream).reconfigure(errors="backslashreplace")
    remarks = _QuietStderr(sys.stderr.fileno(), "w", closefd=False)
    sys.stderr = io.TextIOWrapper(
        remarks, sys.stderr.encoding, "backslashreplace", write_through=True
    )
    if not sys.stdout.isatty():
        results = io.BufferedWriter(_NamedStdout(sys.stdout.fileno(), "w", closefd=False))
        kept = sys.stdout  # collecting it could close the descriptor
        sys.stdout = io.TextIOWrapper(
            results, kept.encoding, "backslashreplace", line_buffering=True
        )
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except OSError as problem:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141  # what a shell reports for a closed pipe
        if not isinstance(problem, BrokenPipeError):
            print(f"error: {printable(str(problem))}", file=sys.stderr)
            code = 2
    gc.freeze()  # or Python spends a twentieth of a short run collecting garbage as it exits
    sys.exit(code)
