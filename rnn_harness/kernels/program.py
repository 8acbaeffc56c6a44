"""Runs a kernel that is a program in any language, through a folder of files."""

import json
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..data.archive import read_npy
from ..data.dump import layer_document
from ..data.outputs import UNREAD
from ..spec.errors import BadInput
from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, outputs_of
from . import child
from .interface import require_unchanged
from .log import Log
from .unread import stand_in

EXIT_NOT_IMPLEMENTED = 77  # the usual code for a skipped test
_EXITS_NOT_STARTED = (126, 127)  # from a shell, env or the dynamic loader


class Program:
    def __init__(self, command: str, timeout: float, log: Log | None = None) -> None:
        self.command, self.timeout, self.log = command, timeout, log or Log(echo=True)
        self._has_started = False

    def start(self) -> None:
        try:
            self.arguments = shlex.split(self.command)
        except ValueError as problem:
            raise BadInput(f"--kernel-command: {problem}; check its quotes") from None
        if not self.arguments or not shutil.which(self.arguments[0]):
            raise BadInput(
                f"--kernel-command: {''.join(self.arguments[:1])!r} is not a program that can be "
                "run; give its path, such as ./kernel (no shell is used)"
            )

    def refresh(self) -> None:
        """Every call has a process of its own."""

    def close(self) -> None:
        if self.log.echo:
            self.log.close()

    def __call__(self, layer: Layer, inputs: Mapping[str, Array]) -> Arrays:
        self.start()
        with tempfile.TemporaryDirectory(prefix="rnn-harness-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / "layer.json").write_text(json.dumps(layer_document(layer), indent=1))
            for tensor, array in inputs.items():
                np.save(folder / f"{tensor}.npy", np.ascontiguousarray(array))
            self._run(folder)
            wanted = {*inputs, *outputs_of(layer)}
            paths = sorted(folder.glob("[!.]*.npy"))
            found = {path.stem: (_read if path.stem in wanted else _skim)(path) for path in paths}
        require_unchanged({n: array for n, array in inputs.items() if n in found}, found)
        return {tensor: array for tensor, array in found.items() if tensor not in inputs}

    def _run(self, folder: Path) -> None:
        try:
            process = child.start([*self.arguments, str(folder)], self.log)
        except OSError as problem:
            raise BadInput(
                f"--kernel-command: cannot run {self.arguments[0]}: {problem.strerror}"
            ) from None
        try:
            code = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise child.timed_out(self.timeout) from None
        finally:
            child.stop(process)
        if code in _EXITS_NOT_STARTED and not self._has_started:
            raise BadInput(
                f"--kernel-command: {self.arguments[0]} exited with code {code}, so a program or "
                "a library that it needs is missing; run it by hand to see which"
            )
        self._has_started = True
        if code == EXIT_NOT_IMPLEMENTED:
            raise NotImplementedError(f"the program exited with code {code}")
        if code:
            raise child.crashed(code)


def _read(path: Path) -> Array:
    try:
        if not path.is_file():  # opening a FIFO would wait for ever
            raise BadInput(f"{path.name} is not a regular file; save it as one")
        return read_npy(path)
    except BadInput as problem:
        raise KernelFailure(Finding("bad-file", problem=str(problem))) from None


def _skim(path: Path) -> Array:
    """Only the shape, of a file that names no output and may hold anything."""
    with suppress(Exception):
        if path.is_file():
            return stand_in(np.load(path, mmap_mode="r").shape)
    return UNREAD
