"""A child process that is always cleaned up, together with anything it started."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any, Union

from ..spec.errors import KernelFailure

STDERR = 2  # a kernel's chatter goes here, so that stdout can hold a report


def start(
    arguments: Sequence[str], log: IO[bytes] | None, **streams: Any
) -> subprocess.Popen[bytes]:
    """What it prints goes to `log`, or else to our stderr."""
    sink = STDERR if log is None else log
    streams = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink} | streams
    return subprocess.Popen(arguments, start_new_session=True, **streams)


class Forked:
    """A copy of this process that runs `main`, with pipes and the methods of a Popen.

    It starts some thirty times faster than a new interpreter, which matters to a suite that wants
    a fresh process for every failure. The parent must never have loaded the kernel itself.
    """

    def __init__(self, main: Callable[[], None], log: IO[bytes] | None) -> None:
        (child_in, our_out), (our_in, child_out) = os.pipe(), os.pipe()
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                signal.signal(signal.SIGINT, signal.default_int_handler)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                for target, source in enumerate(
                    (child_in, child_out, log.fileno() if log else STDERR)
                ):
                    os.dup2(source, target)
                for descriptor in (child_in, child_out, our_in, our_out):
                    os.close(descriptor)
                main()
                os._exit(0)
            finally:
                os._exit(1)
        os.close(child_in)
        os.close(child_out)
        self.stdin, self.stdout = os.fdopen(our_out, "wb"), os.fdopen(our_in, "rb")

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout: float = math.inf) -> None:
        deadline = time.monotonic() + timeout
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


Process = Union["subprocess.Popen[bytes]", Forked]


def stop(process: Process) -> None:
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def crashed(code: int) -> KernelFailure:
    if code >= 0:
        return KernelFailure(f"the kernel's process exited with code {code}")
    names = {number.value: number.name for number in signal.Signals}
    return KernelFailure(f"the kernel crashed: killed by {names.get(-code, f'signal {-code}')}")


class Timeout(KernelFailure):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"the kernel timed out after {seconds:g} s; if it is only slow, raise --timeout"
        )
