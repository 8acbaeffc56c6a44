"""Reads named arrays from a .npz file or a folder of .npy files. Nothing is unpickled."""

import json
import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from ..spec.errors import BadInput
from ..spec.tensors import Array, Arrays
from .dump import DUMP_FORMAT, checksum
from .host import memory_limit

_EXPECTED = "give a .npz file or a folder of .npy files"
_FROM_TORCH = "np.savez(path, **{k: v.float().numpy() for k, v in state_dict.items()})"


class Archive(NamedTuple):
    arrays: Arrays
    settings: dict[str, Any]  # the layer's, if --dump or --kernel-command wrote them
    untouched: set[str]  # outputs that are still as --dump saved them


def read_npy(path: Path) -> Array:
    return _read(path.name, lambda: path.open("rb"))


def _read(name: str, opener: Callable[[], IO[bytes]]) -> Array:
    form = np.lib.format
    try:
        with opener() as file:
            old = form.read_magic(file) == (1, 0)
            shape, _, dtype = (form.read_array_header_1_0 if old else form.read_array_header_2_0)(
                file
            )
        if dtype.hasobject:
            raise BadInput(
                f"{name} holds pickled objects, which are never loaded; save plain arrays"
            )
        if math.prod(shape) * dtype.itemsize > (limit := memory_limit()):
            raise BadInput(
                f"{name} has shape {shape}, past the memory limit of {limit / 2**30:.1f} GiB"
            )
        with opener() as file:
            return np.asarray(form.read_array(file, allow_pickle=False))
    except (BadInput, MemoryError):
        raise
    except Exception as problem:  # a damaged header or stream can raise almost anything
        raise BadInput(f"{name} is not a whole .npy file ({problem}); save it again") from None


def read_archive(location: str) -> Archive:
    path = Path(location)
    try:
        arrays = _read_folder(path) if path.is_dir() else _read_zip(path)
        description = str(arrays.pop("layer")) if "layer" in arrays else None
        if (path / "layer.json").is_file():
            settings = json.loads((path / "layer.json").read_bytes())  # any Unicode encoding
        else:
            settings = json.loads(description or "{}")
    except OSError as problem:
        raise BadInput(f"{problem.strerror}; {_EXPECTED}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as problem:
        raise BadInput(
            f"the layer's description is not JSON ({problem}); mend or remove it"
        ) from None
    if not arrays:
        raise BadInput(f"it holds no arrays; {_EXPECTED}")
    if not isinstance(settings, dict):
        raise BadInput("the layer's description must be a JSON object; mend or remove it")
    for version in (
        settings.pop("format", DUMP_FORMAT),
        np.ravel(arrays.pop("format", DUMP_FORMAT))[0],
    ):
        if version != DUMP_FORMAT:
            raise BadInput(f"it has format {version}, not {DUMP_FORMAT}; upgrade rnn-harness")
    own = [name for name in arrays if name in ("data_set", "checksums") or name.startswith("ref_")]
    tensors = {name: array for name, array in arrays.items() if name not in own}
    return Archive(tensors, settings, _untouched(tensors, str(arrays.get("checksums", "{}"))))


def _untouched(arrays: Arrays, checksums: str) -> set[str]:
    try:
        saved = dict(json.loads(checksums))
    except (TypeError, ValueError):
        raise BadInput("its checksums are not a JSON object; remove that entry") from None
    numeric = (name for name in saved.keys() & arrays.keys() if arrays[name].dtype.kind in "fiu")
    return {name for name in numeric if checksum(arrays[name]) == saved[name]}


def _is_array(path: Path | PurePosixPath) -> bool:
    return path.suffix.lower() == ".npy" and not path.name.startswith(".")  # macOS adds ._ files


def _read_folder(folder: Path) -> Arrays:
    return {path.stem: read_npy(path) for path in sorted(folder.iterdir()) if _is_array(path)}


def _read_zip(path: Path) -> Arrays:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise BadInput(f"it is not a whole .npz file; {_EXPECTED}") from None
    with archive:
        members = [PurePosixPath(name) for name in archive.namelist()]
        if any(member.suffix == ".pkl" for member in members):
            raise BadInput(f"it is a pickle, which is never loaded; convert it with {_FROM_TORCH}")
        if sum(info.file_size for info in archive.infolist()) > (limit := memory_limit()):
            raise BadInput(f"it unpacks to more than the memory limit of {limit / 2**30:.1f} GiB")
        arrays = {}
        for name, member in zip(archive.namelist(), members, strict=True):
            if _is_array(member):
                if member.stem in arrays:
                    raise BadInput(f"it has two arrays named {member.stem}; keep one")
                arrays[member.stem] = _read(name, partial(archive.open, name))
        return arrays
