"""Runs a kernel that is a program in any language, through a folder of files."""

import io
import json
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from ...data.output_checks import UNREAD
from ...files.archive import read_npy
from ...files.dump import layer_document
from ...spec.errors import BadInput
from ...spec.findings import Finding, KernelFailure
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, outputs_of
from ...spec.words import split_words
from ..interface import require_unchanged
from ..unknown_outputs import stand_in
from . import managed_process
from .log import Log

EXIT_NOT_IMPLEMENTED = 77  # the usual code for a skipped test
# From a shell, env or the dynamic loader; and Windows' code for a missing DLL.
_EXITS_NOT_STARTED = (126, 127, 0xC0000135)
_MAKE_ROOM = "raise `ulimit -f`, or set TMPDIR to a folder with room"


class Program:
    def __init__(self, command: str, timeout: float, log: Log | None = None) -> None:
        self.command, self.timeout, self.log = command, timeout, log or Log(echo=True)
        self._has_started = False

    def start(self) -> None:
        try:
            self.arguments = split_words(self.command)
        except BadInput as problem:
            raise BadInput(f"--kernel-command: {problem}") from None
        if not self.arguments or not shutil.which(self.arguments[0]):
            raise BadInput(
                f"--kernel-command: {''.join(self.arguments[:1])!r} is not a program that can be "
                "run; give its path, such as ./kernel (no shell is used)"
            )

    def refresh(self) -> None:
        """Does nothing, since every call has a process of its own."""

    def close(self) -> None:
        if self.log.echo:
            self.log.close()

    def __call__(self, layer: Layer, inputs: Mapping[str, Array]) -> Arrays:
        self.start()
        with ExitStack() as stack:
            folder = _write_call(stack, layer, inputs)
            self._run(folder)
            wanted = {*inputs, *outputs_of(layer)}
            paths = sorted(folder.glob("[!.]*.npy"))
            found = {
                path.stem: (_read if path.stem in wanted else _shape_only)(path) for path in paths
            }
        require_unchanged({n: array for n, array in inputs.items() if n in found}, found)
        return {tensor: array for tensor, array in found.items() if tensor not in inputs}

    def _run(self, folder: Path) -> None:
        try:
            process = managed_process.start([*self.arguments, str(folder)], self.log)
        except OSError as problem:
            raise BadInput(
                f"--kernel-command: cannot run {self.arguments[0]}: {problem.strerror}"
            ) from None
        try:
            code = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise managed_process.timed_out(self.timeout) from None
        finally:
            managed_process.stop(process)
        if code in _EXITS_NOT_STARTED and not self._has_started:
            raise BadInput(
                f"--kernel-command: {self.arguments[0]} exited with code {code}, so a program or "
                "a library that it needs is missing; run it by hand to see which"
            )
        self._has_started = True
        if code == EXIT_NOT_IMPLEMENTED:
            raise NotImplementedError(f"the program exited with code {code}")
        if hasattr(signal, "SIGXFSZ") and code == -signal.SIGXFSZ:  # no fault of the kernel's
            raise BadInput(f"--kernel-command: a file in {folder} grew too large; {_MAKE_ROOM}")
        if code:
            raise managed_process.crashed(code)


def _write_call(stack: ExitStack, layer: Layer, inputs: Mapping[str, Array]) -> Path:
    """A folder for the program, which lasts as long as the stack."""
    path: Path | str = "a temporary folder"
    try:
        temporary = tempfile.TemporaryDirectory(prefix="rnn-harness-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(temporary))
        (path := folder / "layer.json").write_text(json.dumps(layer_document(layer), indent=1))
        for tensor, array in inputs.items():
            content = io.BytesIO()  # numpy's own writing can miss an error, or lose its cause
            np.save(content, np.ascontiguousarray(array))
            (path := folder / f"{tensor}.npy").write_bytes(content.getbuffer())
    except OSError as problem:
        raise BadInput(
            f"--kernel-command: cannot write {path}: {problem.strerror}; {_MAKE_ROOM}"
        ) from None
    return folder


def _read(path: Path) -> Array:
    try:
        if not path.is_file():  # opening a FIFO would wait for ever
            raise BadInput(f"{path.name} is not a regular file; save it as one")
        return read_npy(path)
    except BadInput as problem:
        raise KernelFailure(Finding("bad-file", problem=str(problem))) from None


def _shape_only(path: Path) -> Array:
    """A stand-in for a file that names no output, and so may hold anything."""
    with suppress(Exception):
        if path.is_file():
            return stand_in(np.load(path, mmap_mode="r").shape)
    return UNREAD
