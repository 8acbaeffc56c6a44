"""Describes where a tensor's wrong elements lie, for when no single mistake explains them."""

import numpy as np

from ...data.packing import valid_steps
from ...spec.findings import Finding
from ...spec.tensors import Array, Tensor
from .story import Story


def find_pattern(story: Story, tensor: Tensor, expected: Array, wrong: Array) -> Finding | None:
    if np.isnan(expected[wrong]).all():
        return Finding("pattern", tensor.name, traits=[Finding("nan-swallowed")])
    actual, lengths, traits = story.outputs[tensor.name], story.inputs.get("lengths"), []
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
    elif places := _places(wrong, tensor.per_step):
        traits.append(Finding("placed", places=places))
    return Finding("pattern", tensor.name, traits=traits) if traits else None


def _places(wrong: Array, per_step: bool) -> list[Finding]:
    nouns = ("step", "row", "unit") if per_step else ("layer", "row", "column")[-wrong.ndim :]
    places = []
    for axis, (noun, size) in enumerate(zip(nouns, wrong.shape, strict=False)):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(axis=1))
        first, last = int(hit[0]), int(hit[-1])
        # One or two elements fall somewhere by chance; that is no pattern.
        if len(hit) == size or len(hit) != last - first + 1 or np.count_nonzero(wrong) < 3:
            continue
        if first == last:
            places.append(Finding("only-in", noun, first=first))
        elif last == size - 1 and noun == "step":
            places.append(Finding("from-step-on", first=first))
        elif last == size - 1:
            places.append(Finding("only-last", noun, count=len(hit)))
        else:
            places.append(Finding("only-between", noun, first=first, last=last))
    return places
