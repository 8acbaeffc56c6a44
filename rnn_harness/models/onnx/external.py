"""Finds and reads the tensors that a model keeps in other files."""

import math
import os
import re
from collections.abc import Iterator
from typing import Any

from onnx import external_data_helper, helper

from ...spec.errors import BadInput
from .graphs import Model, subgraphs, walk

_BYTE_COUNT = re.compile("[0-9]{1,20}")


def external_tensors(model: Model) -> Iterator[Any]:
    graphs, tensors, sparse = [model.graph], [], []
    for root in (model.graph, *model.functions):
        for node, _, _ in walk(root):
            graphs += subgraphs(node)
            tensors += [each.t for each in node.attribute]
            sparse += [each.sparse_tensor for each in node.attribute]
    for graph in graphs:
        tensors += graph.initializer
        sparse += graph.sparse_initializer
    tensors += [part for each in sparse for part in (each.values, each.indices)]
    return filter(external_data_helper.uses_external_data, tensors)


def resolve_links(path: str, model: Model) -> tuple[str, frozenset[str]]:
    """Checks each tensor's data, and points it at the real file, since runtimes distrust links.

    Returns the folder that the locations are now relative to, and the files.
    """
    files = [(tensor, _real_file(path, tensor)) for tensor in external_tensors(model)]
    folders = {os.path.dirname(file) for _, file in files}
    folder = os.path.commonpath(folders) if folders else os.path.dirname(os.path.abspath(path))
    for tensor, file in files:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = os.path.relpath(file, folder)
    return folder, frozenset(file for _, file in files)


def load(tensor: Any, folder: str) -> None:
    """Reads a tensor's external data into it. onnx's own loader refuses a file with a hard link."""
    entries = _entries(tensor)
    size = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    with open(os.path.join(folder, entries["location"]), "rb") as file:
        rest = os.fstat(file.fileno()).st_size - file.seek(int(entries["offset"]))
        tensor.raw_data = file.read(int(entries["length"]) or max(min(size, rest), 0))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _entries(tensor: Any) -> dict[str, str]:
    given = {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
    return {"location": "", "offset": "0", "length": "0"} | given


def _real_file(path: str, tensor: Any) -> str:
    entries, folder = _entries(tensor), os.path.dirname(os.path.abspath(path))
    location, span = entries["location"], (entries["offset"], entries["length"])
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise BadInput(
            f"{path} names external data outside its folder, {location}; save the model again"
        )
    if not os.path.isfile(file := os.path.join(folder, location)):
        raise BadInput(f"{path} needs its external data, {location}; put that file beside it")
    # As in ONNX Runtime. Hugging Face's cache links a model and its data into one other folder.
    homes = os.path.realpath(folder), os.path.dirname(os.path.realpath(path))
    file = os.path.realpath(file)
    if not file.startswith(tuple(os.path.join(home, "") for home in homes)):
        raise BadInput(
            f"{path}: its external data, {location}, is a link that leaves the model's folder; "
            "copy that file beside the model"
        )
    if not os.access(file, os.R_OK):
        raise BadInput(f"{path}: its external data, {location}, may not be read; allow that")
    if not all(map(_BYTE_COUNT.fullmatch, span)) or (
        tensor.data_type not in helper.get_all_tensor_dtypes()
    ):
        raise BadInput(
            f"{path} gives no valid offset, length and type for its data in {location}; "
            "save the model again"
        )
    if os.path.getsize(file) < sum(map(int, span)):
        raise BadInput(f"{path}: its external data, {location}, is cut short; fetch it again")
    return file
