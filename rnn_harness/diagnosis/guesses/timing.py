"""Mistakes about time: lengths, padding and directions."""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import product

import numpy as np

from ...data.packing import valid_steps
from ...reference.stepwise.network import turn_round
from ...reference.tape.overrides import NoRestarts
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Array, Tensor, tensors_of
from ..hypothesis import Chunks, Guess, Hypothesis, of_fields, of_tensors, periods


def timing_guesses(layer: Layer, names: Collection[str], tensor: Tensor) -> Iterator[Guess]:
    steps, h = layer.sequence_size, cell_of(layer).output.stem
    turned = layer.reverse or layer.bidirectional
    if "lengths" in names:
        yield of_tensors(Finding("lengths-ignored"), ["lengths"], lambda n: np.full_like(n, steps))
        yield of_tensors(Finding("step-too-many"), ["lengths"], lambda n: np.minimum(n + 1, steps))
        yield of_tensors(Finding("step-too-few"), ["lengths"], lambda n: np.maximum(n - 1, 0))
        yield Guess(Finding("padding-not-zeroed"), partial(_padding_cleared, h))
        if layer.reverse:
            yield Guess(Finding("padding-reversed"), _padding_first)
        # Going forwards, no valid step sees the padding. Only the wider budget would fit.
        if turned or not tensor.per_step:
            mistake = Finding("padding-reversed" if turned else "through-padding")
            yield Guess(mistake, partial(_through_padding, h))
    if turned and steps > 1:
        yield Guess(Finding("stored-reversed"), partial(_turned_back, h))


def chunk_reversal_guesses(layer: Layer) -> Iterator[Guess]:
    if layer.reverse or layer.bidirectional:
        for size, inside in product(periods(layer.sequence_size), (True, False)):
            kind = "reversed-in-chunks" if inside else "chunks-reversed"
            yield of_fields(Finding(kind, sizes=[size]), chunks=Chunks(size, inside))


def _valid(hypothesis: Hypothesis) -> Array:
    return valid_steps(hypothesis.inputs["lengths"], hypothesis.layer.sequence_size)[..., None]


def _padding_cleared(output: str, hypothesis: Hypothesis) -> Hypothesis:
    return hypothesis.with_tensors([output], lambda h: np.where(_valid(hypothesis), h, 0))


def _padding_first(hypothesis: Hypothesis) -> Hypothesis:
    """Turning the whole sequence round, and then running its first `length` steps, sees the
    row's last steps. Moving those to the front gives a row that is reversed correctly."""
    steps, rows = hypothesis.layer.sequence_size, hypothesis.layer.batch_size
    source = (np.arange(steps)[:, None] - hypothesis.inputs["lengths"]) % steps, np.arange(rows)
    sequences = [name for name, kind in tensors_of(hypothesis.layer).items() if kind.per_step]
    return hypothesis.with_tensors(sequences, lambda sequence: sequence[source])


def _through_padding(output: str, hypothesis: Hypothesis) -> Hypothesis:
    """The lengths only mask the output, which hides the state that the kernel went on from."""
    valid = _valid(hypothesis)
    if valid.all() or np.where(valid, 0, hypothesis.outputs.get(output, 0)).any():
        return hypothesis  # with no padding, only the wider budget would fit
    steps = hypothesis.layer.sequence_size
    full = hypothesis.with_tensors(["lengths"], lambda lengths: np.full_like(lengths, steps))
    unmasked = full.free_running()[output]
    filled = full.with_tensors([output], lambda h: np.where(valid, h, unmasked))
    return filled.with_overrides(NoRestarts())


def _turned_back(output: str, hypothesis: Hypothesis) -> Hypothesis:
    def turn(h: Array) -> Array:
        *forward, backward = np.split(h, hypothesis.layer.directions, axis=-1)
        turned = turn_round(backward, hypothesis.inputs.get("lengths"))
        return np.concatenate([*forward, turned], axis=-1)

    return hypothesis.with_tensors([output], turn)
