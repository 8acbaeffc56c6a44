"""The activations and their true derivatives, over Numbers.

A result inherits the function's secant over ±4σ of its argument, and adds its own error.
"""

import math
from collections.abc import Callable

import numpy as np

from .number import Array, Number
from .precision import BOUND_AS_SIGMA, SIGMAS, Precision

Function = Callable[[Array], Array]
_FLOAT_ERROR = 2.0**-23  # a float library's activations are off by a last place or two


def _sigmoid(z: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-z)))


def _phi(z: Array) -> Array:
    """The standard normal distribution function."""
    erf = np.fromiter(map(math.erf, (z / math.sqrt(2)).ravel().tolist()), z.dtype, z.size)
    return np.asarray((1 + erf.reshape(z.shape)) / 2)


def _gelu_tanh(z: Array) -> Array:
    return np.asarray(np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))


def _gelu_slope(z: Array) -> Array:
    t = _gelu_tanh(z)
    return np.asarray(
        (1 + t) / 2 + z * (1 - t**2) / 2 * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * z**2)
    )


def furthest(f: Function, z: Number, at_z: Array, turns: tuple[float, ...] = ()) -> Array:
    """How far `f` strays while z stays within its budget. Unlike a slope, this survives saturation.

    `turns` are the points where f changes direction, and so may peak within that interval.
    """
    reach = z.threshold
    low, high = z.value - reach, z.value + reach
    distance = np.abs(f(low) - at_z)
    for point in (high, *(np.clip(turn, low, high) for turn in turns)):
        np.maximum(distance, np.abs(f(point) - at_z), out=distance)
    # A bounded function must not make an unjudged input look judged: 0·∞ keeps it unjudged.
    return np.asarray(z.rough(distance) + 0 * reach)


def _widened(distance: Array, reach: Array) -> Array:
    """Widens a bounded function's error, up to twice as the σ of z nears 1.

    The function's limits are then common values, not rare ones, so several may occur together.
    """
    return np.asarray(distance * (1 + np.square(np.minimum(reach / SIGMAS, 1))))


def _own_error(
    y: Array,
    precision: Precision,
    roundings: tuple[float, float] = (2, 0.5),
    gain: Array | float = 1.0,
) -> Array:
    """The variance (r·u·y)² + (a·u·gain)² of a kernel's activation, where `roundings` is (r, a).

    The second term is there because real sigmoids and tanhs are accurate only absolutely.
    """
    roundoff = precision.data.roundoff
    relative, absolute = (max(count * roundoff, _FLOAT_ERROR) for count in roundings)
    squares = np.square(y.astype(precision.budget_type, copy=False))
    variance: Array = squares * relative**2 + (absolute * gain) ** 2
    return variance


def _as_declared(y: Number, gain: Array | float = 1.0) -> Number:
    """Adds the bound that the kernel declares with --activation-error."""
    assert y.precision
    error = y.precision.activation_error * (1 + SIGMAS * y.precision.data.roundoff)  # it rounds too
    return y.off_by(error * gain) if error else y


class Activation:
    """The identity; the others refine it."""

    name = "identity"

    def __call__(self, z: Number) -> Number:
        return _as_declared(z) if z.precision else z

    def slope(self, z: Number, y: Number) -> Number:
        """The derivative at z, given y = f(z)."""
        return Number(np.ones_like(z.value), None, z.precision)

    def backward(self, dy: Number, slope: Number) -> Number:
        return dy * slope


class Squashing(Activation):
    """A bounded function, symmetric about z = 0, whose slope is a + b·y - y²."""

    def __init__(self, name: str, f: Function, a: float, b: float) -> None:
        self.name, self.f, self.a, self.b = name, f, a, b

    def _own_error(self, y: Array, precision: Precision) -> Array:
        # tanh may be 2·sigmoid(2z) - 1, which doubles the sigmoid's errors.
        return _own_error(y, precision, (1, 0.5) if self.b else (2, 0.75))

    def __call__(self, z: Number) -> Number:
        y = self.f(z.value)
        if not z.precision:
            return Number(y)
        # The secant is steepest on the side towards zero, so one end of the interval is enough.
        reach, rough = z.threshold, z.rough(y)
        distance = np.abs(rough - self.b / 2) + self.b / 2 - self.f(z.size() - reach) + 0 * reach
        own = self._own_error(rough, z.precision)
        return _as_declared(z.passed(y, _widened(distance, reach), own))

    def slope(self, z: Number, y: Number) -> Number:
        slope = self.a + (self.b - y.value) * y.value
        if not y.precision:
            return Number(slope)
        # Even where y is the kernel's own, its slope may come from z by another route.
        rough = y.rough(y.value)
        declared = (BOUND_AS_SIGMA * y.precision.activation_error) ** 2
        doubt = np.maximum(y.budget, self._own_error(rough, y.precision) + declared)
        inherited = doubt * (np.square(self.b - 2 * rough) + SIGMAS**2 * doubt)
        rounding = np.square(y.precision.data.roundoff * (rough * rough + np.abs(y.rough(slope))))
        return y.stored(slope, inherited, rounding)


class Unbounded(Activation):
    """Like z·gate(z). It may dip to a minimum, and its slope may peak at ±`bend`."""

    def __init__(
        self, name: str, f: Function, derivative: Function, dip: float = 0, bend: float = 0
    ) -> None:
        self.name, self.f, self.derivative, self.dip, self.bend = name, f, derivative, dip, bend

    def _through(self, f: Function, z: Number, turns: tuple[float, ...]) -> Number:
        y = f(z.value)
        if not z.precision:
            return Number(y)
        gain = 1 + z.size() if self.dip else 1  # z multiplies a gate's absolute error
        own = _own_error(y, z.precision, gain=gain)
        return _as_declared(z.passed(y, furthest(f, z, y, turns), own), gain)

    def __call__(self, z: Number) -> Number:
        return self._through(self.f, z, (self.dip,))

    def slope(self, z: Number, y: Number) -> Number:
        return self._through(self.derivative, z, (-self.bend, self.bend)).scattered()


class PiecewiseLinear(Activation):
    """Has the slope `gain` between `low` and `high`, and is flat outside."""

    def __init__(self, name: str, f: Function, gain: float, low: float, high: float) -> None:
        self.name, self.f, self.gain, self.low, self.high = name, f, gain, low, high
        self.computes = name == "hard_sigmoid"  # relu and a clip only choose, so add no error
        self.as_declared = True  # the error that a kernel declares for its activations applies

    def __call__(self, z: Number) -> Number:
        y = self.f(z.value)
        if not z.precision:
            return Number(y)
        own = _own_error(y, z.precision) if self.computes else None
        distance = furthest(self.f, z, y)
        distance = distance if self.high == np.inf else _widened(distance, z.threshold)
        result = z.passed(y, distance, own)
        return _as_declared(result) if self.as_declared else result

    def slope(self, z: Number, y: Number) -> Number:
        floor, ceiling = self.f(np.array([self.low, self.high]))
        slope = self.gain * ((floor < y.value) & (y.value < ceiling))
        if not y.precision:
            return Number(slope)
        # Near a corner a correct kernel may take either side, unless its own y shows which.
        inside = (floor < y.value - y.threshold) & (y.value + y.threshold < ceiling)
        outside = (z.value + z.threshold < self.low) | (z.value - z.threshold > self.high)
        # It is both if a declared error parts y from z.
        either_side = np.where(inside != outside, 0, self.gain**2)
        slope = slope * (inside | ~outside)  # a kernel's own clip may round to just inside ours
        # Within one σ the other side is likely. That error comes whole, unlike a rounding's, so
        # it counts as a bound does.
        to_corner = np.minimum(np.abs(z.value - self.low), np.abs(z.value - self.high))
        either_side = either_side * np.where(SIGMAS * to_corner < z.threshold, BOUND_AS_SIGMA**2, 1)
        return y.stored(slope, y.rough(either_side) + 0 * y.budget).unjudged(np.isnan(z.value))

    def backward(self, dy: Number, slope: Number) -> Number:
        dz = dy * slope
        # Kernels select where this multiplies, so they need not pass a NaN on.
        return dz.unjudged(np.isnan(dz.value)) if dz.precision else dz


def clipping(low: float, high: float) -> PiecewiseLinear:
    return PiecewiseLinear("clip", lambda z: np.clip(z, low, high), 1, low, high)


def layer_clip(limit: float) -> PiecewiseLinear:
    """A layer's clip has no declared error. One in a user's step may be part of an activation."""
    function = clipping(-limit, limit)
    function.as_declared = False
    return function


def hard_sigmoid(slope: float) -> PiecewiseLinear:
    return PiecewiseLinear(
        "hard_sigmoid", lambda z: np.clip(slope * z + 0.5, 0, 1), slope, -0.5 / slope, 0.5 / slope
    )


class Softmax(Activation):
    """Over the last axis. It has no slope of its own: tape/gradients.py spells its gradient out."""

    name = "softmax"

    def __call__(self, z: Number) -> Number:
        shifted = z.value - z.value.max(axis=-1, keepdims=True)
        y = np.exp(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
        if not z.precision:
            return Number(y)
        # δlog yᵢ = δzᵢ - Σ yⱼ·δzⱼ. The budget of z also covers the subtraction of the maximum.
        sigma = z.threshold / SIGMAS
        of_log = (1 - y) * sigma + ((y * sigma).sum(axis=-1, keepdims=True) - y * sigma)
        reach = np.minimum(1, y * np.expm1(np.minimum(SIGMAS * of_log, 700))) + 0 * of_log
        summing = y.shape[-1] * np.square(z.precision.partials.roundoff * y)
        own = _own_error(y, z.precision) + summing
        return _as_declared(z.stored(y, z.rough(np.square(reach / SIGMAS)), z.rough(own)))


def _gelu_erf_slope(z: Array) -> Array:
    return np.asarray(_phi(z) + z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))


def _swish_slope(z: Array) -> Array:
    return np.asarray(_sigmoid(z) * (1 + z * _sigmoid(-z)))


ACTIVATIONS: dict[str, Activation] = {
    each.name: each
    for each in (
        Activation(),
        Squashing("tanh", np.tanh, 1, 0),
        Squashing("sigmoid", _sigmoid, 0, 1),
        PiecewiseLinear("relu", lambda z: np.maximum(0, z), 1, 0, np.inf),
        hard_sigmoid(0.2),
        Unbounded("gelu", lambda z: z * (1 + _gelu_tanh(z)) / 2, _gelu_slope, -0.7525, 1.4185),
        Unbounded("gelu_erf", lambda z: z * _phi(z), _gelu_erf_slope, -0.7518, 2**0.5),
        Unbounded("swish", lambda z: z * _sigmoid(z), _swish_slope, -1.2785, 2.3994),
        Unbounded("softplus", lambda z: np.logaddexp(0, z), _sigmoid),
        Softmax(),
    )
}
ACTIVATIONS |= dict.fromkeys(("softmax_stable", "softmax_scaled"), ACTIVATIONS["softmax"])
