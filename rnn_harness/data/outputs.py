"""Takes in what a kernel returned, or what a file says that one did."""

from collections.abc import Mapping

import numpy as np

from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, could_be_output, outputs_of
from .packing import form_of

UNREAD = np.empty(0)  # stands for whatever came back under a name that is not judged
_LEAST_LIKENESS = 0.7


def accept_outputs(
    layer: Layer, inputs: Arrays, returned: Mapping[str, Array]
) -> tuple[Arrays, list[Finding]]:
    """The outputs to judge, and a warning for each name that means nothing."""
    kinds, outputs = outputs_of(layer), {}
    if missing := [name for name, kind in kinds.items() if kind.required and name not in returned]:
        details = {"phase": layer.phase, "returned": list(returned) or ["none"]}
        raise KernelFailure(Finding("missing-outputs", ", ".join(missing), **details))
    for name in (name for name in kinds if name in returned):
        array, shape = returned[name], form_of(layer, kinds[name], inputs)
        if array.shape != shape:
            raise KernelFailure(Finding("wrong-shape", name, found=array.shape, shape=shape))
        if array.dtype.kind != "f":
            raise KernelFailure(Finding("wrong-type", name, type=str(array.dtype)))
        with np.errstate(over="ignore"):
            outputs[name] = array.astype(f"=f{min(8, array.itemsize)}", copy=False)
    strangers = (name for name in returned if not (name in kinds or could_be_output(layer, name)))
    absent = [name for name in kinds if name not in returned]
    return outputs, [_stranger(layer, name, absent) for name in strangers]


def _stranger(layer: Layer, name: str, absent: list[str]) -> Finding:
    """With the outputs that it may have been meant for."""
    from difflib import get_close_matches

    meant = get_close_matches(name.lower(), absent, 1, _LEAST_LIKENESS)
    unjudged = [each for each in absent if each in meant or not outputs_of(layer)[each].trace]
    if meant:
        return Finding("misspelt", name, tensors=unjudged, meant=meant[0])
    return Finding("misnamed", name, tensors=unjudged) if unjudged else Finding("stranger", name)
