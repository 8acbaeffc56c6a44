"""Reads --inputs, and checks it against what the model declares."""

from typing import Any

import numpy as np
from onnx import helper

from ...spec.errors import BadInput
from ...spec.tensors import Array, Arrays
from .graphs import Graph, stored_in
from .sites import declared_of


def read_feeds(path: str, graph: Graph) -> tuple[Arrays, list[str]]:
    """The model's inputs, and the names of the file's other arrays."""
    inputs = {each.name: each for each in graph.input}
    required = [name for name in inputs if name not in stored_in(graph)]
    try:
        arrays = _read(path)
        if missing := [name for name in required if name not in arrays]:
            wanted = ", ".join(_describe(inputs[name]) for name in missing)
            raise BadInput(f"it lacks {wanted}, and has {', '.join(arrays) or 'none'}; add that")
        feeds = {n: _fitted(inputs[n], array) for n, array in arrays.items() if n in inputs}
    except BadInput as problem:
        raise BadInput(f"--inputs {path}: {problem}") from None
    return feeds, [name for name in arrays if name not in feeds]


def _read(path: str) -> Arrays:
    advice = "save the model's inputs by name, with np.savez"
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as problem:
        raise BadInput(f"{problem.strerror or problem}; {advice}") from None
    except MemoryError:
        raise
    except Exception:  # a damaged archive can raise almost anything
        raise BadInput(f"it is not a whole .npz file of plain arrays; {advice}") from None


def _describe(value: Any) -> str:
    element_type, shape = declared_of(value)
    if not element_type:
        raise BadInput(f"the model's input {value.name} is no tensor; drop --inputs")
    dims = value.type.tensor_type.shape.dim
    sizes = (str(size or dim.dim_param or "?") for size, dim in zip(shape or (), dims, strict=True))
    form = "" if shape is None else f", shape ({', '.join(sizes)})"
    return f"{value.name} ({helper.tensor_dtype_to_np_dtype(element_type)}{form})"


def _fitted(value: Any, array: Array) -> Array:
    """Floats are rounded to the model's type. Any other conversion has to be exact."""
    wanted, (element_type, shape) = _describe(value), declared_of(value)
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    if shape is not None and (
        len(shape) != array.ndim
        or any(size not in (None, own) for size, own in zip(shape, array.shape, strict=True))
    ):
        raise BadInput(f"{value.name} has shape {array.shape}; the model takes {wanted}")
    if dtype.kind == "O" and array.dtype.kind == "U":
        return array.astype(dtype)
    if array.dtype.kind in ("fiub" if dtype.kind in "fV" else "iub"):
        with np.errstate(over="ignore"):
            fitted = array.astype(dtype, order="C")
        kept = np.isfinite(fitted) == np.isfinite(array) if dtype.kind in "fV" else fitted == array
        if kept.all():
            return fitted
        raise BadInput(
            f"{value.name} has values that its type cannot hold; the model takes {wanted}"
        )
    raise BadInput(f"{value.name} has type {array.dtype}; the model takes {wanted}")
