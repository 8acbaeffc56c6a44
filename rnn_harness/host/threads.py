"""Holds numpy's BLAS to one thread while the harness computes.

Half of a check is elementwise work, so a second thread gains little. Where other work shares the
cores, BLAS's threads wait for each other at every product, and a check takes several times as long.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

# OpenBLAS as numpy's wheels rename it, and as other builds link it.
_FUNCTIONS = ("scipy_openblas_{}_num_threads64_", "openblas_{}_num_threads")


@cache
def _controls() -> tuple[Any, Any] | None:
    """The functions that get and set the number of threads, if this BLAS has them."""
    for name in _FUNCTIONS:
        with suppress(AttributeError, OSError):
            library = ctypes.CDLL(np.linalg._umath_linalg.__file__)
            return library[name.format("get")], library[name.format("set")]
    return None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A user who sets OPENBLAS_NUM_THREADS keeps that. A kernel's own process is left alone."""
    if "OPENBLAS_NUM_THREADS" in os.environ or not (controls := _controls()):
        yield
        return
    get_threads, set_threads = controls
    before = get_threads()
    set_threads(1)
    try:
        yield
    finally:
        set_threads(before)
