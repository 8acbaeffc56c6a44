"""Finds the function that a --kernel value names."""

import importlib
import os
from functools import reduce
from types import ModuleType
from typing import cast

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
    module = _load(place)
    try:
        kernel = reduce(getattr, name.split("."), module)
    except AttributeError:
        homes = {name: getattr(value, "__module__", "") for name, value in vars(module).items()}
        own = [name for name, home in homes.items() if home == module.__name__]
        raise BadInput(
            f"--kernel: {place} has no {name}; it has {', '.join(own) or 'no functions'}"
        ) from None
    if not callable(kernel):
        raise BadInput(f"--kernel: {name} in {place} is not a function")
    return cast(Kernel, kernel)


def require_extra(extra: str, *modules: str, needed_by: str = "this kernel") -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as problem:
            raise BadInput(
                f"{needed_by} needs {module} ({problem}); in the rnn-harness checkout, "
                f"run: pip install '.[{extra}]'"
            ) from None


def _load(place: str) -> ModuleType:
    if place.endswith(".py") and not os.path.isfile(place):
        raise BadInput(f"--kernel: there is no file {place}")
    try:
        return import_place(place)
    except (Exception, SystemExit) as problem:
        raise BadInput(f"--kernel: cannot import {place}: {describe_exception(problem)}") from None
