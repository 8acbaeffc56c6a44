"""Draws the operands of a node that the file does not fix."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import helper

from ...data.datasets import generate
from ...host.resources import memory_limit
from ...kernels.adapters import onnx_attention
from ...kernels.adapters.onnx_models import OPERANDS
from ...kernels.adapters.onnx_to_layer import read_node
from ...poplibs.stream import Stream
from ...spec.findings import Finding
from ...spec.tensors import Array, Arrays, Shape
from ..obstacles import Obstacle, TooLarge
from ..subject import DrawingFlags
from .graphs import stored_in
from .sites import ATTENTION, QUANTISED, Declared, Site
from .validity import Form, stated_sizes

_USUAL, _LONG = {"steps": 32, "rows": 2}, {"steps": 64, "rows": 1}  # if the file leaves them open
_LOST_IN = {"float16": 2e-4, "bfloat16": 1.6e-3}  # a relative change that the type rounds away
_LASTING = {"g": (-2, 0), "beta": (0, 8)}  # in units of that
_DATA = ("X", "sequence_lens", "initial_h", "initial_c")
_PAST_THE_CLIP, _SATURATED = 4, 25

# Calls, each with the operands that are not constant by their names in the graph; and warnings.
Drawn = tuple[list[Arrays], list[Finding]]


def draw(site: Site, constants: Arrays, flags: DrawingFlags, seen: Arrays) -> Drawn:
    """`seen` is a real call, if there is one. It tells what the file leaves open."""
    drawer = _for_attention if site.node.op_type == ATTENTION else _for_cell
    return drawer(site, constants, flags, seen)


def _dtype(site: Site, name: str, otherwise: np.dtype[np.generic]) -> np.dtype[np.generic]:
    known = site.declared.get(name, Declared()).element_type
    return np.dtype(helper.tensor_dtype_to_np_dtype(known) if known else otherwise)


def _shape(form: Form, sizes: Mapping[str, int]) -> Shape:
    shape = tuple(sizes[axis] if isinstance(axis, str) else axis for axis in form)
    if 4 * 8 * math.prod(shape) > memory_limit():  # a few copies, in float64
        raise TooLarge(
            f"an input of shape {shape} is too large for this computer's memory; "
            "lower --sequence-size or --batch-size"
        )
    return shape


def _sizes(
    site: Site,
    constants: Arrays,
    forms: Mapping[str, Form],
    flags: DrawingFlags,
    usual: Mapping[str, int],
    least_steps: int = 0,
) -> tuple[dict[str, int], list[Finding]]:
    """The steps and rows. A flag overrides what the file declares, and a constant both."""
    asked = {"steps": flags.sequence_size, "rows": flags.batch_size}
    sizes = {**usual, **stated_sizes(site, constants, forms)}
    sizes |= {axis: size for axis, size in asked.items() if size}
    sizes["steps"] = max(sizes["steps"], least_steps)
    sizes |= stated_sizes(site, constants, {n: forms[n] for n in forms if n in constants})
    return sizes, [
        Finding("idle", flag, reason=f"a constant of the file makes it {sizes[axis]}")
        for flag, axis in (("sequence-size", "steps"), ("batch-size", "rows"))
        if asked[axis] not in (None, sizes[axis])
    ]


def _as_large_as(seen: Arrays, forms: Mapping[str, Form]) -> dict[str, int]:
    """The usual sizes, or a real call's: its values may hide a fault that only its sizes reach."""
    sizes = dict(_USUAL)
    for name in forms.keys() & seen.keys():
        for axis, size in zip(forms[name], seen[name].shape, strict=False):
            if isinstance(axis, str):
                sizes[axis] = max(sizes[axis], size)
    return sizes


def _for_cell(site: Site, constants: Arrays, flags: DrawingFlags, seen: Arrays) -> Drawn:
    node, stream = site.node, Stream([flags.seed, 0])
    roles = [*OPERANDS, *node.input[len(OPERANDS) :]]
    names = {role: name for role, name in zip(roles, node.input, strict=False) if name}
    drawn, warnings = _open_weights(site, names, constants, seen, stream)
    known = {role: (constants | drawn)[n] for role, n in names.items() if n in constants | drawn}
    attributes = {each.name: each for each in node.attribute}
    batch_first = "layout" in attributes and bool(attributes["layout"].i)
    quantised = node.op_type == QUANTISED  # whose weights are transposed
    sides, width = known["W"].shape[0], known["W"].shape[1 if quantised else 2]
    units = known["R"].shape[1 if quantised else 2]

    by_step: dict[str, Form] = {"X": ("steps", "rows", width), "sequence_lens": ("rows",)}
    by_step |= dict.fromkeys(("initial_h", "initial_c"), (sides, "rows", units))
    forms = {
        names[role]: (*form[1::-1], *form[2:]) if batch_first else form
        for role, form in by_step.items()
        if role in names
    }
    longest = int(known["sequence_lens"].max()) if "sequence_lens" in known else 0
    sizes, idle = _sizes(site, constants, forms, flags, _as_large_as(seen, forms), longest)
    steps, rows, further = sizes["steps"], sizes["rows"], []

    dtype = np.dtype(np.float32) if quantised else known["W"].dtype
    for role in (role for role in _DATA if role in names and role not in known):
        name = names[role]
        if role == "sequence_lens":
            short = max(steps - 1, 1)  # some row has to be, or a runtime could ignore the lengths
            lengths = np.clip(stream.lengths(rows, steps), 1, short)
            lengths[0] = steps if rows > 1 else short
            drawn[name] = lengths.astype(_dtype(site, name, np.dtype(np.int32)))
            if lengths.max() < steps:
                further.append({name: np.full_like(drawn[name], steps)})
            continue
        array = stream.uniform(_shape(by_step[role], sizes), -1, 1)
        if role == "X" and "clip" in attributes:  # or a runtime could ignore it unnoticed
            array[::4] *= _past_the_clip(attributes, known["W"])
        array = array.swapaxes(0, 1) if batch_first else array
        drawn[name] = array.astype(_dtype(site, name, dtype), order="C")
    return [drawn, *(drawn | each for each in further)], warnings + idle


def _past_the_clip(attributes: Mapping[str, Any], w: Array) -> float:
    """The factor for x. Past _SATURATED, only an activation without a bound shows a clip."""
    clip, named = attributes["clip"].f, getattr(attributes.get("activations"), "strings", ())
    unbounded = {b"relu", b"affine"} & {name.lower() for name in named}
    largest = 1e4 if w.dtype == np.float16 else 1e8  # of x
    gain = min(1, np.linalg.norm(w.astype(np.float64), axis=-1).mean())
    if not (gain > 0 and clip <= (largest if unbounded else _SATURATED)):
        return 1
    return float(np.clip(_PAST_THE_CLIP * clip / gain, 1, largest))


def _open_weights(
    site: Site, names: Mapping[str, str], constants: Arrays, seen: Arrays, stream: Stream
) -> tuple[Arrays, list[Finding]]:
    """Weights that are themselves inputs of the model have no real values, so any will do."""
    main, weights, invented = site.scopes[0], {}, []
    inputs = {each.name for each in main.input} - stored_in(main).keys()
    for role, name in names.items():
        if role in _DATA or name in constants:
            continue
        declared = site.declared.get(name, Declared()).shape or (0,)
        shape = seen[name].shape if name in seen else tuple(size or 0 for size in declared)
        if name in inputs and all(shape) and site.node.op_type != QUANTISED:
            limit = math.sqrt(3 / shape[-1]) if role in ("W", "R") else 1
            array = stream.uniform(_shape(shape, {}), -limit, limit)
            weights[name] = array.astype(_dtype(site, name, np.dtype(np.float32)))
            invented.append(name)
        elif name in seen:
            weights[name] = seen[name]
        else:
            raise Obstacle(Finding("weights-vary", role))
    return weights, [Finding("weights-drawn", names=invented)] if invented and not seen else []


def _for_attention(site: Site, constants: Arrays, flags: DrawingFlags, seen: Arrays) -> Drawn:
    """Keys, decays and rates have ranges of their own, which the layer's data set knows."""
    names = [name for name in site.node.input if name]
    forms: dict[str, Form] = {}
    dtypes = {}
    for name in names:
        known, is_state = site.declared.get(name, Declared()), name in site.node.input[3:4]
        if (array := (seen | constants).get(name)) is not None:
            known = Declared(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        widths = [known.size(axis) or 0 for axis in ((1, 2, 3) if is_state else (2,))]
        if not (all(widths) and known.element_type):
            raise Obstacle(Finding("shape-unknown", name))
        forms[name] = ("rows", *widths) if is_state else ("rows", "steps", *widths)
        dtypes[name] = helper.tensor_dtype_to_np_dtype(known.element_type)

    def call(sizes: Mapping[str, int], lost: float = 0) -> Arrays:
        blanks = {n: np.zeros(_shape(forms[n], sizes), dtypes[n]) for n in names}
        layer, _ = read_node(site.node, blanks)
        inputs = generate(layer, "scaled", flags.seed)
        if lost:
            stream = Stream([flags.seed, 1])
            for name, (low, high) in _LASTING.items():
                if name in inputs:
                    inputs[name] = lost * stream.uniform(inputs[name].shape, low, high)
        _, feeds = onnx_attention.model_of(layer, inputs)
        return {
            # Heads may share a beta.
            name: array[..., : blanks[name].shape[-1]].astype(dtypes[name], order="C")
            for name, array in zip(names, feeds.values(), strict=True)
            if name not in constants
        }

    sizes, warnings = _sizes(site, constants, forms, flags, _as_large_as(seen, forms))
    # A state that is carried in 16 bits shows only if it lasts, and changes by too little to keep.
    lost = max(_LOST_IN.get(dtype.name, 0) for dtype in dtypes.values())
    if not lost:
        return [call(sizes)], warnings
    steps = min(_sizes(site, constants, forms, flags, _LONG)[0]["steps"], _LONG["steps"])
    lasting, _ = _sizes(site, constants, forms, flags._replace(sequence_size=steps), _LONG)
    return [call(sizes), call(lasting, lost)], warnings
