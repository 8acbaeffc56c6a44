"""Describes where a tensor's wrong elements lie, for when no single mistake explains them."""

import numpy as np

from ..data.packing import valid_steps
from ..spec.cells.declaration import BLOCKS
from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.tensors import Array, Role, Tensor, having, slot_shape
from .hypothesis import Symptom

Axes = list[tuple[str, int]]  # a noun for what each axis counts, and its size


def traits_of(symptom: Symptom, axes: Axes) -> list[Finding]:
    wrong, lengths, traits = symptom.wrong, symptom.call.inputs.get("lengths"), []
    if np.isnan(symptom.expected[wrong]).all():
        return [Finding("nan-swallowed")]
    if not np.isfinite(symptom.actual[wrong]).any():
        traits.append(Finding("all-non-finite"))
    elif not symptom.actual[wrong].any():
        traits.append(Finding("all-zero"))
    padded = symptom.tensor.per_step and lengths is not None
    if padded and not wrong[valid_steps(symptom.call.lengths, len(wrong))].any():
        traits.append(Finding("in-padding"))
    elif places := _places(wrong, symptom.layer, axes):
        traits.append(Finding("placed", places=places))
    return traits


def ask_for_traces(symptom: Symptom) -> Finding | None:
    """An input's gradient mixes all gates and all later steps. A trace keeps them apart."""
    tensor, traces = symptom.tensor, having(symptom.layer, Role.TRACE, backward=True)
    hidden = [name for name in traces if name not in symptom.call.outputs]
    if hidden and tensor.backward and tensor.role in (Role.SEQUENCE, Role.INITIAL):
        return Finding("look-inside", tensor.name, tensors=hidden)
    return None


def stepwise_axes(layer: Layer, tensor: Tensor) -> Axes:
    """Returns the tensor's axes, with the directions and the gates on axes of their own."""
    shape = slot_shape(layer, tensor.slot, tensor.level)
    own = [(f"{a.symbol}-position", size) for a, size in zip(tensor.slot.axes, shape, strict=True)]
    last = [("unit" if tensor.per_step else "column", shape[-1])] if own else []
    if tensor.slot.axes[-1:] == (BLOCKS,) and layer.cell_order:
        last = [("gate", len(layer.cell_order)), ("unit", layer.output_size)]
    rows, sides = ("row", layer.batch_size), ("direction", layer.directions)
    if tensor.role is Role.PARAMETER:
        return ([("row", shape[0])] if len(shape) == 2 else own[:-1]) + last
    if not tensor.per_step:
        return [("layer", layer.num_layers), sides, rows, *own[:-1], *last]
    side_by_side = [] if tensor.role is Role.SEQUENCE else [sides]
    return [("step", layer.sequence_size), rows, *own[:-1], *side_by_side, *last]


def _places(wrong: Array, layer: Layer, axes: Axes) -> list[Finding]:
    wrong, places = wrong.reshape([size for _, size in axes]), []
    for axis, (noun, size) in enumerate(axes):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(axis=1))
        first, last = int(hit[0]), int(hit[-1])
        # One or two elements fall somewhere by chance; that is no pattern.
        if len(hit) == size or np.count_nonzero(wrong) < 3:
            continue
        if noun == "gate":
            gates = [layer.cell_order[at] for at in hit]
            if {*gates, layer.coupled_gate} >= set(layer.cell_order):
                continue  # only the coupled gate is spared, and that one is unused
            places.append(Finding("only-gates", "gates" if len(hit) > 1 else "gate", gates=gates))
        elif noun == "direction":
            places.append(Finding("only-direction", "reverse" if first else "forward"))
        elif len(hit) != last - first + 1:
            continue
        elif first == last:
            places.append(Finding("only-in", noun, first=first))
        elif last == size - 1 and noun == "step":
            places.append(Finding("from-step-on", first=first))
        elif last == size - 1:
            places.append(Finding("only-last", noun, count=len(hit)))
        else:
            places.append(Finding("only-between", noun, first=first, last=last))
    return places
