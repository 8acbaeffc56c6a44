"""Checks the names, shapes and types of what a kernel returned, or a file holds as results."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..spec.cells import CELLS
from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.options import Effect
from ..spec.tensors import Array, Arrays, Role, Shape, could_be_output, having, outputs_of
from .packing import form_of

UNREAD = np.empty(0)  # stands for whatever came back under a name that is not judged
_LEAST_LIKENESS = 0.7
_SAYS_STATE = re.compile(r"state|final|last|hidden|cell|carry|^d?[hcs]_?[ntxy0]?$")


def accept_outputs(
    layer: Layer, inputs: Arrays, returned: Mapping[str, Array]
) -> tuple[Arrays, list[Finding]]:
    """The outputs to judge, and a finding for each name that means nothing."""
    kinds, outputs = outputs_of(layer), {}
    if missing := [name for name, kind in kinds.items() if kind.required and name not in returned]:
        details = {"phase": layer.phase, "returned": list(returned) or ["none"]}
        raise KernelFailure(Finding("missing-outputs", ", ".join(missing), **details))
    for name in (name for name in kinds if name in returned):
        array, shape = returned[name], form_of(layer, kinds[name], inputs)
        if array.shape != shape:
            hint = _shape_hint(layer, name, array.shape, inputs)
            problem = Finding("wrong-shape", name, found=array.shape, shape=shape, hint=hint)
            raise KernelFailure(problem)
        integer = kinds[name].slot.integer
        outputs[name] = _as_integers(name, array, integer) if integer else _as_floats(name, array)
    absent = {name: form_of(layer, kinds[name], inputs) for name in kinds if name not in returned}
    others = (name for name in returned if name not in kinds)
    unknown = (name for name in others if not could_be_output(cell_of(layer), name))
    warnings = (_unknown_name(layer, name, returned[name].shape, absent) for name in unknown)
    return outputs, [finding for finding in warnings if finding]


def _as_floats(name: str, array: Array) -> Array:
    if array.dtype.kind != "f":
        raise KernelFailure(Finding("wrong-type", name, type=str(array.dtype)))
    with np.errstate(over="ignore"):
        return array.astype(f"=f{min(8, array.itemsize)}", copy=False)


def _as_integers(name: str, array: Array, declared: str) -> Array:
    """The array in the declared type, unless that would wrap a wrong value into a right one."""
    if array.dtype.kind not in "iu":
        raise KernelFailure(Finding("not-integers", name, type=str(array.dtype), wanted=declared))
    limits = np.iinfo(declared)
    fits = limits.min <= array.min() and array.max() <= limits.max
    return array.astype(declared, copy=False) if fits else array


def _shape_hint(layer: Layer, name: str, found: Shape, inputs: Arrays) -> Finding | str:
    """The option that would explain the wrong shape, if there is one."""
    for field, option in layer_options(layer.cell, Effect.TENSORS).items():
        if option.opt_in and getattr(layer, field) != option.default:
            plain = replace(layer, **{field: option.default}, omit=())
            tensor = outputs_of(plain).get(name)
            if tensor and form_of(plain, tensor, inputs) == found:
                return Finding("shape-without", option.name)
    kind = outputs_of(layer)[name]
    stacked = kind.role in (Role.INITIAL, Role.FINAL) and layer.num_layers * layer.directions > 1
    if layer.batch_first and stacked and found == (*kind.shape[1::-1], *kind.shape[2:]):
        return Finding("shape-of-states")
    return ""


def _unknown_name(
    layer: Layer, name: str, shape: Shape, absent: Mapping[str, Shape]
) -> Finding | None:
    """The warning for a name that is no output, with those that it may have been meant for."""
    from difflib import get_close_matches

    kinds = outputs_of(layer)
    meant = get_close_matches(name.lower(), absent, 1, _LEAST_LIKENESS)
    # A statistic may have one axis of any length, so there the name has to tell.
    may_be_result = len(shape) > 1 or (shape and (meant or _SAYS_STATE.search(name.lower())))
    results = [each for each in absent if may_be_result and not kinds[each].trace]
    if alike := [n for n in results if math.prod(shape) in _sizes_of(layer, n, absent[n])]:
        return Finding("may-be-output", name, tensors=[n for n in meant if n in alike] or alike)
    if any(could_be_output(cell, name) for cell in CELLS.values() if not cell.opt_in):
        return None  # one kernel may serve several cells
    unjudged = [each for each in absent if each in meant or not kinds[each].trace]
    if meant:
        return Finding("misspelt", name, tensors=unjudged, meant=meant[0])
    return Finding("misnamed", name, tensors=unjudged) if unjudged else Finding("stranger", name)


def _sizes_of(layer: Layer, name: str, shape: Shape) -> set[int]:
    """The element counts that an output may have. States may come joined, or split by level."""
    kind = outputs_of(layer)[name]
    if kind.role not in (Role.FINAL, Role.INITIAL):
        return {math.prod(shape)}
    together = sum(math.prod(t.shape) for t in having(layer, kind.role, kind.backward).values())
    parts = (1, layer.directions, layer.num_layers, layer.directions * layer.num_layers)
    return {together, *(math.prod(shape) // count for count in parts)}
