"""Draws the operands of a node that the file does not fix."""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper

from ..data.datasets import generate
from ..data.host import memory_limit
from ..kernels.adapters import onnx_attention
from ..kernels.adapters.onnx_models import OPERANDS
from ..kernels.adapters.onnx_nodes import read_node
from ..poplibs.stream import Stream
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.tensors import Array, Arrays, Shape
from .sites import ATTENTION, QUANTISED, Declared, Site

STEPS, ROWS, SEED = 32, 2, 5489
_DATA = ("X", "sequence_lens", "initial_h", "initial_c")
_PAST_THE_CLIP, _LARGEST_DRAWN = 4, 100


class Wishes(NamedTuple):
    sequence_size: int | None = None
    batch_size: int | None = None
    seed: int = SEED


class NotDrawn(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def draw(site: Site, constants: Arrays, wishes: Wishes) -> tuple[Arrays, list[Finding]]:
    """The other operands, by their names in the graph, and warnings."""
    if site.node.op_type == ATTENTION:
        return _for_attention(site, constants, wishes), []
    return _for_cell(site, constants, wishes)


def _dtype(site: Site, name: str, otherwise: np.dtype[np.generic]) -> np.dtype[np.generic]:
    known = site.declared.get(name, Declared()).element_type
    return np.dtype(helper.tensor_dtype_to_np_dtype(known) if known else otherwise)


def _require_room(shape: Shape) -> None:
    if 4 * 8 * math.prod(shape) > memory_limit():  # a few copies, in float64
        raise BadInput(
            f"an input of shape {shape} is too large for this computer's memory; "
            "lower --sequence-size or --batch-size"
        )


def _for_cell(site: Site, constants: Arrays, wishes: Wishes) -> tuple[Arrays, list[Finding]]:
    node, stream = site.node, Stream([wishes.seed, 0])
    roles = [*OPERANDS, *node.input[len(OPERANDS) :]]
    names = {role: name for role, name in zip(roles, node.input, strict=False) if name}
    drawn = {
        name: _open_weights(site, role, name, stream)
        for role, name in names.items()
        if role not in _DATA and name not in constants
    }
    warnings = [Finding("weights-drawn", names=list(drawn))] * bool(drawn)
    known = {role: (constants | drawn)[n] for role, n in names.items() if n in constants | drawn}
    attributes = {each.name: each for each in node.attribute}
    batch_first = "layout" in attributes and bool(attributes["layout"].i)
    quantised = node.op_type == QUANTISED  # whose weights are transposed
    sides, width = known["W"].shape[0], known["W"].shape[1 if quantised else 2]
    units = known["R"].shape[1 if quantised else 2]

    declared = {role: site.declared.get(names[role], Declared()) for role in _DATA if role in names}
    row_axes = {role: 0 if batch_first or role == "sequence_lens" else 1 for role in declared}
    stated = (declared[role].size(axis) for role, axis in row_axes.items())
    steps = wishes.sequence_size or declared["X"].size(int(batch_first)) or STEPS
    rows = wishes.batch_size or next(filter(None, stated), ROWS)
    for role in known.keys() & _DATA:  # a constant has the last word
        rows = known[role].shape[row_axes[role]]
    if "X" in known:
        steps = known["X"].shape[int(batch_first)]
    elif "sequence_lens" in known:
        steps = max(steps, int(known["sequence_lens"].max()))
    for flag, wish, size in zip(
        ("sequence-size", "batch-size"), wishes, (steps, rows), strict=False
    ):
        if wish not in (None, size):
            warnings.append(Finding("idle", flag, reason=f"a constant of the file makes it {size}"))

    dtype = np.dtype(np.float32) if quantised else known["W"].dtype
    for role in (role for role in declared if role not in known):
        if role == "sequence_lens":
            short = max(steps - 1, 1)  # some row has to be, or a runtime could ignore the lengths
            lengths = np.clip(stream.lengths(rows, steps), 1, short)
            drawn[names[role]] = np.append(steps if rows > 1 else short, lengths[1:]).astype("i4")
            continue
        outer, inner = (steps, width) if role == "X" else (sides, units)
        _require_room((outer, rows, inner))
        array = stream.uniform((outer, rows, inner), -1, 1)
        if role == "X" and "clip" in attributes:  # or a runtime could ignore it unnoticed
            array[::4] *= np.clip(_PAST_THE_CLIP * attributes["clip"].f, 1, _LARGEST_DRAWN)
        array = array.swapaxes(0, 1) if batch_first else array
        drawn[names[role]] = array.astype(_dtype(site, names[role], dtype), order="C")
    return drawn, warnings


def _open_weights(site: Site, role: str, name: str, stream: Stream) -> Array:
    """Weights that are themselves inputs of the model have no real values, so any will do."""
    shape = tuple(size or 0 for size in site.declared.get(name, Declared()).shape or (0,))
    is_input = any(each.name == name for each in site.scopes[0].input)
    if not (is_input and all(shape)) or site.node.op_type == QUANTISED:
        raise NotDrawn(Finding("weights-vary", role))
    _require_room(shape)
    limit = math.sqrt(3 / shape[-1]) if role in ("W", "R") else 1
    return stream.uniform(shape, -limit, limit).astype(_dtype(site, name, np.dtype(np.float32)))


def _for_attention(site: Site, constants: Arrays, wishes: Wishes) -> Arrays:
    """Keys, decays and rates have ranges of their own, which the layer's data set knows."""
    names = [name for name in site.node.input if name]
    declared = {name: site.declared.get(name, Declared()) for name in names}
    query = declared[names[0]]
    rows = wishes.batch_size or query.size(0) or ROWS
    steps = wishes.sequence_size or query.size(1) or STEPS
    for array in constants.values():
        rows, steps = len(array), array.shape[1] if array.ndim == 3 else steps
    blanks = {}
    for name in (name for name in names if name not in constants):
        is_state = name in site.node.input[3:4]
        widths = [declared[name].size(axis) or 0 for axis in ((1, 2, 3) if is_state else (2,))]
        if not (all(widths) and declared[name].element_type):
            raise NotDrawn(Finding("shape-unknown", name))
        _require_room(shape := (rows, *([] if is_state else [steps]), *widths))
        blanks[name] = np.zeros(shape, _dtype(site, name, np.dtype(np.float32)))
    layer, _ = read_node(site.node, constants | blanks)
    _, feeds = onnx_attention.model_of(layer, generate(layer, "scaled", wishes.seed))
    return {
        name: np.ascontiguousarray(array[..., : blanks[name].shape[-1]])  # heads may share a beta
        for name, array in zip(names, feeds.values(), strict=True)
        if name in blanks
    }
