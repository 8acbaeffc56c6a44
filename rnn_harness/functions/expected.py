"""What the reference gives: as written, exactly, and within what rounding could do to it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from ..kernels.interface import describe_exception
from ..reference.budget.number import Number, Numbers
from ..reference.budget.precision import SIGMAS, Precision
from ..reference.sampled.formats import FORMATS, coarser, precision_of
from ..reference.sampled.noise import Noise
from ..reference.sampled.spread import ALL_SAMPLES, FIRST_SAMPLES, Spread
from ..spec.declarations import AS_THE_DATA, Declarations
from ..spec.errors import BadInput, ReferenceRaised, Unfollowable
from ..spec.tensors import Array, Arrays
from .arguments import Args, Function, Tensor, Tensors, copied
from .calls import Call, Hooks
from .feedback import Feedback
from .memory import require_room_to_replay
from .operators import TYPE_NAMES, TYPES, limits_of
from .recording import Recorder, unfused
from .replay import Replay
from .results import array_of, gradient_name, results_of, same_bits
from .tape import View

_MOST_STACKED = 2**26  # values in all; past that, samples run one after another
_RARE_FLIPS = 2  # on the spread, so that one sample's flip leaves room for a kernel's
_PLAINLY = "spell it in plain PyTorch operators"
_FAR, _FAR_OF_SIZE = 16, 0.05  # an error over its budget, and over the RMS: no rounding is both


class Expected:
    def __init__(
        self, reference: Function, args: Args, gradients: bool, seed: int, hooks: Hooks
    ) -> None:
        self.reference, self.args, self.gradients = reference, args, gradients
        self.call = call = Call(reference, reference, args, gradients)
        recorder = Recorder()
        with _blamed_on_the_reference():
            with recorder.recording():
                call.forward(Hooks())
            self.feedback = Feedback(recorder.tape.steps)
            self.incoming = self._draw_incoming(seed, hooks)
            sent = copied(self.incoming)
            with recorder.recording():
                call.backward(sent)
        self.tensors = results_of(call, call, {name: name for name in call.originals})
        self.backward = frozenset(gradient_name(call, source) for source in call.gradients)
        views = {name: recorder.view(tensor) for name, tensor in self.tensors.items()}
        self.tape = recorder.finished()
        self._require_recorded(views)
        sizes = (each.numel() for name, each in self.tensors.items() if name not in call.given)
        require_room_to_replay(self.tape, sum(sizes))
        self.real = {name: array_of(tensor) for name, tensor in self.tensors.items()}
        before = {n: array_of(call.originals[n]) for n, t in call.given.items() if self._is(n, t)}
        self.untouched = {
            name
            for name, values in before.items()
            if not views[name].buffer.written and same_bits(values, self.real[name]).all()
        }
        self.views = {n: v for n, v in views.items() if n not in self.untouched and all(v.shape)}
        exact = self.replayed(Replay(torch.float64), self.feedback)
        self.exact = {name: values[0] for name, values in exact.items()}
        # These elements have to match to the bit: those left alone, and a logarithm of zero.
        self.fixed = {n: np.isneginf(e) & np.isneginf(self.real[n]) for n, e in self.exact.items()}
        for name in before.keys() & self.exact.keys():
            old, new = before[name], self.exact[name]
            self.fixed[name] |= same_bits(old, self.real[name]) & ((old == new) | (old != old))
            if self.fixed[name].all():
                self.untouched.add(name)
                del self.exact[name], self.views[name]

    def _draw_incoming(self, seed: int, hooks: Hooks) -> Tensors:
        """They fit the data type, in which a kernel may return what the reference leaves wide."""
        generator = torch.Generator().manual_seed(seed + 2**31)  # or one would equal an argument
        narrow, gradients = TYPES[self.data_type], {}
        for name, output in self.call.differentiable.items():
            shape = (*output.shape, 2) if output.is_complex() else output.shape
            values = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
            values = values.to(narrow).to(output.device, output.dtype.to_real())
            values = torch.view_as_complex(values) if output.is_complex() else values
            gradients[name] = hooks.incoming(values)
        return gradients

    def _require_recorded(self, views: dict[str, View]) -> None:
        """Refuses an output that neither an operator nor the caller made, as another thread may."""
        given = {views[name].buffer for name in self.call.given if name in views}
        for name in (name for name in self.call.outputs if name in views):
            buffer = views[name].buffer
            unseen = buffer.rounded_on_entry and not buffer.written and buffer not in given
            if unseen and buffer.size > 1:
                raise Unfollowable.because(f"no operator computes its {name}", _PLAINLY)

    def _is(self, name: str, given: Tensor) -> bool:
        """Whether the argument is still the tensor that the reference was given."""
        after = self.tensors.get(name)
        return after is given and after.shape == self.call.originals[name].shape

    def replayed(self, replay: Replay, feedback: Feedback | None = None) -> Arrays:
        results = replay.run(self.tape, self.views, feedback)
        return {name: each.reshape(-1, *self.real[name].shape) for name, each in results.items()}

    @property
    def data_type(self) -> str:
        """The narrowest of the float arguments' and parameters' types."""
        return _narrowest(each.dtype.to_real() for each in self.call.originals.values()) or "float"

    def precision(self, declared: Declarations) -> Precision:
        if declared.state_type == AS_THE_DATA:
            declared = replace(
                declared, state_type=None if self.data_type == "double" else self.data_type
            )
        return precision_of(self.data_type, **asdict(declared))

    def overflows(self) -> list[str]:
        """The results in which the reference itself has an infinity or a NaN."""
        floats = (name for name in self.exact if self.real[name].dtype.kind == "f")
        if self.tape.overflows:
            return list(floats)
        return [n for n in floats if not (np.isfinite(self.real[n]) | self.fixed[n]).all()]

    def plain_run(self, args: Args, incoming: Tensors) -> Arrays:
        """The reference's results on any arguments, with nothing recorded."""
        call = Call(self.reference, self.reference, args, self.gradients)
        with _blamed_on_the_reference(), unfused():
            call.forward(Hooks())
            call.backward(copied(incoming))
        results = results_of(call, call, {name: name for name in call.originals})
        return {name: array_of(tensor) for name, tensor in results.items()}


class Budget:
    """The expected results as Numbers, with zeros in place of the elements that are fixed."""

    def __init__(self, expected: Expected, declared: Declarations) -> None:
        self.expected, self.precision, self.samples = expected, expected.precision(declared), 0
        self.spreads = {n: Spread(self.loose(n, exact)) for n, exact in expected.exact.items()}
        self.numbers: Numbers = {}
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
        together = next(
            n for n in (count, FIRST_SAMPLES, 1) if n == 1 or n * tape.peak < _MOST_STACKED
        )
        dtype = (
            torch.float64
            if torch.float64 in tape.types or expected.data_type == "double"
            else torch.float32
        )
        for _ in range(count // together):
            noise = Noise(self.precision, self.samples, together)
            replay = Replay(dtype, together, noise, flips=self.samples >= FIRST_SAMPLES)
            for name, samples in expected.replayed(replay).items():
                self.spreads[name].add(self.loose(name, samples))
            self.samples += together
        floats = (name for name in self.spreads if expected.real[name].dtype.kind == "f")
        self.numbers = {name: self._number(name) for name in floats}
        self._allow_for_cancelled_gradients()

    def _number(self, name: str) -> Number:
        expected, spread = self.expected, self.spreads[name]
        firm_zeros = not (expected.tape.jumps or name in expected.backward)
        stored = limits_of(expected.tensors[name].dtype)
        gain = expected.feedback.gain(self.precision.chunk_size)
        if self.samples > FIRST_SAMPLES and expected.tape.jumps and name in expected.backward:
            gain = max(gain, _RARE_FLIPS)
        number = spread.number(self.precision, stored, firm_zeros, gain)
        if inner := _narrowest(expected.tape.types):  # as under autocast; no more digits can agree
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
            far &= error > _FAR_OF_SIZE * np.sqrt(np.square(number.value).mean())
        tape = self.expected.tape
        if (far.mean() > 0.1 if tape.jumps else far.any()) or np.isnan(error).mean() > 0.5:
            foreign = {s.operator.name for s in tape.steps if s.operator and s.operator.foreign}
            culprit = " or ".join(sorted(foreign)) or "code that PyTorch does not see"
            raise Unfollowable.because(
                f"{culprit} makes its {name} far from what the same operators give in float64",
                _PLAINLY,
            )

    def _allow_for_cancelled_gradients(self) -> None:
        """A kernel may get a gradient that is zero throughout, as a decay's is in a single step
        from no state, as the difference of terms that are as large as the other gradients.
        """
        gradients = [number for n, number in self.numbers.items() if n in self.expected.backward]
        for number in (number for number in gradients if not number.value.any()):
            largest = max(float(each.size().max()) for each in gradients)
            roundoff = max(self.precision.data.roundoff, self.precision.operand_roundoff)
            number.variance = number.budget + np.square(roundoff * largest)

    def require_repeatable(self) -> None:
        """Refuses a reference that draws from Python's or numpy's generator, or keeps a state."""
        expected = self.expected
        again = expected.plain_run(expected.args, expected.incoming)
        for name, number in self.numbers.items():
            first, second = expected.real[name], again.get(name)
            with np.errstate(all="ignore"):
                alike = second is not None and second.shape == first.shape
                if not alike or (np.abs(second - first) > number.threshold).any():
                    raise Unfollowable.because(
                        f"a second call gives another {name}",
                        "pass its random values or its state in as an argument",
                    )


def _narrowest(dtypes: Iterable[Any]) -> str | None:
    names = (TYPE_NAMES[dtype] for dtype in dtypes if dtype in TYPE_NAMES)
    return max(names, key=lambda name: FORMATS[name].roundoff, default=None)


@contextmanager
def _blamed_on_the_reference() -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except NotImplementedError as problem:
        raise NotImplementedError(
            f"the reference raised {describe_exception(problem)}"
        ) from problem
    except (Exception, SystemExit) as problem:
        raise ReferenceRaised(
            f"the reference raised {describe_exception(problem)}; it has to run on these "
            "arguments by itself, and backward too if any requires a gradient"
        ) from problem
