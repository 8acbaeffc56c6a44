"""The budget of each of the reference's results, from replays with noise."""

from collections.abc import Iterator

import numpy as np
import torch

from ..reference.budget.number import Number, Numbers
from ..reference.budget.precision import SIGMAS
from ..reference.sampled.formats import FORMATS, coarser
from ..reference.sampled.noise import Noise
from ..reference.sampled.spread import ALL_SAMPLES, FIRST_SAMPLES, Spread
from ..spec.declarations import Declarations
from ..spec.errors import BadInput, Unfollowable
from ..spec.tensors import Array, Arrays
from .expected import Expected
from .operators import limits_of, narrowest
from .recording import PLAINLY
from .replay import Replay
from .results import gradient_name

_MOST_STACKED = 2**26  # values in all; past that, samples run one after another
_RARE_FLIPS = 2  # on the spread, so that one sample's flip leaves room for a kernel's
_HANDED_ON = 1 / 2  # of the largest variance, which few samples overrate
_NOTHING = 2.0**-20  # of a budget: what float64 leaves of terms that cancel
_FAR, _FAR_OF_SIZE = 16, 0.05  # an error over its budget, and over the RMS: no rounding is both


class Budget:
    """The expected results as Numbers, with zeros in place of the elements that are fixed."""

    def __init__(self, expected: Expected, declared: Declarations) -> None:
        self.expected, self.precision, self.samples = expected, expected.precision(declared), 0
        self.spreads = {n: Spread(self.loose(n, exact)) for n, exact in expected.exact.items()}
        self.numbers: Numbers = {}
        self.cancelled, self.shortfall = 0.0, 1.0  # as a Noise has them
        self._draw(FIRST_SAMPLES)

    def refine(self) -> bool:
        """Draws the remaining samples, and says whether there were any."""
        if remaining := ALL_SAMPLES - self.samples:
            self._draw(remaining)
        return remaining > 0

    def loose(self, name: str, values: Array) -> Array:
        fixed = self.expected.fixed[name]
        return np.where(fixed, 0, values) if fixed.any() else values

    def _draw(self, count: int) -> None:
        expected, tape = self.expected, self.expected.tape
        fitting = (n for n in (count, FIRST_SAMPLES) if n * tape.peak < _MOST_STACKED)
        wide = torch.float64 in tape.types or expected.data_type == "double"
        together, dtype = next(fitting, 1), torch.float64 if wide else torch.float32
        for _ in range(count // together):
            noise = Noise(self.precision, self.samples, together)
            for name, values in expected.decays.items():
                noise.given_decay(values, name)
            replay = Replay(dtype, together, noise, flips=self.samples >= FIRST_SAMPLES)
            for name, samples in expected.replayed(replay).items():
                self.spreads[name].add(self.loose(name, samples))
            self.samples += together
        floats = (name for name in self.spreads if expected.real[name].dtype.kind == "f")
        self.cancelled, self.shortfall = noise.cancelled, noise.shortfall
        self.numbers = {name: self._number(name) for name in floats}
        self._allow_for_logarithms()
        self._allow_for_cancelled_gradients()

    def _number(self, name: str) -> Number:
        expected, spread = self.expected, self.spreads[name]
        firm_zeros = not (expected.tape.jumps or name in expected.backward)
        stored = limits_of(expected.tensors[name].dtype)
        gain = expected.feedback.gain(self.precision.chunk_size)
        if self.samples > FIRST_SAMPLES and expected.tape.jumps and name in expected.backward:
            gain = max(gain, _RARE_FLIPS)
        number = spread.number(self.precision, stored, firm_zeros, gain * self.shortfall)
        if not (expected.fixed[name].any() or number.value.all()):
            # Another order of work, as an FFT's, gets a zero as the difference of its terms.
            rounding = self.precision.partials.roundoff * rms(number.value)
            number.variance = number.budget + np.where(number.value == 0, rounding**2, 0)
        if inner := narrowest(expected.tape.types):  # as under autocast; no more digits can agree
            number.precision = self.precision._replace(
                data=coarser(self.precision.data, FORMATS[inner])
            )
        real = self.loose(name, expected.real[name])
        with np.errstate(all="ignore"):
            error = np.where(np.isfinite(real), np.abs(real - spread.exact), 0)
            self._require_followed(name, number, error)
            # A kernel that errs as the reference itself does is no looser than that.
            number.variance = np.fmax(number.budget, np.square(2 / SIGMAS * error))
        return number

    def _require_followed(self, name: str, number: Number, error: Array) -> None:
        """Refuses a reference whose own result is not what its recorded operators give."""
        far = error > _FAR * number.threshold
        if far.any():
            far &= error > _FAR_OF_SIZE * rms(number.value)
        tape = self.expected.tape
        if (far.mean() > 0.1 if tape.jumps else far.any()) or np.isnan(error).mean() > 0.5:
            foreign = {s.operator.name for s in tape.steps if s.operator and s.operator.foreign}
            culprit = " or ".join(sorted(foreign)) or "code that PyTorch does not see"
            raise Unfollowable.because(
                f"{culprit} makes its {name} far from what the same operators give in float64",
                PLAINLY,
            )

    def _allow_for_logarithms(self) -> None:
        """The gradient of a decay's logarithm is a running sum over time, which hands one step's
        error on to the others. That of a given decay is the same, divided by the decay.
        """
        for name, axes in self.expected.summed_axes.items():
            if axes and (number := self.numbers.get(name)):
                judged = np.where(np.isfinite(number.budget), number.budget, 0)
                handed_on = _HANDED_ON * judged.max(axes, keepdims=True)
                number.variance = np.maximum(number.budget, handed_on)
        for source, decay in self.expected.decays.items():
            if number := self.numbers.get(gradient_name(self.expected.call, source)):
                size = np.maximum(number.size(), rms(number.value))
                error = size * self.cancelled / np.maximum(decay, self.cancelled)
                number.variance = number.budget + np.square(error)

    def _allow_for_cancelled_gradients(self) -> None:
        """A kernel may get a gradient that is zero throughout, as a decay's is in a single step
        from no state, as the difference of terms that are as large as the other gradients.
        """
        gradients = [number for n, number in self.numbers.items() if n in self.expected.backward]
        roundoff = max(self.precision.data.roundoff, self.precision.operand_roundoff)
        rounding = roundoff * max((float(each.size().max()) for each in gradients), default=0)
        for number in gradients:
            if not (largest := number.size().max()):
                number.variance = number.budget + rounding**2
            elif largest < _NOTHING * min(rounding, number.threshold.min()):
                number.value = np.zeros_like(number.value)

    def require_repeatable(self) -> None:
        """Refuses a reference that draws from Python's or numpy's generator, or keeps a state."""
        expected = self.expected
        for name in self._changed(expected.plain_run(expected.args, expected.incoming)):
            raise Unfollowable.because(
                f"a second call gives another {name}",
                "pass its random values or its state in as an argument",
            )

    def remembers(self) -> bool:
        """Whether what the reference stored in its module changes its next call's outputs."""
        expected = self.expected
        try:
            again = expected.plain_run(expected.args, expected.incoming, continued=True)
        except BadInput:
            return True
        return any(name in expected.call.outputs for name in self._changed(again))

    def _changed(self, again: Arrays) -> Iterator[str]:
        for name, number in self.numbers.items():
            first, second = self.expected.real[name], again.get(name)
            with np.errstate(all="ignore"):
                alike = second is not None and second.shape == first.shape
                changed = not alike or (np.abs(second - first) > number.threshold).any()
            if changed:
                yield name


def rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))
