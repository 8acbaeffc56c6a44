"""Opens .safetensors files and PyTorch checkpoints, each with its own library."""

import importlib
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..host.resources import memory_limit
from ..spec.errors import BadInput
from ..spec.tensors import Array
from .stored import Entries, Stored, add_entry

_SAFETENSORS_TYPES = {"BF16": "bfloat16"} | {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in (("F", "float"), ("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}
# Before it, a crafted file could run code in spite of weights_only: CVE-2026-24747.
_SAFE_TORCH = "2.10"
_RESAVE = "where you trust it, load it and run torch.save(model.state_dict(), path)"
_DEEPEST = 32


def _library(module: str, extra: str, need: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BadInput(
            f"{need} needs {module}; in the rnn-harness checkout, run: pip install '.[{extra}]'"
        ) from None


def _first_sentence(problem: Exception) -> str:
    return re.split(r"\n|\. ", str(problem))[0] or type(problem).__name__


def open_safetensors(path: Path, stack: ExitStack) -> Entries:
    safetensors = _library("safetensors", "safetensors", "a .safetensors file")
    try:
        file = stack.enter_context(safetensors.safe_open(path, framework="numpy"))
    except safetensors.SafetensorError as problem:
        raise BadInput(
            f"it is not a whole .safetensors file ({_first_sentence(problem)}); fetch it again"
        ) from None

    def read(name: str, type_name: str) -> Array:
        if type_name != "bfloat16":
            return np.asarray(file.get_tensor(name))
        _library("ml_dtypes", "safetensors", "bfloat16")  # which teaches numpy that type
        return np.asarray(file.get_tensor(name), np.float32)

    entries = {}
    for name in file.keys():  # noqa: SIM118 (it is not a dict)
        view = file.get_slice(name)
        kind = _SAFETENSORS_TYPES.get(view.get_dtype(), view.get_dtype())
        entries[name] = Stored(name, tuple(view.get_shape()), kind, partial(read, name, kind))
    return entries


class _Skipped:
    """Takes the place of a class or function that a pickle names, so that none is ever called."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def open_checkpoint(path: Path, mappable: bool, skip_objects: bool = False) -> Entries:
    """Nested keys are joined by dots. Only the zip format can be mapped rather than read.

    Training scripts save settings and metrics beside the weights. With `skip_objects` those are
    left out, and not refused. PyTorch's own objects may hold weights, so they never are.
    """
    need = "it is a pickle, which is never loaded but through weights_only, and that"
    torch = _library("torch", "torch", need)
    if torch.__version__ < _SAFE_TORCH:  # PyTorch's own kind of string compares as a version
        raise BadInput(
            f"{need} is unsafe before PyTorch {_SAFE_TORCH}; upgrade it, or use .safetensors"
        )
    if not mappable and path.stat().st_size > (limit := memory_limit()):
        raise BadInput(f"it is larger than the memory limit of {limit / 2**30:.1f} GiB")
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if skip_objects else []
        skipped = [(_Skipped, name) for name in names if not name.startswith("torch.")]
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(skipped):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except Exception as problem:  # a damaged file can raise almost anything
        named = re.search(r"GLOBAL (\S+)", str(problem))
        if named and named[1] == "torch.ScriptObject":
            raise BadInput(
                "it holds packed objects, as a quantised module does, and such pickles are never "
                "loaded; save the float module's state_dict"
            ) from None
        if named or isinstance(problem, pickle.UnpicklingError):
            what = named[1] if named else "more than tensors, or is damaged"
            raise BadInput(
                f"it holds {what}, and such pickles are never loaded; {_RESAVE}"
            ) from None
        raise BadInput(
            f"it is not a whole PyTorch checkpoint ({_first_sentence(problem)}), and other "
            "pickles are never loaded; fetch or save it again"
        ) from None
    if not isinstance(content, Mapping | list | tuple):
        raise BadInput("its content has no name; save a dict, such as a state_dict")
    entries: Entries = {}
    for name, value in _leaves((), content, set()):
        add_entry(entries, _entry(name, value, torch))
    return entries


def _leaves(keys: tuple[str, ...], value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """A container is entered once, since a pickle can hold one many times, or within itself."""
    nested = isinstance(value, Mapping | list | tuple) and not _is_numbers(value)
    if not nested or id(value) in seen or len(keys) > _DEEPEST:
        yield ".".join(keys), value
        return
    seen.add(id(value))
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves((*keys, str(key)), item, seen)


def _is_numbers(value: Any) -> bool:
    """Whether it is a plain list of numbers, such as lengths."""
    return isinstance(value, list | tuple) and all(type(each) in (int, float) for each in value)


def _entry(name: str, value: Any, torch: Any) -> Stored:
    if _is_numbers(value):
        return Stored.of(name, np.array(value))
    if not isinstance(value, torch.Tensor) or value.is_nested:
        return Stored(name, (), f"Python's {type(value).__name__}", lambda: np.empty(0))

    def read() -> Array:
        if value.is_meta:
            raise BadInput(f"{name} is on the meta device, so it has no values; save real ones")
        dense = value.detach().to_dense()
        return np.asarray((dense.float() if kind == "bfloat16" else dense).numpy(force=True))

    kind = str(value.dtype).removeprefix("torch.")
    return Stored(name, tuple(value.shape), kind, read)
