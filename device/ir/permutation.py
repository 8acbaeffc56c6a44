"""A reordering of rows that is worked out only when a program runs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .formats import Array


class Permutation:
    """Row i of the result is row `indices[i]` of the source.

    It is lazy so that compiling costs the same for any number of rows.
    """

    def __init__(self, name: str, find: Callable[[], Array]) -> None:
        self.name = name
        self._find = find

    @cached_property
    def indices(self) -> Array:
        return self._find()

    @cached_property
    def inverse(self) -> "Permutation":
        return Permutation(f"inverse({self.name})", lambda: np.argsort(self.indices))
