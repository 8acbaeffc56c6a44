"""The activations and their true derivatives, over Numbers."""

import math
from collections.abc import Callable

import numpy as np

from .number import Array, Number, combine
from .precision import SIGMAS, Precision
from .products import row_sum

Function = Callable[[Array], Array]


def _sigmoid(z: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-z)))


def _phi(z: Array) -> Array:
    """The standard normal distribution function."""
    return np.asarray((1 + np.vectorize(math.erf, otypes=[np.float64])(z / math.sqrt(2))) / 2)


def _gelu_tanh(z: Array) -> Array:
    return np.asarray(np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))


def _gelu_slope(z: Array) -> Array:
    t = _gelu_tanh(z)
    return np.asarray(
        (1 + t) / 2 + z * (1 - t**2) / 2 * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * z**2)
    )


def _spread(f: Function, z: Number, at_z: Array, turns: tuple[float, ...] = ()) -> Array:
    """The variance that `f` passes on: its secant over ±4σ, which survives saturation.

    `turns` are the points where f changes direction, and so may peak within that interval.
    """
    reach = z.threshold
    low, high = z.value - reach, z.value + reach
    furthest = np.abs(f(low) - at_z)
    for point in (high, *(np.clip(turn, low, high) for turn in turns)):
        np.maximum(furthest, np.abs(f(point) - at_z), out=furthest)
    return _as_variance(z.rough(furthest), reach)


def _as_variance(furthest: Array, reach: Array) -> Array:
    # A bounded function must not make an unjudged input look judged: 0·∞ keeps it unjudged.
    variance: Array = np.square(furthest / SIGMAS) + 0 * reach
    return variance


def _own_error(y: Array, precision: Precision, gain: Array | float = 1.0) -> Array:
    """Real sigmoids and tanhs are accurate absolutely, not relatively."""
    roundoff = precision.data.roundoff
    absolute = max(roundoff / 2, 2.0**-23, precision.activation_error)
    relative = np.square(y.astype(precision.budget_type, copy=False)) * (2 * roundoff) ** 2
    variance: Array = relative + (absolute * gain) ** 2
    return variance


class Activation:
    """The identity; the others refine it."""

    def __call__(self, z: Number) -> Number:
        return z

    def backward(self, z: Number, y: Number, dy: Number) -> Number:
        """The gradient at z, given y = f(z) and the gradient at y."""
        return dy


class Squashing(Activation):
    """A bounded function, symmetric about z = 0, whose slope is a + b·y - y²."""

    def __init__(self, f: Function, a: float, b: float) -> None:
        self.f, self.a, self.b = f, a, b

    def __call__(self, z: Number) -> Number:
        y = self.f(z.value)
        if not z.precision:
            return Number(y, None, None)
        # The secant is steepest on the side towards zero, so one end of the interval is enough.
        reach, rough = z.threshold, z.rough(y)
        furthest = np.abs(rough - self.b / 2) + self.b / 2 - self.f(z.size() - reach)
        return z.stored(y, _as_variance(furthest, reach), _own_error(rough, z.precision))

    def backward(self, z: Number, y: Number, dy: Number) -> Number:
        slope = self.a + (self.b - y.value) * y.value
        if not y.precision:
            return dy * Number(slope, None, None)
        # Even where y is the kernel's own, its slope may come from z by another route.
        rough = y.rough(y.value)
        doubt = np.maximum(y.budget, _own_error(rough, y.precision))
        inherited = doubt * (np.square(self.b - 2 * rough) + SIGMAS**2 * doubt)
        rounding = np.square(y.precision.data.roundoff * (rough * rough + np.abs(y.rough(slope))))
        return dy * y.stored(slope, inherited, rounding)


class SelfGated(Activation):
    """z·gate(z). It dips to a minimum at `dip`, and its slope peaks at ±`bend`."""

    def __init__(self, gate: Function, slope: Function, dip: float, bend: float) -> None:
        self.gate, self.slope, self.dip, self.bend = gate, slope, dip, bend

    def _through(self, f: Function, z: Number, turns: tuple[float, ...]) -> Number:
        y = f(z.value)
        if not z.precision:
            return Number(y, None, None)
        gain = 1 + z.size()  # z multiplies the gate's absolute error
        return z.stored(y, _spread(f, z, y, turns), _own_error(y, z.precision, gain))

    def __call__(self, z: Number) -> Number:
        return self._through(lambda x: x * self.gate(x), z, (self.dip,))

    def backward(self, z: Number, y: Number, dy: Number) -> Number:
        return dy * self._through(self.slope, z, (-self.bend, self.bend))


class PiecewiseLinear(Activation):
    """Has the slope `gain` between `low` and `high`, and is flat outside."""

    def __init__(self, f: Function, gain: float, low: float, high: float) -> None:
        self.f, self.gain, self.low, self.high = f, gain, low, high

    def __call__(self, z: Number) -> Number:
        y = self.f(z.value)
        if not z.precision:
            return Number(y, None, None)
        own = None if self.gain == 1 else _own_error(y, z.precision)  # relu computes nothing
        return z.stored(y, _spread(self.f, z, y), own)

    def backward(self, z: Number, y: Number, dy: Number) -> Number:
        floor, ceiling = self.f(np.array([self.low, self.high]))
        if not y.precision:
            return dy * Number(self.gain * ((floor < y.value) & (y.value < ceiling)), None, None)
        # Near a corner a correct kernel may take either side, unless its own y shows which.
        inside = (floor < y.value - y.threshold) & (y.value + y.threshold < ceiling)
        outside = (z.value + z.threshold < self.low) | (z.value - z.threshold > self.high)
        slope = self.gain * ((floor < y.value) & (y.value < ceiling))
        either_side = np.where(inside | outside, 0, (self.gain / 2) ** 2)
        dz = dy * y.stored(slope, y.rough(either_side) + 0 * y.budget)
        # Kernels select where this multiplies, so they need not pass a NaN on.
        return dz.unjudged(np.isnan(dz.value) | np.isnan(z.value))


class Softmax(Activation):
    def __call__(self, z: Number) -> Number:
        shifted = z.value - z.value.max(axis=-1, keepdims=True)
        y = np.exp(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
        if not z.precision:
            return Number(y, None, None)
        # δlog yᵢ = δzᵢ - Σ yⱼ·δzⱼ. The budget of z also covers the subtraction of the maximum.
        sigma = np.sqrt(z.budget)
        of_log = (1 - y) * sigma + ((y * sigma).sum(axis=-1, keepdims=True) - y * sigma)
        reach = np.minimum(1, y * np.expm1(np.minimum(SIGMAS * of_log, 700))) + 0 * of_log
        summing = y.shape[-1] * np.square(z.precision.partials.roundoff * y)
        own = combine(_own_error(y, z.precision), summing)
        return z.stored(y, z.rough(np.square(reach / SIGMAS)), z.rough(own))

    def backward(self, z: Number, y: Number, dy: Number) -> Number:
        return y * (dy - row_sum(y * dy))


ACTIVATIONS: dict[str, Activation] = {
    "identity": Activation(),
    "tanh": Squashing(np.tanh, 1, 0),
    "sigmoid": Squashing(_sigmoid, 0, 1),
    "relu": PiecewiseLinear(lambda z: np.maximum(0, z), 1, 0, np.inf),
    "hard_sigmoid": PiecewiseLinear(lambda z: np.clip(0.2 * z + 0.5, 0, 1), 0.2, -2.5, 2.5),
    "gelu": SelfGated(lambda z: (1 + _gelu_tanh(z)) / 2, _gelu_slope, -0.7525, 1.4185),
    "gelu_erf": SelfGated(
        _phi, lambda z: _phi(z) + z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), -0.7518, 2**0.5
    ),
    "swish": SelfGated(_sigmoid, lambda z: _sigmoid(z) * (1 + z * _sigmoid(-z)), -1.2785, 2.3994),
    "softmax": Softmax(),
    "softmax_stable": Softmax(),
    "softmax_scaled": Softmax(),
}
