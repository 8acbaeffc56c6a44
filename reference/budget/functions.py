"""exp, log and the powers, over Numbers. Unlike the activations, they are accurate relatively."""

from functools import cache

import numpy as np

from .activations import Activation, Function, furthest
from .number import Number


class Elementary(Activation):
    """`f` and its `derivative` are monotonic on each side of zero.

    A kernel's own σ is ((2 + growth·|z|)·|y| + absolute) roundoffs.
    """

    def __init__(
        self, name: str, f: Function, derivative: Function, growth: float = 0, absolute: float = 0
    ) -> None:
        self.name, self.f, self.derivative = name, f, derivative
        self.growth, self.absolute = growth, absolute

    def _through(self, f: Function, z: Number, absolute: float = 0) -> Number:
        y = f(z.value)
        if not z.precision:
            return Number(y)
        own = (2 + self.growth * z.size()) * np.abs(z.rough(y)) + absolute
        own *= z.precision.data.roundoff
        # Only rounding can take z to a pole or out of the domain, which a run with none ignores.
        distance = furthest(f, z, y, turns=(0,)) if z.precision.data.roundoff else 0 * z.threshold
        result = z.passed(y, distance, np.square(own))
        return result.unjudged(np.isnan(y) & ~np.isnan(z.value))  # outside the function's domain

    def __call__(self, z: Number) -> Number:
        return self._through(self.f, z, self.absolute)

    def slope(self, z: Number, y: Number) -> Number:
        return self._through(self.derivative, z)


EXP = Elementary("exp", np.exp, np.exp, growth=0.5)  # as 2^(z·log₂e), whose product rounds
LOG = Elementary("log", np.log, np.reciprocal, absolute=1)  # fast ones err absolutely near 1
_POWERS = {2.0: "square", 0.5: "sqrt", -1.0: "reciprocal", -0.5: "rsqrt"}


@cache
def power(exponent: float) -> Elementary:
    name = _POWERS.get(exponent, f"power_{exponent:g}")
    return Elementary(name, lambda z: z**exponent, lambda z: exponent * z ** (exponent - 1))
