"""Makes any request to stop act as Ctrl-C does, so that kernels end and reports are written."""

import math
import signal
import time

_REQUESTS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_SECONDS_TO_UNWIND = 5


def unwind_on_signals() -> None:
    last = -math.inf

    def unwind(*_: object) -> None:
        nonlocal last
        # One request often arrives twice: from a terminal and its shell, or to a group as well.
        if time.monotonic() > last + _SECONDS_TO_UNWIND:
            last = time.monotonic()
            raise KeyboardInterrupt

    for number in (getattr(signal, name) for name in _REQUESTS if hasattr(signal, name)):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, unwind)
