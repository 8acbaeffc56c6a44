"""The arithmetic of the losses and their gradients, in float64.

The NLL's inputs are `p`, a matrix of probabilities, and then columns with one number for each row:
the label, the count that the loss is divided by and, for a gradient, the incoming gradient.
Zeros are selected, not multiplied in, because the incoming gradient may have overflowed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .formats import Array

_EPSILON = 1e-7  # keeps the logarithm of a probability that underflowed finite


def normalise(x: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    return np.asarray(x[0] / x[0].sum(axis=-1, keepdims=True))


def counted(labels: Array, attrs: Mapping[str, Any]) -> Array:
    return np.asarray(labels != attrs["ignore_index"])


def _one_hot(p: Array, labels: Array) -> Array:
    return np.asarray(np.arange(p.shape[-1]) == labels)


def _surprise(p: Array, labels: Array, attrs: Mapping[str, Any]) -> Array:
    chosen = np.where(_one_hot(p, labels), p, 0).sum(axis=-1, keepdims=True)
    return np.where(counted(labels, attrs), -np.log(chosen + _EPSILON), 0)


def nll(x: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    p, labels, count = x
    return np.asarray(_surprise(p, labels, attrs) / count)


def nll_grad(x: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    p, labels, count, dy = x
    return np.where(_one_hot(p, labels) & counted(labels, attrs), -dy / count / (p + _EPSILON), 0)


def softmax_nll_grad(x: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    """The gradient at the logits; `with_loss` adds a column with each row's undivided loss."""
    p, labels, count, dy = x
    gradient = np.where(counted(labels, attrs), (p - _one_hot(p, labels)) * (dy / count), 0)
    return np.hstack([gradient, _surprise(p, labels, attrs)]) if attrs["with_loss"] else gradient


def l1(x: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    return np.asarray(attrs["weight"] * np.abs(x[0]).sum(axis=-1, keepdims=True))


def l1_grad(x: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    value, dy = x
    return np.where(value == 0, 0, attrs["weight"] * np.sign(value) * dy)
