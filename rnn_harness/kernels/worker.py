"""Runs a Python kernel in a process of its own, so that a crash or a hang is only a failure."""

import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..spec.errors import BadInput, KernelFailure
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays
from . import child
from .finding import import_runtime, preload
from .interface import strided_names
from .serve import serve

_LEAST_SECONDS_TO_LOAD = 60  # importing a framework can take longer than any call
_SECONDS_TO_EXIT = 2
_RAISED = {"bad input": BadInput, "failure": KernelFailure, "not implemented": NotImplementedError}

# The worker must run this very copy of the package, wherever it is, and see the same modules.
_BOOT = (
    "import sys; spec, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from rnn_harness.kernels.serve import serve; serve(spec)"
)


class Worker:
    """The process starts on the first call, and again on the call after it is lost."""

    def __init__(
        self, spec: str, timeout: float, log: IO[bytes] | None = None, by_fork: bool = False
    ) -> None:
        self.spec, self.timeout, self.log = spec, timeout, log
        self.by_fork = by_fork and sys.platform == "linux"  # elsewhere system libraries break
        self._process: child.Process | None = None

    def start(self) -> None:
        if self._process:
            return
        if self.by_fork:
            import_runtime(self.spec)
            self._process = child.Forked(lambda: serve(self.spec), self.log)
        else:
            path = [*sys.path, str(Path(__file__).parents[2])]
            arguments = [sys.executable, "-u", "-c", _BOOT, self.spec, *path]
            self._process = child.start(
                arguments, self.log, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        runtimes = self._exchange(None, max(self.timeout, _LEAST_SECONDS_TO_LOAD))
        if self.by_fork:  # so that the next fresh process starts at once
            preload(runtimes)

    def __call__(self, layer: Layer, inputs: Mapping[str, Array]) -> Arrays:
        self.start()
        outputs: Arrays = self._exchange((layer, inputs, strided_names(inputs)), self.timeout)
        return outputs

    def close(self, patience: float = _SECONDS_TO_EXIT) -> None:
        """Let it exit by itself, so that it can flush its files, then make sure."""
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdin and process.stdout
        try:
            if patience:
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.stdin.close()
                    process.wait(patience)
        finally:
            child.stop(process)
        with suppress(OSError):
            process.stdin.close()
        process.stdout.close()

    def _exchange(self, request: Any, timeout: float) -> Any:
        process = self._process
        assert process
        replies: list[tuple[str, Any]] = []

        def talk() -> None:
            assert process.stdin and process.stdout
            with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
                if request is not None:
                    pickle.dump(request, process.stdin)
                    process.stdin.flush()
                replies.append(pickle.load(process.stdout))

        talker = threading.Thread(target=talk, daemon=True)
        deadline = time.monotonic() + timeout
        try:
            talker.start()
            while not replies and process.poll() is None and time.monotonic() < deadline:
                talker.join(0.05) if talker.is_alive() else time.sleep(0.002)
            if process.poll() is not None:
                talker.join(0.5)  # its last words may still be in the pipe
        finally:
            code = process.poll()
            if not replies:
                self.close(patience=0)
        if not replies:
            raise child.Timeout(timeout) if code is None else child.crashed(code)
        talker.join()
        kind, content = replies[0]
        if kind in _RAISED:
            raise _RAISED[kind](content)
        return content
