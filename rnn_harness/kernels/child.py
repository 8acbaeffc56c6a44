"""A child process that is always cleaned up, together with anything it started."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from ..spec.findings import Finding, KernelFailure

STDERR = 2  # a kernel's chatter goes here, so that stdout can hold a report


def start(
    arguments: Sequence[str], log: IO[bytes] | None, **streams: Any
) -> subprocess.Popen[bytes]:
    """What it prints goes to `log`, or else to our stderr."""
    sink = STDERR if log is None else log
    streams = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink} | streams
    return subprocess.Popen(arguments, start_new_session=True, **streams)


def stop(process: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def crashed(code: int) -> KernelFailure:
    if code >= 0:
        return KernelFailure(Finding("exited", code=code))
    names = {number.value: number.name for number in signal.Signals}
    return KernelFailure(Finding("killed", names.get(-code, f"signal {-code}")))


def timed_out(seconds: float) -> KernelFailure:
    return KernelFailure(Finding("timeout", seconds=seconds))
