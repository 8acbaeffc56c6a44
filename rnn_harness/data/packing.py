"""Between the form in which a kernel has its sequences, and the padded form (S, B, ...).

A packed sequence holds valid steps only, row after row. A batch-first one is (B, S, ...).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Shape, Tensor, tensors_of


class Run(NamedTuple):
    """One call of the kernel, in the kernel's own form: packed or batch-first, if the layer is."""

    data: str
    inputs: Arrays
    outputs: Arrays


def valid_steps(lengths: Array, steps: int) -> Array:
    """A mask of shape (S, B)."""
    return np.arange(steps)[:, None] < lengths


def form_of(layer: Layer, tensor: Tensor, inputs: Mapping[str, Array]) -> Shape:
    """A tensor's shape in a call with these inputs."""
    if tensor.per_step and "offsets" in inputs:
        return int(inputs["offsets"][-1]), *tensor.shape[2:]
    if tensor.per_step and layer.batch_first:
        return *tensor.shape[1::-1], *tensor.shape[2:]
    return tensor.shape


def valid_rows(sequence: Array, lengths: Array) -> Array:
    return np.asarray(sequence.swapaxes(0, 1)[valid_steps(lengths, len(sequence)).T])


def _sequences(layer: Layer, tensors: Mapping[str, Array]) -> list[str]:
    return [name for name, kind in tensors_of(layer).items() if kind.per_step and name in tensors]


def _swapped(layer: Layer, tensors: Arrays) -> Arrays:
    names = _sequences(layer, tensors) if layer.batch_first else []
    return tensors | {name: np.ascontiguousarray(tensors[name].swapaxes(0, 1)) for name in names}


def as_given(layer: Layer, tensors: Arrays, inputs: Mapping[str, Array]) -> Arrays:
    """Padded tensors, in the form that a kernel's `inputs` have."""
    if "offsets" not in inputs:
        return _swapped(layer, tensors)
    lengths = np.diff(inputs["offsets"])
    return tensors | {n: valid_rows(tensors[n], lengths) for n in _sequences(layer, tensors)}


def as_padded(layer: Layer, tensors: Arrays, inputs: Mapping[str, Array]) -> Arrays:
    """The inverse of `as_given`."""
    if "offsets" not in inputs:
        return _swapped(layer, tensors)
    padded, valid = dict(tensors), valid_steps(np.diff(inputs["offsets"]), layer.sequence_size)
    for name in _sequences(layer, tensors):
        padded[name] = np.zeros((*valid.shape, *tensors[name].shape[1:]), tensors[name].dtype)
        padded[name].swapaxes(0, 1)[valid.T] = tensors[name]
    return padded


def given_inputs(layer: Layer, padded: Arrays) -> Arrays:
    """Padded inputs, in the form that the layer's kernel takes."""
    inputs = dict(padded)
    if layer.packed:
        lengths = inputs.pop("lengths", np.full(layer.batch_size, layer.sequence_size))
        inputs["offsets"] = np.concatenate([[0], np.cumsum(lengths)])
    return as_given(layer, inputs, inputs)


def padded_inputs(layer: Layer, inputs: Arrays) -> Arrays:
    """The inverse of `given_inputs`."""
    padded = as_padded(layer, inputs, inputs)
    if "offsets" in padded:
        padded["lengths"] = np.diff(padded.pop("offsets"))
    return padded


def padded_run(layer: Layer, run: Run) -> Run:
    outputs = as_padded(layer, run.outputs, run.inputs)
    return Run(run.data, padded_inputs(layer, run.inputs), outputs)


def index_as_given(layer: Layer, index: tuple[int, ...], inputs: Arrays) -> tuple[int, ...]:
    """Where an element of a padded sequence lies in the kernel's own."""
    step, row, *rest = index
    if "offsets" in inputs:
        offsets = inputs["offsets"]
        return min(int(offsets[row]) + step, int(offsets[-1]) - 1), *rest
    return (row, step, *rest) if layer.batch_first else index
