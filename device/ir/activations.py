"""The device's non-linearities: computed in float64, and rounded once by whoever stores them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .formats import Array

_erfc = np.frompyfunc(math.erfc, 1, 1)
_GELU_GAIN = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


class Activation(NamedTuple):
    forward: Callable[..., Array]
    backward: Callable[..., Array]  # (saved, incoming gradient)
    saves_output: bool  # else the backward pass needs the input
    cycles: tuple[int, int]  # for one vector of 16-bit, and of 32-bit, values
    whole_rows: bool = False
    constants: tuple[str, ...] = ()  # attributes of its node, which both functions take last


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))  # exp may overflow, which gives the right limit of 0


def _normal_cdf(x: Array) -> Array:
    return 0.5 * np.asarray(_erfc(x / -math.sqrt(2)), np.float64)


def _gelu_gate(x: Array) -> Array:
    return _logistic(_GELU_GAIN * (x + _GELU_CUBIC * x * x * x))


def _gelu_backward(x: Array, dy: Array) -> Array:
    gate = _gelu_gate(x)
    return np.asarray(dy * gate * (1 + x * (1 - gate) * _GELU_GAIN * (1 + 3 * _GELU_CUBIC * x * x)))


def _gelu_erf_backward(x: Array, dy: Array) -> Array:
    return np.asarray(dy * (_normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(math.tau)))


def _swish_backward(x: Array, dy: Array) -> Array:
    gate = _logistic(x)
    return np.asarray(dy * gate * (1 + x * (1 - gate)))


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(np.divide(weights, weights.sum(axis=-1, keepdims=True), out=weights))


def _softmax_backward(y: Array, dy: Array) -> Array:
    along: Array = (y * dy).sum(axis=-1, keepdims=True)
    return np.asarray(y * (dy - along))


_SOFTMAX = Activation(_softmax, _softmax_backward, True, (12, 24), whole_rows=True)

ACTIVATIONS: dict[str, Activation] = {
    "relu": Activation(
        lambda x: np.maximum(x, 0), lambda y, dy: np.where(y <= 0, 0, dy), True, (1, 1)
    ),
    "tanh": Activation(np.tanh, lambda y, dy: dy * (1 - y * y), True, (2, 10)),
    "sigmoid": Activation(_logistic, lambda y, dy: dy * y * (1 - y), True, (4, 10)),
    "hard_sigmoid": Activation(
        lambda x, span: np.clip(x / span + 0.5, 0, 1),
        lambda x, dy, span: np.where(np.abs(x) >= span / 2, 0, dy / span),
        False,
        (4, 4),
        constants=("span",),
    ),
    "clip": Activation(
        lambda x, limit: np.clip(x, -limit, limit),
        lambda x, dy, limit: np.where(np.abs(x) > limit, 0, dy),
        False,
        (1, 1),
        constants=("limit",),
    ),
    "gelu": Activation(lambda x: x * _gelu_gate(x), _gelu_backward, False, (10, 20)),
    "gelu_erf": Activation(lambda x: x * _normal_cdf(x), _gelu_erf_backward, False, (10, 20)),
    "swish": Activation(lambda x: x * _logistic(x), _swish_backward, False, (5, 11)),
    "softmax": _SOFTMAX,
    "softmax_stable": _SOFTMAX,
    "softmax_scaled": _SOFTMAX,
}
