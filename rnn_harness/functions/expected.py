"""What the reference gives, as it is written and exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np
import torch

from ..kernels.interface import describe_exception
from ..reference.budget.precision import Precision
from ..reference.sampled.formats import precision_of
from ..spec.declarations import AS_THE_DATA, Declarations
from ..spec.errors import BadInput, ReferenceDeclined, ReferenceRaised, Unfollowable
from ..spec.tensors import Arrays
from .arguments import Args, Function, Tensor, Tensors, copied
from .calls import Call, Hooks
from .feedback import Feedback, exponents, given_decays
from .memory import require_room_to_replay
from .operators import TYPES, narrowest
from .recording import PLAINLY, Recorder, unfused
from .replay import Replay
from .results import array_of, gradient_name, is_opaque, results_of, same_bits
from .tape import View, pieces_read


class Expected:
    def __init__(
        self, reference: Function, args: Args, gradients: bool, seed: int, hooks: Hooks
    ) -> None:
        self.reference, self.args, self.gradients = reference, args, gradients
        self.call = call = Call(reference, reference, args, gradients)
        recorder = Recorder()
        with _blamed_on_the_reference():
            with recorder.recording(call.given.values()):
                call.forward(Hooks())
            self.decays, self.summed_axes = self._decays(recorder), self._summed_axes(recorder)
            self.feedback = Feedback(recorder.tape.steps)
            self.incoming = self._draw_incoming(seed, hooks)
            sent = copied(self.incoming)
            with recorder.recording(sent.values()):
                call.backward(sent)
        self.tensors = results_of(call, call, {name: name for name in call.originals})
        self.backward = frozenset(gradient_name(call, source) for source in call.gradients)
        views = {name: recorder.view(tensor) for name, tensor in self.tensors.items()}
        # A reference may make a tensor that requires a gradient, as a state of zeros.
        self.local = {
            name
            for name, tensor in call.originals.items()
            if name not in call.given and not recorder.view(tensor).buffer.outside
        }
        self.tape = recorder.finished()
        self._require_recorded(views)
        sizes = (each.numel() for name, each in self.tensors.items() if name not in call.given)
        require_room_to_replay(self.tape, sum(sizes))
        self.real = {name: array_of(tensor) for name, tensor in self.tensors.items()}
        before = {
            n: array_of(call.originals[n]) for n, t in call.given.items() if self._still_given(n, t)
        }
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

    def _decays(self, recorder: Recorder) -> Arrays:
        """The arguments that are decays as they stand, and have a logarithm."""
        fractions = {
            recorder.view(tensor).buffer: name
            for name, tensor in self.call.given.items()
            if tensor.is_floating_point() and tensor.numel() and tensor.element_size() > 1
            if ((tensor > 0) & (tensor <= 1)).all()
        }
        names = (fractions[each] for each in given_decays(recorder.tape.steps, fractions.keys()))
        return {name: array_of(self.call.given[name]).astype(np.float64) for name in sorted(names)}

    def _summed_axes(self, recorder: Recorder) -> dict[str, tuple[int, ...]]:
        """For the gradient of each exponent, the axes that are as long as one of the loops."""
        steps = recorder.tape.steps
        sources = {name: t for name, t in self.call.given.items() if t.requires_grad}
        found = exponents(steps) if sources else set()
        summed = {name: t for name, t in sources.items() if recorder.view(t).buffer in found}
        loops = {len(read) for read in pieces_read(steps).values()} if summed else set()
        return {
            gradient_name(self.call, name): tuple(a for a, n in enumerate(t.shape) if n in loops)
            for name, t in summed.items()
        }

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
        for name, value in self.call.outputs.items():
            if is_opaque(value):
                what = f"its {name} is a {type(value).__name__}"
                raise Unfollowable.because(what, "return the tensors in a tuple")
        given = {views[name].buffer for name in self.call.given if name in views}
        for name in (name for name in self.call.outputs if name in views):
            buffer = views[name].buffer
            unseen = buffer.rounded_on_entry and not buffer.written and buffer not in given
            if unseen and buffer.size > 1:
                raise Unfollowable.because(f"no operator computes its {name}", PLAINLY)

    def _still_given(self, name: str, given: Tensor) -> bool:
        """Whether the argument is still the tensor that the reference was given."""
        after = self.tensors.get(name)
        return after is given and after.shape == self.call.originals[name].shape

    def replayed(self, replay: Replay, feedback: Feedback | None = None) -> Arrays:
        results = replay.run(self.tape, self.views, feedback)
        return {name: each.reshape(-1, *self.real[name].shape) for name, each in results.items()}

    @property
    def data_type(self) -> str:
        """The narrowest of the float arguments' and parameters' types."""
        return narrowest(each.dtype.to_real() for each in self.call.originals.values()) or "float"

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

    def plain_run(self, args: Args, incoming: Tensors, continued: bool = False) -> Arrays:
        """The reference's results on any arguments, with nothing recorded.

        With `continued`, a module starts as the recorded call left it.
        """
        function = self.call.function if continued else self.reference
        call = Call(function, self.reference, args, self.gradients)
        with _blamed_on_the_reference(), unfused():
            call.forward(Hooks())
            call.backward(copied(incoming))
        results = results_of(call, call, {name: name for name in call.originals})
        return {name: array_of(tensor) for name, tensor in results.items()}


@contextmanager
def _blamed_on_the_reference() -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except NotImplementedError as problem:
        raise ReferenceDeclined(f"the reference raised {describe_exception(problem)}") from problem
    except (Exception, SystemExit) as problem:
        raise ReferenceRaised(
            f"the reference raised {describe_exception(problem)}; it has to run on these "
            "arguments by itself, and backward too if any requires a gradient"
        ) from problem
