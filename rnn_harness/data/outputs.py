"""Takes in what a kernel returned, or what a file says that one did."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer, layer_options
from ..spec.options import Effect
from ..spec.tensors import Array, Arrays, Role, Shape, could_be_output, outputs_of
from .packing import form_of

UNREAD = np.empty(0)  # stands for whatever came back under a name that is not judged
_LEAST_LIKENESS = 0.7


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
        if array.dtype.kind != "f":
            raise KernelFailure(Finding("wrong-type", name, type=str(array.dtype)))
        with np.errstate(over="ignore"):
            outputs[name] = array.astype(f"=f{min(8, array.itemsize)}", copy=False)
    absent = {name: form_of(layer, kinds[name], inputs) for name in kinds if name not in returned}
    strangers = (name for name in returned if not (name in kinds or could_be_output(layer, name)))
    return outputs, [_stranger(layer, name, returned[name].shape, absent) for name in strangers]


def _shape_hint(layer: Layer, name: str, found: Shape, inputs: Arrays) -> Finding | str:
    """The option that would explain the wrong shape, if there is one."""
    for field, option in layer_options(layer.cell, Effect.TENSORS).items():
        if option.opt_in and getattr(layer, field) != option.default:
            plain = replace(layer, **{field: option.default}, omit=())
            if (
                name in outputs_of(plain)
                and form_of(plain, outputs_of(plain)[name], inputs) == found
            ):
                return Finding("shape-without", option.name)
    kind = outputs_of(layer)[name]
    stacked = kind.role in (Role.INITIAL, Role.FINAL) and layer.num_layers * layer.directions > 1
    if layer.batch_first and stacked and found == (*kind.shape[1::-1], *kind.shape[2:]):
        return Finding("shape-of-states")
    return ""


def _stranger(layer: Layer, name: str, shape: Shape, absent: Mapping[str, Shape]) -> Finding:
    """With the outputs that it may have been meant for. No one relies on a trace."""
    from difflib import get_close_matches

    meant = get_close_matches(name.lower(), absent, 1, _LEAST_LIKENESS)
    unjudged = [each for each in absent if each in meant or not outputs_of(layer)[each].trace]
    results = (each for each in unjudged if not outputs_of(layer)[each].trace)
    if alike := [each for each in results if _may_hold(shape, absent[each], each in meant)]:
        return Finding("may-be-output", name, tensors=[n for n in meant if n in alike] or alike)
    if meant:
        return Finding("misspelt", name, tensors=unjudged, meant=meant[0])
    return Finding("misnamed", name, tensors=unjudged) if unjudged else Finding("stranger", name)


def _may_hold(shape: Shape, wanted: Shape, similar_name: bool) -> bool:
    """Its axes may be in another order, or have more of size 1. A statistic has fewer axes."""
    if similar_name:
        return math.prod(shape) == math.prod(wanted)
    own, other = (sorted(size for size in each if size != 1) for each in (shape, wanted))
    return len(shape) >= len(wanted) and own == other
