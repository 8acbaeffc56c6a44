"""Opens a file of named arrays, of whichever kind it is. Only PyTorch ever unpickles."""

import json
import math
import shlex
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from ..spec.cells import is_users
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.tensors import Array
from .checkpoints import open_checkpoint, open_safetensors
from .dump import DUMP_FORMAT, TYPED_STATES_FORMAT
from .stored import INTEGERS, Entries, Stored, add_entry

_EXPECTED = "give a .npz or .safetensors file, a PyTorch checkpoint, or a folder of .npy files"
_ZIP, _PICKLE = b"PK", b"\x80"
_OLD_CHECKPOINT = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # PyTorch's magic number, pickled


class Archive(NamedTuple):
    entries: Entries
    settings: dict[str, Any]  # the layer's, if --dump or --kernel-command wrote them
    checksums: dict[str, Any]  # of the outputs as --dump saved them
    data_set: str = ""  # if --dump wrote it
    typed: bool = False  # its types are the model's own; in numpy's files they are often widened


def read_npy(path: Path) -> Array:
    entry = _npy_entry(path.name, lambda: path.open("rb"), math.inf)
    if entry.type == "object":
        entry.require_numbers()
    return entry.read()


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as problem:  # a damaged header or stream can raise almost anything
        raise BadInput(f"{name} is not a whole .npy file ({problem}); save it again") from None


def _npy_entry(name: str, opener: Callable[[], IO[Any]], size: float) -> Stored:
    form = np.lib.format
    with _reporting_damage(name), opener() as file:
        old = form.read_magic(file) == (1, 0)
        shape, _, dtype = (form.read_array_header_1_0 if old else form.read_array_header_2_0)(file)
        needed = 0 if dtype.hasobject else file.tell() + math.prod(shape) * dtype.itemsize
        if needed > size or min(shape, default=0) < 0:
            raise ValueError(f"{size:,} bytes cannot hold the shape {shape}")

    def read() -> Array:
        with _reporting_damage(name), opener() as file:
            return np.asarray(form.read_array(file, allow_pickle=False))

    return Stored(name, shape, "object" if dtype.hasobject else dtype.name, read)


@contextmanager
def open_archive(location: str, skip_objects: bool = False) -> Iterator[Archive]:
    """Its entries can be read until the block ends. `skip_objects` is for `open_checkpoint`."""
    with ExitStack() as stack:
        try:
            archive = _open(Path(location), stack, skip_objects)
        except OSError as problem:
            raise BadInput(f"{problem.strerror or problem}; {_EXPECTED}") from None
        if not archive.entries:
            raise BadInput(f"it holds no arrays; {_EXPECTED}")
        yield archive


def _open(path: Path, stack: ExitStack, skip_objects: bool) -> Archive:
    if path.is_dir():
        files = (file for file in sorted(path.iterdir()) if _is_array(file))
        found = (_npy_entry(f.stem, partial(open, f, "rb"), f.stat().st_size) for f in files)
        described = path / "layer.json"
        return _archive_of(found, described.read_bytes() if described.is_file() else None)
    with path.open("rb") as file:
        start = file.read(32)
    suffix = path.suffix.lower()
    if zipfile.is_zipfile(path) and (start.startswith(_ZIP) or suffix == ".npz"):
        return _open_zip(path, stack, skip_objects)
    if suffix == ".onnx":
        command = shlex.join([PROGRAM, "model", str(path)])
        raise BadInput(f"an ONNX model has a command of its own; run: {command}")
    if _OLD_CHECKPOINT in start:
        return Archive(open_checkpoint(path, mappable=False), {}, {}, typed=True)
    if suffix == ".safetensors" or start[7:9] == b"\0{":  # after the length of its header
        return Archive(open_safetensors(path, stack), {}, {}, typed=True)
    if start.startswith(_PICKLE):
        raise BadInput(f"it is a pickle, which is never loaded; {_EXPECTED}")
    if start.startswith(_ZIP):
        raise BadInput("it is not a whole .npz file or PyTorch checkpoint; fetch or save it again")
    raise BadInput(f"it is not a whole .npz file, nor of another known kind; {_EXPECTED}")


def _is_array(path: Path | PurePosixPath) -> bool:
    return path.suffix.lower() == ".npy" and not path.name.startswith(".")  # macOS adds ._ files


def _open_zip(path: Path, stack: ExitStack, skip_objects: bool) -> Archive:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as problem:
        raise BadInput(f"it is not a whole .npz file ({problem}); save it again") from None
    members = [(PurePosixPath(info.filename), info) for info in archive.infolist()]
    names = {member.name for member, _ in members}
    if "constants.pkl" in names:
        raise BadInput(
            "it is a TorchScript program, which is never loaded; where you trust it, run "
            "torch.save(torch.jit.load(path).state_dict(), other_path)"
        )
    if "data.pkl" in names:
        entries = open_checkpoint(path, mappable=True, skip_objects=skip_objects)
        return Archive(entries, {}, {}, typed=True)
    return _archive_of(
        _npy_entry(member.stem, partial(archive.open, info), info.file_size)
        for member, info in members
        if _is_array(member)
    )


def _archive_of(found: Iterator[Stored], description: bytes | None = None) -> Archive:
    """Sets apart the entries in which --dump describes the others."""
    entries: Entries = {}
    for entry in found:
        add_entry(entries, entry)
    saved = _json_object(entries, "layer", "the layer's description", description)
    if saved.get("format") == DUMP_FORMAT and is_users(saved.get("cell")):
        saved.pop("state_type", None)
    versions = [saved.pop("format", DUMP_FORMAT)]
    if stated := entries.pop("format", None):
        if stated.type not in (*INTEGERS, "float32", "float64") or math.prod(stated.shape) != 1:
            raise BadInput(f"its entry `format` should be the number {DUMP_FORMAT}; remove it")
        versions.append(stated.read().item())
    for version in versions:
        if version not in (DUMP_FORMAT, TYPED_STATES_FORMAT):
            raise BadInput(f"it has format {version!r}, not {DUMP_FORMAT}; upgrade rnn-harness")
    checksums = _json_object(entries, "checksums", "its entry `checksums`")
    dumped = "data_set" in entries and entries["data_set"].type.startswith("str")
    data_set = str(entries.pop("data_set").read()) if dumped else ""
    return Archive(entries, saved, checksums, data_set)


def _json_object(
    entries: Entries, name: str, what: str, text: bytes | str | None = None
) -> dict[str, Any]:
    entry = entries.pop(name, None)
    if entry and entry.type == "object":
        entry.require_numbers()
    if text is None:
        text = str(entry.read()) if entry else ""
    try:
        document = json.loads(text or "{}")  # bytes may have any Unicode encoding
    except (ValueError, RecursionError) as problem:
        raise BadInput(f"{what} is not JSON ({problem}); mend or remove it") from None
    if not isinstance(document, dict):
        raise BadInput(f"{what} must be a JSON object; mend or remove it")
    return document
