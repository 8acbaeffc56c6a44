"""Saves one run's inputs, outputs and reference results."""

import json
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np

from ..data.packing import Run
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays
from .writing import whole_file

DUMP_FORMAT = 1
TYPED_STATES_FORMAT = 2  # in format 1, a user's cell has its states in the data type


def layer_document(layer: Layer) -> dict[str, Any]:
    typed = cell_of(layer).outline and layer.state_type != layer.data_type
    return {"format": TYPED_STATES_FORMAT if typed else DUMP_FORMAT, **asdict(layer)}


def checksum(array: Array) -> int:
    """A checksum of the values alone, which outlasts a change of type, byte order or layout."""
    return zlib.crc32(np.ascontiguousarray(array, "<f8").data)


def write_dump(path: str, layer: Layer, run: Run, exact: Arrays) -> None:
    arrays: dict[str, Any] = {
        **run.inputs,
        **run.outputs,
        **{f"ref_{name}": array for name, array in exact.items()},
        "format": DUMP_FORMAT,
        "layer": json.dumps(layer_document(layer)),
        "data_set": run.data,
        "checksums": json.dumps({name: checksum(array) for name, array in run.outputs.items()}),
    }
    with whole_file(path) as file:
        np.savez(file, **arrays)
