"""Between padded sequences (S, B, ...) and packed ones: valid steps only, row after row."""

from collections.abc import Collection, Mapping

import numpy as np

from ..spec.tensors import SEQUENCE_INPUTS, Array, Arrays


def valid_steps(lengths: Array, steps: int) -> Array:
    """A mask of shape (S, B)."""
    return np.arange(steps)[:, None] < lengths


def pack(tensors: Mapping[str, Array], sequences: Collection[str], lengths: Array) -> Arrays:
    return {
        name: array.swapaxes(0, 1)[valid_steps(lengths, len(array)).T]
        if name in sequences
        else array
        for name, array in tensors.items()
    }


def unpack(
    tensors: Mapping[str, Array], sequences: Collection[str], lengths: Array, steps: int
) -> Arrays:
    padded = dict(tensors)
    for name in padded.keys() & sequences:
        padded[name] = np.zeros(
            (steps, len(lengths), *tensors[name].shape[1:]), tensors[name].dtype
        )
        padded[name].swapaxes(0, 1)[valid_steps(lengths, steps).T] = tensors[name]
    return padded


def pack_inputs(inputs: Mapping[str, Array]) -> Arrays:
    steps, rows = inputs["x"].shape[:2]
    packed = dict(inputs)
    lengths = packed.pop("lengths", np.full(rows, steps))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pack(packed, SEQUENCE_INPUTS, lengths) | {"offsets": offsets}


def padded_inputs(inputs: Mapping[str, Array], steps: int) -> Arrays:
    """The inputs in padded form, whichever form they have."""
    padded = dict(inputs)
    if "offsets" not in padded:
        return padded
    lengths = np.diff(padded.pop("offsets"))
    return unpack(padded, SEQUENCE_INPUTS, lengths, steps) | {"lengths": lengths}
