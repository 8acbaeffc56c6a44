"""Runs generator functions in other processes, and passes on each result as it comes."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from ...host.signals import unwind_on_signals
from ...spec.errors import BadInput
from .runner import KernelRunner

Task = Callable[[KernelRunner, Any], Iterable[Any]]
_MOST_ON_WINDOWS = 60  # it cannot wait on more than 63 handles at once


def _serve(connection: Connection) -> None:
    # Ctrl-C is the parent's to handle. It then sends SIGTERM, and we unwind and stop our kernel.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    unwind_on_signals()
    gc.freeze()  # or the collector would visit every module again and again
    with suppress(KeyboardInterrupt, EOFError, OSError), KernelRunner() as runner:
        while True:
            task, argument = connection.recv()
            try:
                for result in task(runner, argument):
                    connection.send(("result", result))
                connection.send(("done", None))
            except BadInput as problem:
                connection.send(("bad input", str(problem)))


@contextmanager
def _without_spare_threads() -> Iterator[None]:
    """The processes fill the cores already. A kernel keeps its own threads, where races hide."""
    wanted = {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


class Pool:
    def __init__(self, size: int) -> None:
        self._size = min(size, _MOST_ON_WINDOWS) if os.name == "nt" else size
        self._processes: dict[Any, multiprocessing.process.BaseProcess] = {}

    def close(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for connection, process in self._processes.items():
            process.join(5)
            process.kill()
            connection.close()
        self._processes = {}

    def _start(self) -> Any:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        with _without_spare_threads():
            process.start()
        theirs.close()
        self._processes[ours] = process
        return ours

    def stream(self, task: Task, arguments: Iterable[Any]) -> Iterator[Any]:
        """Yields everything that `task` yields for each argument, in no fixed order."""
        idle = list(self._processes)
        busy: set[Any] = set()
        for argument in arguments:
            while not idle and len(self._processes) >= self._size:
                yield from self._collect(busy, idle)
            connection = idle.pop() if idle else self._start()
            connection.send((task, argument))
            busy.add(connection)
        while busy:
            yield from self._collect(busy, idle)

    def _collect(self, busy: set[Any], idle: list[Any]) -> Iterator[Any]:
        connection: Any
        for connection in wait(busy):
            try:
                kind, content = connection.recv()
            except (EOFError, OSError):
                raise BadInput(
                    "a process of the harness died, perhaps for lack of memory; lower --jobs"
                ) from None
            if kind == "bad input":
                raise BadInput(content)
            if kind == "done":
                busy.remove(connection)
                idle.append(connection)
            else:
                yield content
