"""Keeps findings on disk, or in memory where the disk will not take them."""

import pickle
import tempfile
from contextlib import suppress
from typing import IO, cast

from ..spec.findings import Findings


class Spool:
    """A full disk, or a limit on the size of files, must not cost the verdict."""

    def __init__(self) -> None:
        self._in_memory: list[bytes] = []
        self._file: IO[bytes] | None = None
        with suppress(OSError):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by close)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, found: Findings) -> int:
        """Returns its offset in the file; or, if negative, its place in memory."""
        data = pickle.dumps(found)
        if self._file:
            with suppress(OSError):
                offset = self._file.seek(0, 2)
                if self._file.write(data) == len(data):
                    return offset
        self._in_memory.append(data)
        return -len(self._in_memory)

    def read(self, offset: int) -> Findings:
        if self._file and offset >= 0:
            self._file.seek(offset)
            return cast(Findings, pickle.load(self._file))
        return cast(Findings, pickle.loads(self._in_memory[-offset - 1]))
