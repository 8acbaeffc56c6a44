"""Checks loaded arrays against their layer, and puts them in the form that kernels receive."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from ..kernels.interface import accept_outputs, form_of
from ..spec.case import Case
from ..spec.errors import BadInput, KernelFailure
from ..spec.layer import GATES, Layer
from ..spec.tensors import (
    SEQUENCE_INPUTS,
    Array,
    Arrays,
    input_shapes,
    outputs_of,
    parameter_shapes,
    state_shape,
)
from .archive import read_archive
from .datasets import default_seed, generate, to_data_type
from .host import check_host_memory
from .settings import checked_settings, layer_for
from .torch_names import TORCH_SETTINGS, from_torch_names, other_modules, uses_torch_names

_STATES = {f"{d}{state}{end}" for d in ("", "d") for state in "hc" for end in ("0", "_last")}


class Loaded(NamedTuple):
    layer: Layer
    inputs: Arrays
    outputs: Arrays  # empty if the file has none
    warnings: list[str]
    doubt: str = ""  # why the outputs cannot earn a pass


def load(
    path: str, cell: str, flags: Mapping[str, Any], seed: int | None, want_outputs: bool
) -> Loaded:
    """`flags` holds the layer's flags that were typed."""
    try:
        return _load(path, cell, flags, seed, want_outputs)
    except (BadInput, KernelFailure) as problem:
        raise BadInput(f"--load {path}: {problem}") from None


def _load(
    path: str, cell: str, flags: Mapping[str, Any], seed: int | None, want_outputs: bool
) -> Loaded:
    arrays, description, untouched = read_archive(path)
    saved, warnings = checked_settings(description), []
    if saved.get("cell", cell) != cell:
        if cell != "rnn" or saved["cell"] not in GATES:  # rnn is also what no command word means
            raise BadInput(f"it was saved for {saved['cell']}, not {cell}; use that command")
        cell = saved["cell"]
    others = other_modules(arrays)
    warnings += [f"--load left out other modules' arrays: {', '.join(others)}"] * bool(others)
    arrays = {name: array for name, array in arrays.items() if name not in others}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu":
            raise BadInput(f"{name} has type {array.dtype}; expected numbers (bfloat16 as float32)")
    if uses_torch_names(arrays):
        saved = {**TORCH_SETTINGS[cell], **saved}
        chosen = {**saved, **flags}
        order = Layer(cell, cell_order=chosen.get("cell_order", ())).cell_order
        arrays = from_torch_names(arrays, cell, order, chosen.get("reset_after", False))
    layer = layer_for(cell, arrays, flags, saved)
    check_host_memory(Case(layer))
    _check_names(layer, arrays)
    for name in arrays.keys() & _STATES:  # PyTorch gives even a single layer's a leading axis
        if arrays[name].shape == (1, *state_shape(layer)):
            arrays[name] = arrays[name][0]

    has_outputs = any(name in arrays for name in outputs_of(_widest(layer)))
    judged = has_outputs and want_outputs
    inputs = _inputs(layer, arrays, warnings)
    if missing := _to_draw(layer, inputs):
        if judged:
            raise BadInput(f"it has outputs but no {missing[0]}, so they cannot be judged; add it")
        drawn = generate(layer, "scaled", default_seed(layer) if seed is None else seed)
        missing = [name for name in drawn if name not in inputs] if "x" in missing else missing
        inputs |= {name: drawn[name] for name in missing}
        warnings.append(f"--load drew {', '.join(missing)} from the scaled data set")
    outputs = accept_outputs(layer, inputs, arrays)[0] if judged else {}
    if unused := [name for name in arrays if name not in {*inputs, *outputs}]:
        warnings.append(f"--load did not use {', '.join(unused)}")
    return _without_leftovers(Loaded(layer, inputs, outputs, warnings), untouched)


def _without_leftovers(loaded: Loaded, untouched: set[str]) -> Loaded:
    """A dump in which only some outputs were replaced mixes the results of two kernels."""
    layer, _, outputs, warnings, _ = loaded
    leftovers = [name for name in outputs if name in untouched]
    if not leftovers or len(leftovers) == len(outputs):
        warnings += ["every output is still as --dump saved it"] * bool(leftovers)
        return loaded
    required = [name for name in leftovers if outputs_of(layer)[name].required]
    if optional := [name for name in leftovers if name not in required]:
        warnings.append(f"--load left out {', '.join(optional)}: not replaced since --dump")
    doubt = (
        f"some outputs were replaced since --dump, but not {', '.join(required)}. Replace those "
        "too, or give an earlier --phase; if they really have the same bits, remove `checksums`"
    )
    kept = {name: array for name, array in outputs.items() if name not in optional}
    return loaded._replace(outputs=kept, doubt=doubt if required else "")


def _widest(layer: Layer) -> Layer:
    """The same layer with every input and output that it can have."""
    return replace(
        layer, phase="all", omit=(), output_all_sequence=True, ignore_input_gradient=False
    )


def _check_names(layer: Layer, arrays: Arrays) -> None:
    inputs = [*input_shapes(_widest(layer)), "offsets" if layer.packed else "lengths"]
    known = [*inputs, *outputs_of(_widest(layer))]
    for name in arrays:
        if name not in known:
            close = get_close_matches(name, known, 1)
            raise BadInput(
                f"it has an array named {name!r}{f' (did you mean {close[0]}?)' if close else ''}; "
                f"expected the inputs {', '.join(inputs)} "
                f"and the outputs {', '.join(known[len(inputs) :])}"
            )
    if missing := [name for name in parameter_shapes(layer) if name not in arrays]:
        raise BadInput(f"it has no {missing[0]}; expected {', '.join(parameter_shapes(layer))}")


def _inputs(layer: Layer, arrays: Arrays, warnings: list[str]) -> Arrays:
    inputs: Arrays = {}
    if "offsets" in arrays:
        inputs["offsets"] = arrays["offsets"].astype(np.int64)
    elif "lengths" in arrays:
        inputs["lengths"] = np.minimum(arrays["lengths"], np.int64(layer.sequence_size)).astype(
            np.int64
        )
    elif layer.variable_time_steps and not layer.packed:
        inputs["lengths"] = np.array(layer.lengths)
    changed = []
    for name, padded_shape in input_shapes(layer).items():
        if name in arrays:
            shape = form_of(padded_shape, name in SEQUENCE_INPUTS, inputs)
            if arrays[name].shape != shape:
                raise BadInput(f"{name} has shape {arrays[name].shape}; expected {shape}")
            inputs[name] = _rounded(name, arrays[name], layer.data_type)
            if not np.array_equal(inputs[name], arrays[name], equal_nan=True):
                changed.append(name)
    if changed:
        warnings.append(
            f"--load rounded {', '.join(changed)} to {layer.data_type}, the --data-type"
        )
    return inputs


def _rounded(name: str, array: Array, data_type: str) -> Array:
    rounded = to_data_type(array, data_type)
    if (np.isinf(rounded) & np.isfinite(array)).any():
        raise BadInput(f"{name} has values too large for {data_type}; use a wider --data-type")
    return rounded


def _to_draw(layer: Layer, inputs: Arrays) -> list[str]:
    """Inputs without which the run would test nothing."""
    if "x" not in inputs:
        return ["x"]
    if layer.phase != "fwd" and not inputs.keys() & {"dy", "dh_last", "dc_last"}:
        return ["dy" if layer.output_all_sequence else "dh_last"]
    return []
