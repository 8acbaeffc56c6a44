"""Runs the reference forward, to count its work and to learn what it does with its arguments."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...functions.arguments import Args, Function, named_tensors
from ...functions.calls import Call, Hooks
from .sizing import Argument, Survey
from .twists import holds_floats


class _Enough(BaseException):
    """No handler in the reference should catch it."""


class _Counter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, elements: int, most_work: float) -> None:
        super().__init__()
        self.operators, self.elements, self.most_work = 0, elements, most_work

    @property
    def survey(self) -> Survey:
        return Survey(self.operators, self.elements)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes seconds

    def __torch_dispatch__(
        self, operator: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        if not getattr(operator, "is_view", False):
            touched = [each.numel() for each in (result, *args) if isinstance(each, torch.Tensor)]
            self.operators += 1
            self.elements += max(touched, default=0)
            if self.survey.work > self.most_work:
                raise _Enough
        return result


def survey_of(reference: Function, args: Args, redrawn: Args | None, most_work: float) -> Survey:
    """`redrawn` holds the arguments of another seed. Only with those are they described."""
    tensors = named_tensors(reference, args)
    counter = _Counter(sum(tensor.numel() for tensor in tensors.values()), most_work)
    if counter.survey.work > most_work:
        return counter.survey
    call = Call(reference, reference, args, gradients=redrawn is not None)
    versions = {name: tensor._version for name, tensor in call.given.items()}
    with suppress(_Enough), counter:
        call.forward(Hooks())
    if redrawn is None:
        return counter.survey
    others, arguments = named_tensors(reference, redrawn), []
    for name, tensor in ((name, each.detach()) for name, each in tensors.items() if each.numel()):
        magnitude = None
        if holds_floats(tensor):
            sizes = tensor.cpu().to(torch.cdouble).abs()
            magnitude = float(sizes.nan_to_num(0, 0, 0).square().mean().sqrt())
        updated = call.given[name]._version != versions[name]
        random = not torch.equal(tensor, others.get(name, tensor))
        arguments.append(Argument(name, tensor.ndim, magnitude, updated, random))
    return counter.survey._replace(arguments=arguments, differentiable=bool(call.differentiable))
