"""Keeps findings on disk, or in memory where the disk will not take them."""

import pickle
import tempfile
from contextlib import suppress
from typing import IO, cast

from ..spec.findings import Findings


class Spool:
    """A full disk, or a limit on the size of files, must not cost the verdict."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        with suppress(OSError):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by close)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, found: Findings) -> int | bytes:
        """Returns what `read` takes: an offset in the file, or else the pickled findings."""
        data = pickle.dumps(found)
        if self._file:
            with suppress(OSError):
                offset = self._file.seek(0, 2)
                if self._file.write(data) == len(data):
                    return offset
        return data

    def read(self, stored: int | bytes) -> Findings:
        if isinstance(stored, bytes):
            return cast(Findings, pickle.loads(stored))
        assert self._file
        self._file.seek(stored)
        return cast(Findings, pickle.load(self._file))
