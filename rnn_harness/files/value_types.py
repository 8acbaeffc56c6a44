"""What a file's values say about the type that they were computed in."""

from collections.abc import Collection

import numpy as np

from ..data.datasets import all_rounded_to
from ..spec.errors import BadInput
from ..spec.tensors import Array
from .stored import Stored

_LEAST_RAW_BITS = 0x0400  # half's smallest normal number. Wider types' bits are larger still
_LEAST_QUANTISED = 16  # a weight this large would saturate any gate
_LEAST_BFLOAT16_VALUES = 12  # distinct, and using its last bit: too many for made-up data


def read_values(entry: Stored, parameter: bool) -> Array:
    """Reads an entry, but refuses large integers: they are likely to be a float's bits."""
    array = entry.read()
    if array.dtype.kind in "iu" and array.any():
        least = _LEAST_QUANTISED if parameter and array.itemsize == 1 else _LEAST_RAW_BITS
        if np.median(np.abs(array[array != 0].astype(np.float64))) >= least:
            raise BadInput(
                f"{entry.label} holds large {8 * array.itemsize}-bit integers, which may be raw "
                "bits or quantised values; save the numbers that they stand for, as float32"
            )
    return array


def type_of_storage(entries: Collection[Stored]) -> str:
    """The narrowest data type that holds all of these entries."""
    types = {entry.type for entry in entries if "float" in entry.type}
    return "bfloat16" if types == {"bfloat16"} else "half" if types <= {"float16"} else "float"


def is_widened_bfloat16(arrays: Collection[Array]) -> bool:
    """Whether the values show bfloat16, a type that NumPy's files cannot state."""
    wide = arrays and all(array.dtype.itemsize > 2 for array in arrays)
    if not (wide and all_rounded_to(arrays, "bfloat16")):
        return False
    values = np.unique(np.concatenate([np.ravel(array).astype(np.float32) for array in arrays]))
    return bool(np.count_nonzero(values.view(np.uint32) & 0x10000) >= _LEAST_BFLOAT16_VALUES)


def narrow_types(entries: Collection[Stored]) -> list[str]:
    """The 16-bit types that any of these entries is stored in."""
    return sorted({type_of_storage([e]) for e in entries if e.type in ("float16", "bfloat16")})
