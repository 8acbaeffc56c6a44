"""The harness as a process of its own, for tests of signals and streams."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.paths import ROOT


@contextmanager
def harness(*words, ignoring=(), **streams):
    def set_signals():  # whatever started the tests may have ignored some
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN if number in ignoring else signal.SIG_DFL)

    command = [sys.executable, "-m", "rnn_harness", *map(str, words)]
    settings = {"cwd": ROOT, "start_new_session": True, "preexec_fn": set_signals}
    with subprocess.Popen(command, **settings, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()


def soon(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def pid_in(path):
    assert soon(lambda: path.exists() and path.read_text())
    return int(path.read_text())


def has_ended(pid):
    """A zombie has: whether anything reaps it is up to the system."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True
