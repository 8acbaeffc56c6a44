"""Takes whatever a kernel prints, through a pipe that is always read.

So a kernel's print never fails for the state of our stderr, a flood costs neither memory nor disk,
and a process that outlives the kernel does not hold our streams open.
"""

import os
import threading
from contextlib import suppress

_STDERR = 2  # a kernel's chatter goes here, so that stdout can hold a report
_BYTES_KEPT = 16_384
_PIPE_BYTES = 2**20  # a read takes all that the pipe holds, so it never splits a mark


class Log:
    """Keeps the end of the text. With `echo`, all of it also goes to stderr."""

    def __init__(self, echo: bool = False) -> None:
        self.echo = echo
        self._kept = b""
        self._pipe: int | None = None
        self._mark = os.urandom(16)  # we send it through the pipe, to learn when all is read

    def fileno(self) -> int:
        """For a child to write to."""
        if self._pipe is None:
            source, self._pipe = os.pipe()
            self._marks, self._closing = threading.Semaphore(0), threading.Event()
            arguments = (source, self._marks, self._closing)
            threading.Thread(target=self._read, args=arguments, daemon=True).start()
        return self._pipe

    def tail(self) -> str:
        self._catch_up()
        return self._kept.decode(errors="replace")

    def clear(self) -> None:
        self._catch_up()
        self._kept = b""

    def close(self) -> None:
        if self._pipe is not None:
            self._closing.set()
            with suppress(BrokenPipeError):  # an interrupted wait has left a mark that ended it
                self._catch_up()
            os.close(self._pipe)
            self._pipe = None

    def _catch_up(self) -> None:
        if self._pipe is not None:
            if hasattr(os, "set_blocking"):  # Windows has it from Python 3.12
                os.set_blocking(self._pipe, True)  # a child shares this setting
            os.write(self._pipe, self._mark)
            self._marks.acquire()

    def _read(self, source: int, marks: threading.Semaphore, closing: threading.Event) -> None:
        with open(source, "rb", buffering=0) as pipe:
            while chunk := pipe.read(_PIPE_BYTES):
                text = chunk.replace(self._mark, b"")
                marked = len(text) < len(chunk)
                self._kept = (self._kept + text)[-_BYTES_KEPT:]
                with suppress(OSError):
                    while self.echo and text:
                        text = text[os.write(_STDERR, text) :]
                if marked:
                    last = closing.is_set()
                    marks.release()
                    if last:
                        return
