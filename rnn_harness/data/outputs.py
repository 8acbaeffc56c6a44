"""Takes in what a kernel returned, or what a file says that one did."""

from collections.abc import Mapping

import numpy as np

from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, could_be_output, outputs_of
from .packing import form_of


def accept_outputs(
    layer: Layer, inputs: Arrays, returned: Mapping[str, Array]
) -> tuple[Arrays, list[Finding]]:
    """The outputs to judge, and a warning for each name that means nothing."""
    kinds, outputs = outputs_of(layer), {}
    if missing := [name for name, kind in kinds.items() if kind.required and name not in returned]:
        details = {"phase": layer.phase, "returned": list(returned) or ["none"]}
        raise KernelFailure(Finding("missing-outputs", ", ".join(missing), **details))
    for name in (name for name in kinds if name in returned):
        array, shape = returned[name], form_of(kinds[name], inputs)
        if array.shape != shape:
            raise KernelFailure(Finding("wrong-shape", name, found=array.shape, shape=shape))
        if array.dtype.kind != "f":
            raise KernelFailure(Finding("wrong-type", name, type=str(array.dtype)))
        with np.errstate(over="ignore"):
            outputs[name] = array.astype(f"=f{min(8, array.itemsize)}", copy=False)
    strangers = (name for name in returned if not (name in kinds or could_be_output(layer, name)))
    return outputs, [Finding("stranger", name) for name in strangers]
