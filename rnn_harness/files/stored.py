"""An entry of a file, whose shape and type are known before any of its values is read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..host.resources import memory_limit
from ..spec.errors import BadInput
from ..spec.tensors import Array, Shape

FLOATS = ("float16", "bfloat16", "float32", "float64", "float96", "float128")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_WIDEST_BYTES = 8


class Stored(NamedTuple):
    label: str  # its name in the file
    shape: Shape
    type: str  # as numpy names it, if it can
    reader: Callable[[], Array]  # gives bfloat16 as float32

    @classmethod
    def of(cls, label: str, array: Array) -> "Stored":
        return cls(label, array.shape, array.dtype.name, lambda: array)

    def read(self) -> Array:
        if math.prod(self.shape) * _WIDEST_BYTES > (limit := memory_limit()):
            raise BadInput(
                f"{self.label} has shape {self.shape}, past the memory limit of "
                f"{limit / 2**30:.1f} GiB"
            )
        return self.reader()

    def changed(self, shape: Shape, change: Callable[[Array], Array]) -> "Stored":
        return self._replace(shape=shape, reader=lambda: change(self.read()))

    def require_numbers(self) -> None:
        if self.type == "object":
            raise BadInput(
                f"{self.label} holds pickled objects, which are never loaded; save plain arrays"
            )
        if self.type not in (*FLOATS, *INTEGERS):
            raise BadInput(
                f"{self.label} has type {self.type}; expected numbers (bfloat16 as float32)"
            )

    def stand_in(self) -> Array:
        """Zeros of its shape and kind, which take no memory."""
        zero = np.zeros((), np.float32 if self.type in FLOATS else self.type)
        return np.broadcast_to(zero, self.shape)


Entries = dict[str, Stored]


def add_entry(entries: Entries, entry: Stored) -> None:
    if entry.label in entries:
        raise BadInput(f"it has two arrays named {entry.label}; keep one")
    entries[entry.label] = entry
