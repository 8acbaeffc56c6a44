"""Describes where a tensor's wrong elements lie, for when no single mistake explains them."""

import numpy as np

from ..data.packing import valid_steps
from ..spec.cells.declaration import BLOCKS, Nature
from ..spec.findings import Finding
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Role, Tensor, having, slot_shape
from .hypothesis import Hypothesis


def find_pattern(
    hypothesis: Hypothesis, tensor: Tensor, expected: Array, wrong: Array
) -> Finding | None:
    if np.isnan(expected[wrong]).all():
        return Finding("pattern", tensor.name, traits=[Finding("nan-swallowed")])
    actual, lengths, traits = hypothesis.outputs[tensor.name], hypothesis.inputs.get("lengths"), []
    if not np.isfinite(actual[wrong]).any():
        traits.append(Finding("all-non-finite"))
    elif not actual[wrong].any():
        traits.append(Finding("all-zero"))
    if (
        tensor.per_step
        and lengths is not None
        and not wrong[valid_steps(lengths, len(wrong))].any()
    ):
        traits.append(Finding("in-padding"))
    elif places := _places(wrong, hypothesis.layer, tensor):
        traits.append(Finding("placed", places=places))
    return Finding("pattern", tensor.name, traits=traits) if traits else None


def look_inside(hypothesis: Hypothesis, tensor: Tensor) -> Finding | None:
    """An input's gradient mixes all gates and all later steps. A trace keeps them apart."""
    traces = having(hypothesis.layer, Role.TRACE, backward=True)
    hidden = [name for name in traces if name not in hypothesis.outputs]
    if hidden and tensor.backward and tensor.role in (Role.SEQUENCE, Role.INITIAL):
        return Finding("look-inside", tensor.name, tensors=hidden)
    return None


def _axes(layer: Layer, tensor: Tensor) -> list[tuple[str, int]]:
    """What the tensor's axes count, with the directions and the gates on axes of their own."""
    shape = slot_shape(layer, tensor.slot, tensor.level)
    own = [(f"{a.symbol}-position", size) for a, size in zip(tensor.slot.axes, shape, strict=True)]
    last = own[-1:] and [("unit" if tensor.per_step else "column", shape[-1])]
    if cell_of(layer).has(Nature.KEY, layer):  # every tensor's first axis counts heads
        own[0] = "head", shape[0]
        last = own[-1:]
    if tensor.slot.axes[-1:] == (BLOCKS,) and layer.cell_order:
        last = [("gate", len(layer.cell_order)), ("unit", layer.output_size)]
    rows, sides = ("row", layer.batch_size), ("direction", layer.directions)
    if tensor.role is Role.PARAMETER:
        return ([("row", shape[0])] if len(shape) == 2 else own[:-1]) + last
    if not tensor.per_step:
        return [("layer", layer.num_layers), sides, rows, *own[:-1], *last]
    side_by_side = [sides] * (tensor.role is not Role.SEQUENCE)
    return [("step", layer.sequence_size), rows, *own[:-1], *side_by_side, *last]


def _places(wrong: Array, layer: Layer, tensor: Tensor) -> list[Finding]:
    axes, places = _axes(layer, tensor), []
    wrong = wrong.reshape([size for _, size in axes])
    for axis, (noun, size) in enumerate(axes):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(axis=1))
        first, last = int(hit[0]), int(hit[-1])
        # One or two elements fall somewhere by chance; that is no pattern.
        if len(hit) == size or np.count_nonzero(wrong) < 3:
            continue
        if noun == "gate":
            gates = [layer.cell_order[at] for at in hit]
            if {*gates, layer.coupled_gate} >= set(layer.cell_order):
                continue  # the one that is spared goes unused
            places.append(Finding("only-gates", "gate" + "s" * (len(hit) > 1), gates=gates))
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
