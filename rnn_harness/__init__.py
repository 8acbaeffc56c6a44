"""Is this recurrent kernel correct?

The names in `__all__` are the public API, and keep working from release to release. Every module
of the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import assert_correct, onnx_kernel, stream_kernel, suite_cases, torch_kernel, verify
    from .reports.report import Report
    from .spec.errors import BadInput
    from .spec.layer import Layer
    from .spec.own_cells.public import Cell

__version__ = "0.3.0"
__all__ = [
    "BadInput",
    "Cell",
    "Layer",
    "Report",
    "__version__",
    "assert_correct",
    "onnx_kernel",
    "stream_kernel",
    "suite_cases",
    "torch_kernel",
    "verify",
]

_HOMES = {
    "BadInput": "spec.errors",
    "Cell": "spec.own_cells.public",
    "Layer": "spec.layer",
    "Report": "reports.report",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line and the workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'api')}", __name__), name)
