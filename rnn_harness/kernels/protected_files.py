"""Which files a kernel reads, so that no output of the run replaces one."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..files.writing import identity
from ..spec.case import KernelOptions
from ..spec.errors import BadInput
from ..spec.function_case import FunctionOptions
from ..spec.words import split_words

_VARIABLE = "RNN_HARNESS_WATCH"  # reaches a worker, however many processes lie between
_EVENTS = {"open", "exec", "import", "ctypes.dlopen", "subprocess.Popen", "os.system"}


def files_named(options: KernelOptions) -> Iterator[str]:
    """Every part of the flags that may be a path."""
    others = (options.reference, options.args) if isinstance(options, FunctionOptions) else ()
    for spec in filter(None, (options.kernel, *others)):
        yield spec.rpartition(":")[0]
    with suppress(BadInput, ValueError, IndexError):  # starting the program reports these
        words = split_words(options.kernel_command or "")
        yield shutil.which(words[0]) or words[0]
        for word in words[1:]:
            yield from paths_in(word)


def paths_in(word: str) -> list[str]:
    """Possible paths in a word: FILE, --weights=FILE, -wFILE, @FILE or a script for `sh -c`."""
    parts = [word, word.partition("=")[2], *re.split(r"""[\s=,:;@<>|&()'"]+""", word)]
    return parts + [part[2:] for part in parts if part.startswith("-")]


def in_use(output: str) -> BadInput:
    return BadInput(f"{output} is a file that the run reads; give another path")


class Watch:
    """Learns which of some files the Python kernels use, until it is closed."""

    def __init__(self, files: dict[str, str]) -> None:
        """`files` has the words that name each file, by its identity."""
        self._folder = tempfile.TemporaryDirectory(prefix="rnn-harness-")
        os.environ[_VARIABLE] = json.dumps([self._folder.name, files])

    def used(self, path: str) -> bool:
        return identity(path) in os.listdir(self._folder.name)

    def close(self) -> None:
        del os.environ[_VARIABLE]
        self._folder.cleanup()


def start_watching() -> Collection[str]:
    """The worker's side of a Watch. The result grows by the words for each file that is used."""
    folder, files = json.loads(os.environ.pop(_VARIABLE, '["", {}]'))
    used: set[str] = set()

    def notice(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            for key in files.keys() & map(identity, _paths_of(event, arguments)):
                used.add(files[key])
                with suppress(OSError):
                    Path(folder, key).touch()  # this outlasts a crash

    if files:
        sys.addaudithook(notice)
    return used


def _paths_of(event: str, arguments: tuple[Any, ...]) -> list[str]:
    if event == "exec":  # a module's source is not opened if its bytecode is cached
        return [getattr(arguments[0], "co_filename", "")]
    subject = arguments[1 if event in ("import", "subprocess.Popen") else 0]
    items = subject if isinstance(subject, list | tuple) else [subject]
    words = [os.fsdecode(item) for item in items if isinstance(item, str | bytes | os.PathLike)]
    if event in ("subprocess.Popen", "os.system"):
        return [path for word in words for path in paths_in(word)]
    return words
