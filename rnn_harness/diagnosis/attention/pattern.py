"""Describes where the wrong elements lie among the heads, and among a kernel's likely chunks."""

import numpy as np

from ...spec.findings import Finding
from ...spec.layer import Layer
from ...spec.tensors import Array, Tensor, slot_shape
from ..hypothesis import Hypothesis, Symptom, block_sizes
from ..pattern import Axes
from .wrong_recurrences import log_decays

_LARGEST_USUAL = 256
_JUMP = 2  # of the error's share of its budget, across an edge
_EXP_LIMIT = 87  # beyond ±this, exp leaves the normal floats


def axes_of(layer: Layer, tensor: Tensor) -> Axes:
    heads, *sizes = slot_shape(layer, tensor.slot)
    nouns = (f"{axis.symbol}-position" for axis in tensor.slot.axes[1:])
    axes = [("row", layer.batch_size), ("head", heads), *zip(nouns, sizes, strict=True)]
    return [("step", layer.sequence_size), *axes] if tensor.per_step else axes


def chunk_sizes(layer: Layer, steps: int = 0) -> list[int]:
    """Returns the usual chunk sizes and the declared one, if they are less than the steps."""
    steps = steps or layer.sequence_size
    usual = block_sizes(min(steps, _LARGEST_USUAL + 1))
    return sorted({*usual, layer.chunk_size}) if 1 < layer.chunk_size < steps else usual


def packed_starts(hypothesis: Hypothesis) -> Array:
    return np.asarray(np.cumsum(hypothesis.lengths) - hypothesis.lengths)


def chunk_traits(symptom: Symptom) -> list[Finding]:
    call, tensor, share, wrong = symptom.call, symptom.tensor, symptom.share, symptom.wrong
    if not np.isfinite(symptom.actual[wrong]).any() and _steep(call, tensor, wrong):
        return [Finding("exp-overflows", limit=_EXP_LIMIT)]
    if not tensor.per_step:
        return []
    shares = share.reshape(*share.shape[:2], -1).max(axis=-1)
    return _in_partial_chunks(call, shares > 1) + _at_an_edge(call, tensor, shares)


def _steep(hypothesis: Hypothesis, tensor: Tensor, wrong: Array) -> bool:
    """Whether every wrong head's decay, over a chunk, is too strong for a float."""
    sums, size = np.cumsum(log_decays(hypothesis), axis=0), hypothesis.layer.chunk_size
    sums[size:] -= sums[:-size].copy()
    steep = (sums < -_EXP_LIMIT).any(axis=(0, 3))
    by_head = wrong.any(axis=0) if tensor.per_step else wrong
    hit = by_head.reshape(*by_head.shape[:2], -1).any(axis=-1)
    groups = min(hit.shape[1], steep.shape[1])
    hit, steep = (np.reshape(each, (len(hypothesis.lengths), groups, -1)) for each in (hit, steep))
    return bool(np.all(steep.any(axis=-1) >= hit.any(axis=-1)))


def _at_an_edge(hypothesis: Hypothesis, tensor: Tensor, shares: Array) -> list[Finding]:
    """Reports an error that begins at a chunk's edge, in a row's own time or in packed time."""
    steps, rows = np.nonzero(shares > 1)
    layer, lengths, edges = hypothesis.layer, hypothesis.lengths[rows], steps + tensor.backward
    clocks = [(edges, "")]
    if "offsets" in hypothesis.given:
        clocks.append((edges + packed_starts(hypothesis)[rows], "packed "))
    for times, clock in clocks:
        at = times.argmax() if tensor.backward else times.argmin()
        edge, row = int(times[at]), shares[:, rows[at]]
        sizes = [size for size in chunk_sizes(layer, edge + 1) if edge % size == 0]
        if not (sizes and 0 < edges[at] < lengths[at]):
            continue
        # An error that creeps up to its budget crosses it at any step.
        before = row[steps[at] + 1 :] if tensor.backward else row[: steps[at]]
        if not row[steps[at]] > _JUMP * before.max():
            continue
        size = layer.chunk_size if layer.chunk_size in sizes else sizes[-1]
        if tensor.backward:
            return [Finding("to-edge", clock, step=edge - 1, size=size)]
        return [Finding("from-edge", clock, step=edge, size=size)]
    return []


def _in_partial_chunks(hypothesis: Hypothesis, wrong: Array) -> list[Finding]:
    """Reports rows that go wrong just where their partial chunk begins, after a right chunk."""
    hit = wrong.any(axis=0)
    lengths, firsts = hypothesis.lengths[hit], wrong.argmax(axis=0)[hit]
    declared = hypothesis.layer.chunk_size
    for size in sorted(chunk_sizes(hypothesis.layer), key=lambda size: (size != declared, -size)):
        if firsts.any() and (firsts < lengths).all() and (firsts == lengths // size * size).all():
            return [Finding("in-partial", size=size)]
    return []
