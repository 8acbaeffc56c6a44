"""Mistakes of a dynamic int8 kernel: in its quantiser, its integer sums and its scales."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...reference.stepwise.int8 import QUANTISERS, SCALE, WEIGHTS, ZERO_POINT
from ...spec.findings import Finding
from ...spec.layer import Layer
from ...spec.tensors import Name, Tensor
from ..hypothesis import Guess, Hypothesis, of_fields, of_settings, of_tensors
from .forward import forward_guesses

_SCALES, _ZERO_POINTS = ([part.format(stem) for stem in WEIGHTS] for part in (SCALE, ZERO_POINT))
_MOST_THREADS = 64


def int8_rounds(layer: Layer, names: Collection[str], tensor: Tensor) -> Iterator[Iterable[Guess]]:
    """Each guess takes a whole run, so what real runtimes do comes first."""
    signed = layer.weight_type == "int8"  # x86 widens a pair of unsigned operands first
    yield [_of_quantiser(Finding("int16-pairs"), saturates=True)] if signed else []
    groups = _other_groups(layer)
    yield (_of_quantiser(Finding("range-rows", str(rows)), rows=rows) for rows in groups)
    if signed:
        yield (
            _of_quantiser(Finding("range-rows-and-pairs", str(rows)), rows=rows, saturates=True)
            for rows in groups
        )
    others = (name for name in QUANTISERS if name != layer.int8)
    yield (of_settings(Finding("other-quantiser", name), int8=name) for name in others)
    yield [*_quantisers(layer), *_weights(layer)]
    usual = forward_guesses(layer, set(names) - {*_SCALES, *_ZERO_POINTS}, tensor)
    yield (guess for guess in usual if guess.mistake.kind != "reset-side")  # which has no replay


def _of_quantiser(mistake: Finding, **changes: Any) -> Guess:
    return of_fields(mistake, quantiser=changes)


def _other_groups(layer: Layer) -> list[int]:
    """How many rows may share a range, as when threads share the batch out."""
    sizes = {math.ceil(layer.batch_size / threads) for threads in range(1, _MOST_THREADS + 1)}
    return sorted({1, *sizes} - {layer.range_rows or layer.batch_size})


def _quantisers(layer: Layer) -> Iterator[Guess]:
    declared = QUANTISERS[layer.int8 or ""]
    yield _of_quantiser(Finding("no-quantiser"), steps=0)
    yield _of_quantiser(Finding("quantiser-truncates"), truncates=True)
    yield _of_quantiser(Finding("quantiser-symmetric"), symmetric=True, steps=254)
    yield _of_quantiser(Finding("range-by-step"), x_by_step=True)
    yield _of_quantiser(Finding("zero-point-ignored", "x and h"), leaves_zero_point=True)
    for steps in sorted({127, 128, 255, 256} - {declared.steps}):
        yield _of_quantiser(Finding("quantiser-steps", str(steps)), steps=steps)
    if layer.has_lengths:
        counts = "count" if declared.packs else "do not count"
        yield _of_quantiser(Finding("range-padding", counts), packs=not declared.packs)


def _weights(layer: Layer) -> Iterator[Guess]:
    for stems in (WEIGHTS, *([stem] for stem in WEIGHTS)):
        scales, zero_points = ([part.format(s) for s in stems] for part in (SCALE, ZERO_POINT))
        subject = " and ".join(stems)
        yield of_tensors(Finding("zero-point-ignored", subject), zero_points, np.zeros_like)
        if layer.weight_scales == "channel":
            yield of_tensors(Finding("one-scale", subject), scales, lambda s: np.full_like(s, s[0]))
        for above, below in ((127, 128), (128, 127), (129, 128)):
            mistake = Finding("scale-factor", subject, factor=f"{above}/{below}")
            yield of_tensors(mistake, scales, partial(np.multiply, above / below, dtype=np.float64))
    other = "uint8" if layer.weight_type == "int8" else "int8"
    yield of_tensors(Finding("signedness", other), WEIGHTS, lambda w: w.astype(other))
    if layer.bidirectional:
        yield Guess(Finding("first-scales"), _first_scales)


def _first_scales(hypothesis: Hypothesis) -> Hypothesis:
    scales = (name for name in map(Name.parse, hypothesis.inputs) if name.stem in _SCALES)
    first = {str(name): hypothesis.inputs[str(name._replace(reverse=False))] for name in scales}
    return hypothesis.with_values(first)
