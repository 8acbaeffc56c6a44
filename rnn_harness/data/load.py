"""Checks loaded arrays against their layer, and puts them in the form that kernels receive."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from ..spec.case import Case
from ..spec.cells import CELLS, DEFAULT_CELL, is_users, label_of
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, having, inputs_of, outputs_of, tensors_of, type_of
from .archive import read_archive
from .datasets import generate, to_data_type
from .host import check_host_memory
from .outputs import accept_outputs
from .packing import form_of
from .settings import checked_settings, layer_for
from .torch_names import TORCH_SETTINGS, from_torch_names, other_modules, uses_torch_names


class Loaded(NamedTuple):
    layer: Layer
    inputs: Arrays
    outputs: Arrays  # empty if the file has none
    warnings: list[Finding]
    doubt: Finding | None = None  # why the outputs cannot earn a pass


def load(
    path: str, cell: str, flags: Mapping[str, Any], seed: int | None, want_outputs: bool
) -> Loaded:
    """`flags` holds the layer's flags that were typed."""
    arrays, description, untouched = read_archive(path)
    saved, warnings = checked_settings(description), []
    cell = _cell_for(path, saved.get("cell", cell), cell)
    others = other_modules(arrays) if cell in TORCH_SETTINGS else []
    warnings += [Finding("other-modules", names=others)] * bool(others)
    arrays = {name: array for name, array in arrays.items() if name not in others}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu":
            raise BadInput(f"{name} has type {array.dtype}; expected numbers (bfloat16 as float32)")
    if cell in TORCH_SETTINGS and uses_torch_names(arrays):
        saved = {**TORCH_SETTINGS[cell], **saved}
        chosen = {**saved, **flags}
        order = Layer(cell, cell_order=chosen.get("cell_order", ())).cell_order
        two_biases = chosen.get("reset_after", False) or chosen.get("recurrent_bias", False)
        arrays = from_torch_names(arrays, cell, order, two_biases)
    layer = layer_for(cell, arrays, flags, saved)
    check_host_memory(Case(layer))
    _check_names(layer, arrays)
    if flags.get("recurrent_bias") and "b_h" in layer.omit:
        warnings.append(Finding("idle", "recurrent-bias", reason="the file has no b_h"))
    for name, tensor in tensors_of(_widest(layer)).items():
        is_state = tensor.role in (Role.INITIAL, Role.FINAL)
        if is_state and name in arrays and arrays[name].shape == (1, *tensor.shape):
            arrays[name] = arrays[name][0]  # PyTorch gives even a single layer's a leading axis

    has_outputs = any(name in arrays for name in outputs_of(_widest(layer)))
    judged = has_outputs and want_outputs
    inputs = _inputs(layer, arrays, warnings)
    if missing := _to_draw(layer, inputs):
        if judged:
            raise BadInput(f"it has outputs but no {missing[0]}, so they cannot be judged; add it")
        drawn = generate(layer, "scaled", cell_of(layer).seed if seed is None else seed)
        if missing[0] == cell_of(layer).sequences[0].stem:
            missing = [name for name in drawn if name not in inputs]
        inputs |= {name: drawn[name] for name in missing}
        warnings.append(Finding("drawn", names=missing))
    outputs = accept_outputs(layer, inputs, arrays)[0] if judged else {}
    if unused := [name for name in arrays if name not in {*inputs, *outputs}]:
        warnings.append(Finding("unused", names=unused))
    return _without_leftovers(Loaded(layer, inputs, outputs, warnings), untouched)


def _cell_for(path: str, saved: str, typed: str) -> str:
    """A file may name any code, so only what the command line names is ever imported."""
    if saved == typed or (saved in CELLS and typed == DEFAULT_CELL):  # or no command word at all
        return saved
    if not is_users(saved):
        raise BadInput(f"it was saved for {saved}, not {typed}; use that command")
    if is_users(typed) and label_of(saved) == label_of(typed):  # its file may have moved
        return typed
    raise BadInput(
        f"it was saved for {saved}, not {typed}; if you trust that code, run: "
        + shlex.join([PROGRAM, saved, "--load", path])
    )


def _without_leftovers(loaded: Loaded, untouched: set[str]) -> Loaded:
    """A dump in which only some outputs were replaced mixes the results of two kernels."""
    layer, _, outputs, warnings, _ = loaded
    leftovers = [name for name in outputs if name in untouched]
    if not leftovers or len(leftovers) == len(outputs):
        warnings += [Finding("untouched")] * bool(leftovers)
        return loaded
    required = [name for name in leftovers if outputs_of(layer)[name].required]
    if optional := [name for name in leftovers if name not in required]:
        warnings.append(Finding("leftovers", names=optional))
    kept = {name: array for name, array in outputs.items() if name not in optional}
    return loaded._replace(
        outputs=kept, doubt=Finding("partly-replaced", tensors=required) if required else None
    )


def _widest(layer: Layer) -> Layer:
    """The same layer with every input and output that it can have."""
    return replace(
        layer, phase="all", omit=(), output_all_sequence=True, ignore_input_gradient=False
    )


def _check_names(layer: Layer, arrays: Arrays) -> None:
    inputs = [*inputs_of(_widest(layer)), "offsets" if layer.packed else "lengths"]
    known = [*inputs, *outputs_of(_widest(layer))]
    for name in arrays:
        if name not in known:
            close = get_close_matches(name, known, 1)
            raise BadInput(
                f"it has an array named {name!r}{f' (did you mean {close[0]}?)' if close else ''}; "
                f"expected the inputs {', '.join(inputs)} "
                f"and the outputs {', '.join(known[len(inputs) :])}"
            )
    if missing := [name for name in having(layer, Role.PARAMETER) if name not in arrays]:
        raise BadInput(
            f"it has no {missing[0]}; expected {', '.join(having(layer, Role.PARAMETER))}"
        )


def _inputs(layer: Layer, arrays: Arrays, warnings: list[Finding]) -> Arrays:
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
    for name, tensor in inputs_of(layer).items():
        if name in arrays:
            shape = form_of(layer, tensor, inputs)
            if arrays[name].shape != shape:
                raise BadInput(f"{name} has shape {arrays[name].shape}; expected {shape}")
            inputs[name] = _rounded(name, arrays[name], type_of(layer, tensor))
            if not np.array_equal(inputs[name], arrays[name], equal_nan=True):
                changed.append(name)
    if changed:
        warnings.append(Finding("rounded", layer.data_type, names=changed))
    return inputs


def _rounded(name: str, array: Array, data_type: str) -> Array:
    rounded = to_data_type(array, data_type)
    if (np.isinf(rounded) & np.isfinite(array)).any():
        raise BadInput(f"{name} has values too large for {data_type}; use a wider --data-type")
    return rounded


def _to_draw(layer: Layer, inputs: Arrays) -> list[str]:
    """Inputs without which the run would test nothing."""
    first, *others = inputs_of(layer).values()
    if first.name not in inputs:
        return [first.name]
    further = [t.name for t in others if not (t.backward or t.name in inputs)]
    incoming = [tensor.name for tensor in others if tensor.backward]
    return further + ([] if inputs.keys() & incoming else incoming[:1])
