"""Fresh copies of a loaded kernel, for a suite that wants one after every failure."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from . import managed_process
from .managed_process import Stage

Announce = Callable[[Stage], None]
Answer = Callable[[Any, Announce], Any]

# What a library imports on first use: PyTorch takes half a second, in its first backward pass.
_LATE_IMPORTS = {
    "torch": "torch.fx.experimental.symbolic_shapes",
    "onnx.reference": "onnx.reference.ops",
}


def import_ahead() -> None:
    """Imports once what every fork would import again."""
    for library in _LATE_IMPORTS.keys() & sys.modules.keys():
        with suppress(Exception):  # the fork will meet it too, if it matters
            importlib.import_module(_LATE_IMPORTS[library])


def open_files() -> set[str] | None:
    """The open descriptors, which a fork would share, a GPU's among them.

    None if a fork would also lose threads or share other processes, or if the system does not say.
    """
    with suppress(ChildProcessError, AttributeError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return None
    with suppress(OSError):
        if len(os.listdir("/proc/self/task")) == 1:
            return set(os.listdir("/proc/self/fd"))
    return None


class Forks:
    """Passes each request to a copy of this process, which itself never calls the kernel."""

    def __init__(self, answer: Answer, timeout: float, requests: int) -> None:
        """`requests` is the descriptor that the harness closes when it gives up on us."""
        self.answer, self.timeout, self.requests = answer, timeout, requests
        self._process: multiprocessing.process.BaseProcess | None = None

    def __call__(self, request: Any, announce: Announce) -> Any:
        if request is None:
            return self._end(managed_process.SECONDS_TO_EXIT)
        if not self._process:
            self._ours, theirs = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("fork").Process(
                None, self._run, args=[theirs]
            )
            self._process.start()
            theirs.close()
        with suppress(OSError, EOFError):
            self._ours.send(request)
            timeout = self.timeout
            while self._ours in wait([self._ours, self.requests], timeout):
                if not isinstance(reply := self._ours.recv(), Stage):
                    return reply
                announce(reply)
                timeout = reply.seconds
            self._end(0)
            return managed_process.timed_out(timeout)
        return managed_process.crashed(self._end(managed_process.SECONDS_TO_EXIT))

    def _run(self, connection: Connection) -> None:
        self._ours.close()
        with suppress(EOFError):
            while True:
                connection.send(self.answer(connection.recv(), connection.send))

    def _end(self, patience: float) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        self._ours.close()
        process.join(patience)
        if process.pid and process.is_alive():
            managed_process.kill_descendants(process.pid)
        process.kill()
        process.join()
        return process.exitcode or 0
