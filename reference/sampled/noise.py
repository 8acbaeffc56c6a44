"""The rules of noise: what a correct kernel may lose at each kind of operation.

A sample rounds to a grid of its own, about twice as coarse as the format's. So equal values err
alike and small terms get lost, as in a kernel; independent noise would cancel there, where real
errors add up. Zero, infinity and powers of two stay as they are, so no gate comes to exceed 1.

A `site` is any name for a place in the equations. It has the same grid at every step.
"""

import math
from collections.abc import Hashable
from enum import Enum, auto
from functools import cache

import numpy as np

from ..budget.number import Array
from ..budget.precision import BOUND_AS_SIGMA, SIGMAS, Limits, Precision
from .formats import FORMATS, coarser

_NEGLIGIBLE = 2.0**-8  # of the data's roundoff
_SUMMED = 1 / 8  # of a roundoff of a chunk's whole sum of logarithms: the error of a decay
_WEIGHED = 1 / 4  # of that: the error of any term
_NEWEST = 1 / 2  # in its place, if the state is float: RWKV-6's chunks weigh even the newest so
_GIVEN = 2  # times that, for a decay that no exponential gives an error of its own
_CANCELLED = 4  # roundoffs for the root of each step, that a sum leaves of terms that cancel
_STRONG_DECAY = 1 / 8  # below this factor, little is left of those terms
_COARSEST = 2.0**-4  # a grid needs a few steps
_MASK, _LARGEST_LOGARITHM = 1e6, 1024.0  # sizes of an exponential's argument


class Kind(Enum):
    MOVES = auto()  # copies, selects or negates values, as max, relu and a wider cast do
    ROUNDS = auto()  # elementwise arithmetic, a running sum, or a narrower cast
    CONTRACTS = auto()  # a matmul, a convolution or a sum, whose operands go through `operand`
    ACTIVATION = auto()  # softplus and the like, which real code gets as a difference from 1
    BOUNDED = auto()  # sigmoid and tanh, which 16-bit code gets in that way too
    EXPONENTIAL = auto()


_PLAIN = Kind.ROUNDS, Kind.CONTRACTS
_ACTIVATIONS = Kind.ACTIVATION, Kind.BOUNDED
_DECAYS = Kind.EXPONENTIAL, Kind.BOUNDED


class Noise:
    """Adds errors to arrays of float32, or of float64, which double data need.

    With `samples`, each array has that many on its first axis. Without, it is one sample.
    Overflow is meant, so callers silence numpy's warnings.
    """

    def __init__(self, precision: Precision, seed: int, samples: int | None = None) -> None:
        self.precision, self._samples = precision, samples
        self._random = np.random.default_rng(seed)
        self._grids: dict[Hashable, tuple[Array, Array]] = {}
        self._decays: dict[Hashable, float] = {}
        self._weighed = 0.0  # the error that decays bring to every term
        self.shortfall = 1.0  # how far a decay's error exceeds the most that a grid can give it
        self._signs: dict[Hashable, Array] = {}
        data, self._negligible = precision.data, _NEGLIGIBLE * precision.data.roundoff
        self._operands = data._replace(
            roundoff=max(data.roundoff, precision.operand_roundoff), largest=math.inf
        )

    def entered(self, value: Array, site: Hashable, stored: Limits | None = None) -> Array:
        """An input, which a kernel may round once more after scaling it.

        Unless it is wider than the data, it may also be a matmul's operand where the reference has
        a plain product.
        """
        own = self._kept_as(stored)
        limits = (
            own if own.roundoff < self.precision.data.roundoff else coarser(own, self._operands)
        )
        return self._rounded(value, site, limits._replace(largest=math.inf))

    def operand(self, value: Array, site: Hashable) -> Array:
        """An operand of a contraction. Fast kernels feed their matmuls in the data type."""
        return self._rounded(value, site, self._operands)

    def given_decay(self, value: Array, site: Hashable) -> None:
        """An input that decays a state. A kernel may take its logarithm, and sum that."""
        self._running_sum_error(_GIVEN * np.log(value), site, self.precision.state)

    @property
    def cancelled(self) -> float:
        """The least error in the gradient of a decay's logarithm, over the undecayed terms."""
        precision = self.precision
        weighed = max(1, self._weighed / precision.state.roundoff)
        return _CANCELLED * math.sqrt(precision.chunk_size) * weighed * precision.partials.roundoff

    def slope(self, value: Array, site: Hashable) -> Array:
        """An exponential or a sigmoid, either of which may be a decay, in its own gradient.

        Kernels get that gradient as a difference of long sums whose terms have not decayed.
        """
        precision = self.precision
        roundoffs, weak = _CANCELLED * math.sqrt(precision.chunk_size), self.cancelled
        strong = max(weak, self._operands.roundoff, roundoffs * precision.state.roundoff)
        error = self._wave(value + 0.7 * weak, site)  # which is zero at zero
        error *= strong
        if weak < strong:
            error[value > _STRONG_DECAY] *= weak / strong
        return np.asarray(value + error)

    def normalised(self, value: Array, site: Hashable) -> Array:
        """A softmax's result, in its own gradient, which subtracts a weighted mean.

        A kernel's mean is a rounded sum, even where equal weights of 2⁻ⁿ would cancel exactly.
        """
        return np.asarray(value * (1 + self.precision.partials.roundoff * self._sign(value, site)))

    def compared(self, value: Array, site: Hashable) -> Array:
        """An operand of a comparison, with the samples as far apart as a budget allows.

        A kernel that flips the comparison is then not alone in that. It needs stacked samples.
        """
        if not self._samples:
            return value
        middle = value.mean(axis=0)
        return np.asarray(np.where(np.isfinite(middle), middle + SIGMAS * (value - middle), value))

    def is_exact(self, kind: Kind, stored: Limits | None = None) -> bool:
        """Whether `result` would leave the value as it is."""
        slight = self._kept_as(stored).roundoff < self._negligible
        return kind is Kind.MOVES or (slight and kind in _PLAIN)

    def result(
        self,
        kind: Kind,
        value: Array,
        site: Hashable,
        stored: Limits | None = None,
        argument: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """An operation's result. `stored` is its format, if that is coarser than the state's.

        With its `argument`, an exponential or a sigmoid is taken for a decay.
        `out` may be the value itself.
        """
        if self.is_exact(kind, stored):
            return value
        precision, limits = self.precision, self._kept_as(stored)
        if kind in _DECAYS and argument is not None:
            # Only an exponential's logarithm is at hand in a type as narrow as the state's.
            sums = precision.state if kind is Kind.EXPONENTIAL else precision.partials
            limits = _at_least(limits, self._running_sum_error(argument, site, sums))
        if kind in _ACTIVATIONS:
            near_one = precision.state if kind is Kind.BOUNDED else precision.partials
            value = self._declared(self._shifted(value, site, near_one.roundoff), site)
        return self._rounded(value, site, _at_least(limits, self._weighed), out)

    def _kept_as(self, stored: Limits | None) -> Limits:
        state = self.precision.state
        return stored if stored and stored.roundoff >= state.roundoff else state

    def _running_sum_error(self, argument: Array, site: Hashable, sums: Limits) -> float:
        """A chunked kernel takes a decay from the difference of two running sums of logarithms.

        It weighs every term by one, even where that comes to 1, so some of the error reaches all.
        """
        sizes, steps = np.abs(argument), self.precision.chunk_size
        total = float(np.minimum(sizes, _LARGEST_LOGARITHM).sum(where=sizes < _MASK))
        error = _SUMMED * steps * total / max(sizes.size, 1) * sums.roundoff
        error = self._decays[site] = max(error, self._decays.get(site, 0) * (1 - 1 / steps))
        wide = self.precision.state.roundoff <= self.precision.partials.roundoff
        self._weighed = (_NEWEST if wide else _WEIGHED) * max(self._decays.values())
        self.shortfall = max(self.shortfall, error / _COARSEST)
        return error

    def _declared(self, value: Array, site: Hashable) -> Array:
        """An activation's declared error, which may go the same way for all values, or not."""
        if not (size := self.precision.activation_error * BOUND_AS_SIGMA / SIGMAS):
            return value
        signs = self._sign(value, site)
        return np.asarray(value + size * (signs + self._wave(value, (site, "declared"))))

    def _sign(self, value: Array, site: Hashable) -> Array:
        """One for each sample, which all its values share."""
        if site not in self._signs:
            self._signs[site] = self._random.choice((-1, 1), self._samples or ())
        return self._signs[site].reshape(self._leading(value)).astype(value.dtype)

    def _shifted(self, value: Array, site: Hashable, size: float) -> Array:
        """Moves each value by up to `size`, but neither past 0 nor outwards past 1."""
        old = np.abs(value)
        new = np.abs(old + size * self._wave(value, (site, "shift")))
        new = np.where(old <= 1, np.minimum(new, 1), np.where(old < np.inf, new, old))
        return np.asarray(np.copysign(new, value))

    def _wave(self, value: Array, site: Hashable) -> Array:
        """From -1 to 1, and alike for equal values."""
        steps, _ = self._grid(value, site, FORMATS["float"].roundoff)
        phase = value.view(steps.dtype) * steps
        return np.asarray(phase.astype(value.dtype) * 2.0 ** (1 - 8 * value.itemsize))

    def _rounded(
        self, value: Array, site: Hashable, limits: Limits, out: Array | None = None
    ) -> Array:
        if not value.ndim:  # numpy would make scalars of it
            return self._rounded(value[None], site, limits)[0, ...]
        steps, shift = self._grid(value, site, limits.roundoff)
        # Times the grid's steps, the mantissa wraps around to its distance from the grid.
        bits = value.view(steps.dtype)
        distance = bits * steps
        distance >>= shift
        moved = np.subtract(bits, distance, out=distance if out is None else out.view(steps.dtype))
        rounded: Array = moved.view(value.dtype)
        if limits.tiny > FORMATS["float"].tiny:
            self._keep_in_range(rounded, limits)
        return rounded

    def _keep_in_range(self, value: Array, limits: Limits) -> None:
        """Underflows and overflows as a format with few exponents does, by adding and scaling."""
        absorbing, overflowing = _range_factors(value.dtype, limits)
        if self.precision.flush_subnormals:
            value[np.abs(value) < limits.smallest_normal] = 0
        value += absorbing
        value -= absorbing
        if overflowing:
            value *= overflowing
            value *= 1 / overflowing

    def _grid(self, value: Array, site: Hashable, roundoff: float) -> tuple[Array, Array]:
        """Each sample's steps between two powers of two, and the shift that scales a distance."""
        key = site, roundoff, value.ndim, value.itemsize
        if (grid := self._grids.get(key)) is None:
            info, word = np.finfo(value.dtype), np.dtype(f"i{value.itemsize}")
            most, spare = round(1 / (4 * min(roundoff, _COARSEST))), info.bits - info.nmant
            steps = self._random.integers(most // 2 + 1, most, self._leading(value)) << spare
            shift = spare + most.bit_length() - 1
            grid = self._grids[key] = np.asarray(steps, word), np.asarray(shift, word)
        return grid

    def _leading(self, value: Array) -> tuple[int, ...]:
        return (self._samples, *[1] * (value.ndim - 1)) if self._samples else ()


def _at_least(limits: Limits, roundoff: float) -> Limits:
    if roundoff <= limits.roundoff:
        return limits
    return limits._replace(roundoff=2.0 ** math.ceil(math.log2(roundoff)))


@cache
def _range_factors(dtype: np.dtype[np.floating], limits: Limits) -> tuple[float, float]:
    """A number whose last place is twice the format's least; a factor from its top to ours."""
    info = np.finfo(dtype)
    absorbing = 1.5 * 4 * limits.tiny / float(info.eps)
    if limits.largest == math.inf:
        return absorbing, 0.0
    return absorbing, 2.0 ** (info.maxexp - math.ceil(math.log2(limits.largest)))
