"""Writing files so that none is ever left half written."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from ..spec.errors import BadInput

STDOUT = "-"


def _is_special(path: str) -> bool:
    """A device or a pipe, which must be written in place and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


def identity(path: str) -> str:
    """A key that is the same for every name of a file, and empty if there is no file."""
    try:
        status = os.fstat(sys.stdout.fileno()) if path == STDOUT else os.stat(path)
    except (AttributeError, OSError, ValueError):
        return ""
    return f"{status.st_dev}-{status.st_ino}"


def standard_stream(path: str) -> TextIO | None:
    """Our own stdout or stderr, if the path names it. Replacing a log behind it would lose it."""
    if path == STDOUT:
        return sys.stdout
    if identity(path) != identity(os.devnull):
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                if os.path.samestat(os.stat(path), os.fstat(stream.fileno())):
                    return stream
    return None


def is_replaced(path: str) -> bool:
    """Whether writing there does away with a file."""
    return os.path.isfile(path) and not standard_stream(path)


def _scratch_beside(path: str) -> tuple[Path, Path]:
    real = Path(os.path.realpath(path))
    return real, real.with_name(f".{real.name[:100]}.{os.getpid()}.part")


def check_writable(flag: str, path: str) -> None:
    """Fail now, rather than after a long run."""
    if standard_stream(path):
        return
    if os.path.isdir(path) or path.endswith(os.sep):
        raise BadInput(f"--{flag} {path} is a folder; give a file name")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise BadInput(f"--{flag} {path} is read-only; give another path")
    if not _is_special(path):
        try:
            real, scratch = _scratch_beside(path)
            real.exists()  # raises if the name is too long
            scratch.touch()
            scratch.unlink()
        except OSError as problem:
            raise _unwritable(f"--{flag} {path}", problem) from None


def make_folder(flag: str, path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as problem:
        raise _unwritable(f"--{flag} {path}", problem) from None


def _unwritable(what: str, problem: OSError) -> BadInput:
    return BadInput(f"cannot write {what}: {problem.strerror or problem}; give another path")


@contextmanager
def whole_file(path: str) -> Iterator[IO[bytes]]:
    """The file appears, or is replaced, only once all of it has been written."""
    stream = standard_stream(path)
    if stream and stream is sys.stdout:
        yield stream.buffer
        stream.flush()
        return
    real, scratch = _scratch_beside(path)
    in_place = stream or _is_special(path)
    try:
        # sys.stderr would hide a failure, so its descriptor is used.
        place = os.dup(stream.fileno()) if stream else path if in_place else scratch
        with open(place, "wb") as file:
            if not in_place:
                with suppress(OSError):  # there may be nothing to replace
                    shutil.copymode(real, scratch)
            yield file
        if not in_place:
            scratch.replace(real)
    except OSError as problem:
        raise _unwritable(path, problem) from None
    finally:
        if not in_place:
            scratch.unlink(missing_ok=True)


def write_chunks(path: str, chunks: Iterable[str]) -> None:
    with whole_file(path) as file:
        file.writelines(chunk.encode(errors="backslashreplace") for chunk in chunks)


def json_text(document: Any) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def write_json(path: str, document: Any) -> None:
    write_chunks(path, [json_text(document)])
