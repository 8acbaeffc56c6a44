"""A child process that is always cleaned up, together with anything it started."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...spec.findings import Finding, KernelFailure
from .log import Log

SECONDS_TO_EXIT = 2  # by itself, before it is killed


class Stage(NamedTuple):
    """A worker's word that it has moved on to another part of a request, with its own time-out."""

    name: str
    seconds: float


def start(arguments: Sequence[str], log: Log, **streams: Any) -> subprocess.Popen[bytes]:
    sink = log.fileno()
    streams = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink} | streams
    return subprocess.Popen(arguments, start_new_session=True, **streams)


def stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        kill_descendants(process.pid)
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def kill_descendants(pid: int) -> None:
    """Kills even those in a session of their own, on a system that lists them in /proc."""
    children: dict[int, list[int]] = {}
    for status in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((status / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(status.name))
    doomed = children.pop(pid, [])
    for each in doomed:
        doomed += children.pop(each, [])
        with suppress(ProcessLookupError, PermissionError):
            os.kill(each, signal.SIGKILL)


def crashed(code: int) -> KernelFailure:
    if code >= 0:
        return KernelFailure(Finding("exited", code=code))
    names = {number.value: number.name for number in signal.Signals}
    return KernelFailure(Finding("killed", names.get(-code, f"signal {-code}")))


def timed_out(seconds: float) -> KernelFailure:
    return KernelFailure(Finding("timeout", seconds=seconds))
