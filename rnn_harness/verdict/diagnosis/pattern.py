"""Describes where a tensor's wrong elements lie, for when no single mistake explains them."""

import numpy as np

from ...data.packing import valid_steps
from ...spec.tensors import Array, outputs_of
from .story import Story


def describe_pattern(story: Story, tensor: str, expected: Array, wrong: Array) -> list[str]:
    actual, per_step = story.outputs[tensor], outputs_of(story.layer)[tensor].per_step
    found = []
    if not np.isfinite(actual[wrong]).any():
        found.append("are all NaN or infinite")
    elif not actual[wrong].any():
        found.append("are all zero")
    if np.isnan(expected[wrong]).all():
        return [f"the wrong elements of {tensor} are finite, though an input NaN should reach them"]
    if (
        per_step
        and "lengths" in story.inputs
        and not wrong[valid_steps(story.inputs["lengths"], len(wrong))].any()
    ):
        found.append("lie only in the padding")
    elif places := _places(wrong, per_step):
        found.append(f"lie {', '.join(places)}")
    return [f"the wrong elements of {tensor} {' and '.join(found)}"] if found else []


def _places(wrong: Array, per_step: bool) -> list[str]:
    nouns = ("step", "row", "unit") if per_step else ("layer", "row", "column")[-wrong.ndim :]
    places = []
    for axis, (noun, size) in enumerate(zip(nouns, wrong.shape, strict=False)):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(axis=1))
        first, last = int(hit[0]), int(hit[-1])
        # One or two elements fall somewhere by chance; that is no pattern.
        if len(hit) == size or len(hit) != last - first + 1 or np.count_nonzero(wrong) < 3:
            continue
        if first == last:
            places.append(f"only in {noun} {first}")
        elif last == size - 1 and noun == "step":
            places.append(f"in every step from {first} on")
        elif last == size - 1:
            places.append(f"only in the last {len(hit)} {noun}s")
        else:
            places.append(f"only in {noun}s {first} to {last}")
    return places
