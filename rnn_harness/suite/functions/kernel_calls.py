"""The kernel's call within a case: the unjudged calls around it, and the stage that it runs in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from ...functions.arguments import Args, Function, Tensor, copied, leaves, tensors_in
from ...functions.calls import Hooks
from ...spec.function_case import FunctionCase
from .twists import holds_floats, laid_out
from .worker import JUDGING, KERNEL


class FurtherCall(NamedTuple):
    case: FunctionCase
    args: Args


class KernelCalls(Hooks):
    def __init__(
        self,
        after: Sequence[FurtherCall],
        then: Sequence[FurtherCall],
        incoming: str | None,
        announce: Callable[[str], None],
    ) -> None:
        self._after, self._then, self._layout, self._announce = after, then, incoming, announce

    @contextmanager
    def guard(self) -> Iterator[None]:
        self._announce(KERNEL)
        try:
            yield
            if torch.cuda.is_initialized():  # its work may only have been queued
                torch.cuda.synchronize()
        finally:
            self._announce(JUDGING)

    def incoming(self, gradient: Tensor) -> Tensor:
        return laid_out(gradient, self._layout) if self._layout else gradient

    def call(self, kernel: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for number, earlier in enumerate(self._after, 1):
            if number < len(self._after):
                self._call_unjudged(kernel, *earlier)
            else:
                with _in_the_memory_of(kwargs or args, earlier.args, kernel) as lent:
                    self._call_unjudged(kernel, *earlier, lent)
        returned = kernel(*args, **kwargs)
        for later in self._then:
            self._announce(KERNEL)
            self._call_unjudged(kernel, *later)
        return returned

    def _call_unjudged(
        self, kernel: Function, case: FunctionCase, args: Args, lent: Mapping[int, Tensor] = {}
    ) -> None:
        """Its errors are for its own case to report."""
        gradients, layout = case.phase != "fwd", case.incoming_layout
        args = copied(args, lent, gradients)
        sources = [t for t in tensors_in({"": (kernel, args)}).values() if t.requires_grad]
        with suppress(Exception), torch.set_grad_enabled(gradients):
            returned = kernel(**args) if isinstance(args, dict) else kernel(*args)
            outputs = [t for t in tensors_in({"": returned}).values() if t.requires_grad]
            if gradients and outputs and sources:
                ones = map(torch.ones_like, outputs)
                incoming = [laid_out(each, layout) if layout else each for each in ones]
                torch.autograd.grad(outputs, sources, incoming, allow_unused=True)
        self._announce(KERNEL)  # each call has the whole time-out


@contextmanager
def _in_the_memory_of(judged: Args, earlier: Args, kernel: Function) -> Iterator[dict[int, Tensor]]:
    """Fills the judged call's tensors with the earlier call's values, where they have one form, and
    yields them by the id of those that they replace.

    A caller refills its buffers so, and an optimiser a module's weights, which are halved here. A
    cache that goes by a tensor's address alone is then stale.
    """
    targets, lent = tensors_in({"": judged}), {}
    weights = (t for _, t in leaves("", kernel) if isinstance(t, torch.nn.Parameter))
    refills = [(weight.detach(), weight.detach() / 2) for weight in weights]
    for name, tensor in tensors_in({"": earlier}).items():
        target: Tensor = targets.get(name)
        alike = target is not None and _form(target) == _form(tensor)
        if alike and holds_floats(target) and 0 not in target.stride():
            refills.append((target.detach(), tensor.detach()))
            # The earlier call must not become part of the judged call's graph.
            tracked = target.requires_grad or tensor.requires_grad
            alias = target.detach().requires_grad_(tensor.requires_grad)
            lent[id(tensor)] = alias if tracked else target
    kept = [target.clone() for target, _ in refills]
    for target, values in refills:
        target.copy_(values)
    yield lent
    for (target, _), values in zip(refills, kept, strict=True):
        target.copy_(values)


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device
