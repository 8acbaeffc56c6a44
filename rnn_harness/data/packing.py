"""Between padded sequences (S, B, ...) and packed ones: valid steps only, row after row."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Shape, Tensor, tensors_of


class Run(NamedTuple):
    """One call of the kernel, in the kernel's own form: packed, if the layer is."""

    data: str
    inputs: Arrays
    outputs: Arrays


def valid_steps(lengths: Array, steps: int) -> Array:
    """A mask of shape (S, B)."""
    return np.arange(steps)[:, None] < lengths


def form_of(tensor: Tensor, inputs: Mapping[str, Array]) -> Shape:
    """Its shape in a call with these inputs."""
    if tensor.per_step and "offsets" in inputs:
        return int(inputs["offsets"][-1]), *tensor.shape[2:]
    return tensor.shape


def valid_rows(sequence: Array, lengths: Array) -> Array:
    return np.asarray(sequence.swapaxes(0, 1)[valid_steps(lengths, len(sequence)).T])


def _sequences(layer: Layer, tensors: Mapping[str, Array]) -> list[str]:
    return [name for name, kind in tensors_of(layer).items() if kind.per_step and name in tensors]


def pack(layer: Layer, tensors: Arrays, lengths: Array) -> Arrays:
    return tensors | {n: valid_rows(tensors[n], lengths) for n in _sequences(layer, tensors)}


def unpack(layer: Layer, tensors: Arrays, lengths: Array) -> Arrays:
    padded, valid = dict(tensors), valid_steps(lengths, layer.sequence_size)
    for name in _sequences(layer, tensors):
        padded[name] = np.zeros((*valid.shape, *tensors[name].shape[1:]), tensors[name].dtype)
        padded[name].swapaxes(0, 1)[valid.T] = tensors[name]
    return padded


def pack_inputs(layer: Layer, inputs: Arrays) -> Arrays:
    rest = dict(inputs)
    lengths = rest.pop("lengths", np.full(layer.batch_size, layer.sequence_size))
    return pack(layer, rest, lengths) | {"offsets": np.concatenate([[0], np.cumsum(lengths)])}


def padded_inputs(layer: Layer, inputs: Arrays) -> Arrays:
    """The inputs in padded form, whichever form they have."""
    rest = dict(inputs)
    if "offsets" not in rest:
        return rest
    lengths = np.diff(rest.pop("offsets"))
    return unpack(layer, rest, lengths) | {"lengths": lengths}


def padded_run(layer: Layer, run: Run) -> Run:
    if not layer.packed:
        return run
    inputs = padded_inputs(layer, run.inputs)
    return Run(run.data, inputs, unpack(layer, run.outputs, inputs["lengths"]))
