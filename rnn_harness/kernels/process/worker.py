"""Runs a Python kernel in a process of its own, so that a crash or a hang is only a failure."""

import math
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...data.layouts import strides_of
from ...spec.errors import BadInput
from ...spec.findings import Finding, KernelFailure
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Array, Arrays
from ..interface import OwnNode
from ..tasks import Task
from . import managed_process
from .log import Log
from .managed_process import Stage

_LEAST_SECONDS_TO_LOAD = 60  # importing a framework can take longer than any call

# multiprocessing would import the caller's main script again, which may be the API's user's.
# The worker must run this very copy of the package, wherever it is, and see the same modules.
_BOOT = (
    "import sys; spec, forking, timeout, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from rnn_harness.kernels.process.serve import serve; from {} import load; "
    "serve(load, spec, forking == 'True', float(timeout))"
)


class Worker:
    """The process starts on the first call, and again on the call after it is lost."""

    loader = "rnn_harness.kernels.process.serve"  # the module whose `load` gets the spec

    def __init__(
        self, spec: str, timeout: float, log: Log | None = None, forking: bool = False
    ) -> None:
        self.spec, self.timeout, self.log = spec, timeout, log or Log(echo=True)
        path = [*sys.path, str(Path(__file__).parents[3])]
        boot = _BOOT.format(self.loader)
        self._command = [sys.executable, "-u", "-c", boot, spec, str(forking), str(timeout), *path]
        self._process: subprocess.Popen[bytes] | None = None
        self.forks = False
        self.options: tuple[str, ...] = ()  # as the kernel declares them, once it has started
        self.stage: Stage | None = None  # the last that it announced, within the latest request

    def start(self) -> None:
        if not self._process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = managed_process.start(self._command, self.log, **pipes)
            try:
                patience = max(self.timeout, _LEAST_SECONDS_TO_LOAD)
                self.forks, self.options = self._exchange(timeout=patience)
            except KernelFailure as problem:
                raise self._not_loaded(problem.finding) from None

    def _not_loaded(self, end: Finding) -> BadInput:
        """No case was tried, so none has failed."""
        if end.kind == "timeout":
            cause = f"it took over {end.details['seconds']:g} s; raise --timeout if it is only slow"
        else:
            how = end.subject or f"code {end.details['code']}"
            cause = f"its process ended with {how}; import it in Python to see why"
        return BadInput(f"{self._cannot_load()}: {cause}")

    def _cannot_load(self) -> str:
        return f"--kernel: cannot load {self.spec}"

    def __call__(
        self, layer: Layer, inputs: Mapping[str, Array], own: OwnNode | None = None
    ) -> Arrays:
        request = cell_of(layer).outline, own, layer, inputs, strides_of(inputs)
        outputs: Arrays = self.perform(request)
        return outputs

    def perform(self, request: Task | tuple[Any, ...]) -> Any:
        self.start()
        timeout = math.inf if self.forks else self.timeout  # it times its own forks
        return self._exchange(request, timeout=timeout)

    def refresh(self) -> None:
        """The next call finds the kernel as it was just after its import."""
        if self._process and self.forks:
            self._exchange(None, timeout=math.inf)
        else:
            self.close()

    def close(self, patience: bool = True) -> None:
        """Let it exit by itself, so that it can flush its files, then make sure."""
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdin and process.stdout
        try:
            if patience or self.forks:  # it ends its own forks at once
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.stdin.close()
                    process.wait(managed_process.SECONDS_TO_EXIT)
        finally:
            managed_process.stop(process)
        with suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        if self.log.echo:
            self.log.close()

    def _exchange(self, *requests: Any, timeout: float) -> Any:
        process, replies, self.stage = self._process, [], None
        deadline = time.monotonic() + timeout
        assert process

        def talk() -> None:  # in a thread, since reading and writing a pipe have no timeout
            nonlocal timeout, deadline
            assert process.stdin and process.stdout
            with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
                process.stdin.writelines(map(pickle.dumps, requests))
                process.stdin.flush()
                while isinstance(reply := pickle.load(process.stdout), Stage):
                    self.stage, timeout = reply, math.inf if self.forks else reply.seconds
                    deadline = time.monotonic() + timeout
                replies.append(reply)

        talker = threading.Thread(target=talk, daemon=True)
        try:
            talker.start()
            while not replies and process.poll() is None and time.monotonic() < deadline:
                talker.join(0.05) if talker.is_alive() else time.sleep(0.002)
            if process.poll() is not None:
                talker.join(0.5)  # its last words may still be in the pipe
        finally:
            code = process.poll()
            if not replies:
                self.close(patience=False)
        if not replies:
            raise (
                managed_process.timed_out(timeout)
                if code is None
                else managed_process.crashed(code)
            )
        talker.join()
        if isinstance(replies[0], Exception):
            raise replies[0]
        return replies[0]
