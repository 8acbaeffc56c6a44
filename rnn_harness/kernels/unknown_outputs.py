"""Stand-ins for a kernel's entries that name no output. Only their shapes are kept.

An entry with the shape of a missing output may be that output, under another name.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..data.output_checks import UNREAD
from ..spec.tensors import Array, Arrays, Shape

_MOST_OF_A_SHAPE = 4  # under one name: a list may have an array for each of a thousand steps


def stand_in(shape: Shape) -> Array:
    """An array of this shape with no bytes. A broadcast one would be pickled at full size."""
    return np.empty(shape, np.dtype([]))


def stand_ins(name: str, value: Any) -> Arrays:
    """A stand-in for each array in the value, however nested; or else `name` as UNREAD."""
    found: Arrays = {}
    counts: Counter[Shape] = Counter()
    with suppress(Exception):  # it may be anything
        for path, shape in _shapes(name, value, ()):
            counts[shape] += 1
            if counts[shape] <= _MOST_OF_A_SHAPE:
                found[path] = stand_in(shape)
    return found or {name: UNREAD}


def _shapes(path: str, value: Any, parents: tuple[int, ...]) -> Iterator[tuple[str, Shape]]:
    if isinstance(value, Number | str | bytes) or id(value) in parents:
        return
    if shape := _shape_of(value):
        yield path, shape
    for suffix, part in _parts(value):
        if not _is_row(part):  # of the array above, or of statistics
            yield from _shapes(path + suffix, part, (*parents, id(value)))


def _shape_of(value: Any) -> Shape:
    """Empty unless it is an array, a tensor, or a list of numbers or of like arrays."""
    with suppress(Exception):
        if isinstance(value, list | tuple) and not _is_row(value):
            (inner,) = set(map(_shape_of, value))
            return inner and (len(value), *inner)
        return tuple(map(int, np.shape(value)))
    return ()


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, Number) for each in value)


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{at}]", part) for at, part in enumerate(value)]
    if is_dataclass(value) or isinstance(value, SimpleNamespace):
        return [(f".{key}", part) for key, part in getattr(value, "__dict__", {}).items()]
    return []
