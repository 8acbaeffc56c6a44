"""Indicators of progress, which appear only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share of the work just finished.

    The bar appears only once the work has proved long.
    """
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    due, done = time.monotonic() + _PATIENCE_SECONDS, 0.0
    show: Callable[[], None] | None = None

    def start() -> Callable[[], None]:
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = stack.enter_context(bar).add_task(label, total=1)
        return lambda: bar.update(task, completed=done)

    def advance(share: float) -> None:
        nonlocal due, done, show
        done += share
        if time.monotonic() > due:
            show = show or start()
            show()
            due = time.monotonic() + 0.1

    with ExitStack() as stack:
        yield advance


@contextmanager
def spinner(label: str) -> Iterator[None]:
    """For work of unknown length."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(label, spinner="line"):
        yield
