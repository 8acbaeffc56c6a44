"""Puts a failure on the screen first, and only then searches for its cause."""

from collections.abc import Callable

from ..reports.sentences import word
from ..reports.terminal import Search, Terminal
from ..spec.findings import Finding, Findings
from .progress import spinner


def attempt(search: Search, found: Findings) -> BaseException | None:
    """Returns what stopped the search, if anything did. That loses nothing but the diagnosis."""
    try:
        search()
    except (KeyboardInterrupt, MemoryError) as stop:
        cause = "ran out of memory" if isinstance(stop, MemoryError) else "was interrupted"
        found.warnings.append(Finding("search-stopped", cause))
        return stop.with_traceback(None)  # whose frames hold the search's arrays
    return None


def show_and_report(
    terminal: Terminal,
    found: Findings,
    search: Search | None,
    show: Callable[[Search], None],
    write_reports: Callable[[], None],
) -> None:
    """Ends a single run. `show` calls its argument once the verdict is on the screen."""
    pending = [search] if search else []

    def search_once() -> None:
        if not pending:
            return
        shown = len(found.warnings)
        with spinner("searching for the cause; Ctrl-C skips this"):
            attempt(pending.pop(), found)
        for warning in found.warnings[shown:]:
            terminal.warn(word(warning))

    if not search:  # first, since whoever reads the terminal's lines may be slow
        write_reports()
    try:
        show(search_once)
    except OSError:  # stdout is gone, but the reports still hold the diagnosis
        search_once()
        raise
    finally:
        if search:
            write_reports()
