"""Finds the function that a --kernel value names."""

import importlib
import os
import sys
from functools import reduce
from types import ModuleType
from typing import Any, cast

from ..spec.errors import BadInput
from ..spec.importing import import_place
from .interface import Kernel, describe_exception

_ONNX_KERNELS = ("onnxruntime", "onnx.reference")
_LITERT_KERNELS = {
    "litert": "optimised",
    "litert:reference": "reference",
    "litert:stream": "stream",
}
_FORMS = (
    "file.py:function, module:function, torch, torch:DEVICE, onnxruntime, onnx.reference, litert, "
    "litert:reference or litert:stream"
)


def find_kernel(spec: str) -> Kernel:
    if spec.partition(":")[0] == "torch":
        require_extra("torch", "torch")
        from .adapters.pytorch import on_device

        return on_device(spec.partition(":")[2] or "cpu")
    if spec in _ONNX_KERNELS:
        require_extra("onnxruntime", "onnx", spec)
        from .adapters import onnx_runtimes

        return onnx_runtimes.runtime if spec == "onnxruntime" else onnx_runtimes.reference
    if spec in _LITERT_KERNELS:
        require_extra("litert", "ai_edge_litert.interpreter")
        from .adapters import litert_kernel

        return cast(Kernel, getattr(litert_kernel, _LITERT_KERNELS[spec]))
    place, _, name = spec.rpartition(":")
    if not place or not name:
        raise BadInput(f"--kernel must be {_FORMS}; not {spec!r}")
    kernel = _attribute(_load(place, "--kernel"), place, name, "--kernel")
    if not callable(kernel):
        raise BadInput(f"--kernel: {name} in {place} is not a function")
    return cast(Kernel, kernel)


def find_named(spec: str, flag: str) -> Any:
    """Imports no file twice, as that would draw a module's weights anew."""
    place, _, name = spec.rpartition(":")
    if not place or not name:
        raise BadInput(f"{flag} must be file.py:name or module:name; not {spec!r}")
    return _attribute(_imported(place) or _load(place, flag), place, name, flag)


def _imported(place: str) -> ModuleType | None:
    for module in list(sys.modules.values()) if os.path.isfile(place) else ():
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        same_name = os.path.basename(file) == os.path.basename(place)
        if same_name and os.path.realpath(file) == os.path.realpath(place):
            return module
    return None


def _attribute(module: ModuleType, place: str, name: str, flag: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        homes = {name: getattr(value, "__module__", "") for name, value in vars(module).items()}
        own = [name for name, home in homes.items() if home == module.__name__]
        raise BadInput(
            f"{flag}: {place} has no {name}; it has {', '.join(own) or 'no functions'}"
        ) from None


def require_extra(extra: str, *modules: str, needed_by: str = "this kernel") -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as problem:
            raise BadInput(
                f"{needed_by} needs {module} ({problem}); in the rnn-harness checkout, "
                f"run: pip install '.[{extra}]'"
            ) from None


def _load(place: str, flag: str) -> ModuleType:
    if place.endswith(".py") and not os.path.isfile(place):
        raise BadInput(f"{flag}: there is no file {place}")
    try:
        return import_place(place)
    except (Exception, SystemExit) as problem:
        raise BadInput(f"{flag}: cannot import {place}: {describe_exception(problem)}") from None
