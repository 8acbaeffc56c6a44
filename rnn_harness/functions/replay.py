"""Runs a tape again on the CPU: exactly, or as several samples with noise.

Every tensor has the samples on a new first axis. Common operators take them all in one call.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..reference.sampled.noise import Kind, Noise
from ..spec.errors import Unfollowable
from ..spec.tensors import Array, Arrays
from ..spec.words import shortened
from .arguments import Tensor
from .feedback import Feedback
from .operators import Operator, limits_of
from .recording import PLAINLY, tensors_among
from .tape import OPERAND, Buffer, Step, Tape, View

_LARGE, _LASTING = 2**13, 200  # values, and steps
_MOVES, _SIGMOIDS = Kind.MOVES, ("aten::sigmoid", "aten::sigmoid_")


class Replay:
    def __init__(
        self, dtype: Any, samples: int = 1, noise: Noise | None = None, flips: bool = False
    ) -> None:
        """With `flips`, a comparison goes the other way wherever rounding could make it."""
        self._samples, self._noise, self._flips = samples, noise, flips
        self._types = _Widened(dtype)
        # A tensor at the start of each buffer's samples, which lie in a row; and which view it is.
        self._held: dict[Buffer, tuple[Tensor, View | None]] = {}
        self._entered = 0

    def run(self, tape: Tape, wanted: Mapping[str, View], feedback: Feedback | None) -> Arrays:
        """The wanted values, with the samples first, and a complex one's two parts last."""
        held = self._held
        with (
            torch.inference_mode(),
            torch.autocast("cpu", enabled=False),
            torch._C.DisableTorchFunction(),
            np.errstate(all="ignore"),
        ):
            for step in tape.steps:
                if step.operator:
                    self._step(step, step.operator)
                else:
                    held[step.changed[0].buffer] = self._memory(step.operands[0].buffer), None
                if feedback and step in feedback.watched:
                    feedback.observe(step, lambda view: _array(self._tensor(view)))
                for buffer in step.last_uses:
                    held.pop(buffer, None)
            return {name: _array(self._tensor(view)) for name, view in wanted.items()}

    def _memory(self, buffer: Buffer) -> Tensor:
        if held := self._held.get(buffer):
            return held[0]
        stored, initial = buffer.limits, buffer.initial
        shape, unwritten = (self._samples, buffer.size), math.nan if stored else 0
        memory = torch.full(shape, unwritten, dtype=self._types[buffer.dtype])
        if initial is not None:
            memory[:, : len(initial)] = initial
            if self._noise and buffer.rounded_on_entry:
                self._entered -= 1
                memory = torch.from_numpy(
                    self._noise.entered(memory.numpy(), self._entered, stored)
                )
        self._held[buffer] = memory, None
        return memory

    def _tensor(self, view: View, axes: int = 0) -> Tensor:
        """With `axes`, it has at least so many after the samples', to broadcast as it did."""
        buffer, shape, stride, offset, dtype, conjugated, negated = view
        memory, shown = self._held.get(buffer) or (self._memory(buffer), None)
        if (missing := axes - len(shape)) > 0:
            shape, stride = (1,) * missing + tuple(shape), (0,) * missing + stride
        elif shown == view:
            return memory
        if dtype is buffer.dtype:
            tensor = memory.as_strided((self._samples, *shape), (buffer.size, *stride), offset)
        else:
            strides = buffer.size, *(2 * each for each in stride), 1
            parts = memory.as_strided((self._samples, *shape, 2), strides, 2 * offset)
            tensor = torch.view_as_complex(parts)
        tensor = tensor.conj() if conjugated else tensor
        return torch._neg_view(tensor) if negated else tensor

    def _step(self, step: Step, operator: Operator) -> None:
        axes = len(step.changed[0].shape) if operator.broadcasts else 0
        operands = [self._tensor(view, axes) for view in step.operands]
        noise, kind, argument = self._noise, step.kind, None
        if noise and self._flips:
            for at, view in enumerate(step.operands):
                if at in operator.compares and view.buffer.inexact and view.dtype.is_floating_point:
                    operands[at] = _moved(operands[at], noise.compared, step.site)
        if not noise or kind is _MOVES:
            return self._run(step, operator, operands)
        if kind is Kind.EXPONENTIAL or operator.name in _SIGMOIDS:
            argument = _array(operands[0]).copy()
        elif kind is Kind.CONTRACTS:
            for at, view in enumerate(step.operands):
                if view.buffer.inexact and view.buffer.limits and view not in step.changed:
                    operands[at] = _moved(operands[at], noise.operand, (step.site, at))
            if step.normalised:
                operands[1] = _moved(operands[1], noise.normalised, step.site)
        elif step.slope:
            operands[1] = _moved(operands[1], noise.slope, step.site)
        self._run(step, operator, operands)
        for view in step.changed:
            if (stored := view.buffer.limits) and not noise.is_exact(kind, stored):
                values = _array(self._tensor(view))
                noise.result(kind, values, step.site, stored, argument, out=values)
        return None

    def _run(self, step: Step, operator: Operator, operands: list[Tensor]) -> None:
        if (result := self._together(step, operator, operands)) is None:
            self._in_turn(step, operator, operands)
        elif made := step.results[0]:
            self._store(made, result)

    def _together(self, step: Step, operator: Operator, operands: list[Tensor]) -> Tensor | None:
        """The result for all samples from one call, or None if the operator has no such form."""
        if not operator.stacked or len(step.results) != 1:
            return None
        args, kwargs = self._bound(step, operands)
        if operator.along_axes:
            axes = args[1] if len(args) > 1 else 0
            if axes is None or axes == [] or not (step.operands[0].shape or len(operands) > 1):
                return None
            args[1:2] = [[a + (a >= 0) for a in axes] if type(axes) is list else axes + (axes >= 0)]
        try:
            return operator.stacked(*args, **kwargs)
        except (RuntimeError, IndexError):  # as from a form that takes only a scalar there
            return None

    def _in_turn(self, step: Step, operator: Operator, operands: list[Tensor]) -> None:
        results = [view and self._tensor(view) for view in step.results]
        for sample in range(self._samples):
            pairs = zip(operands, step.operands, strict=True)
            args, kwargs = self._bound(step, [t[sample].view(view.shape) for t, view in pairs])
            try:
                tensors = tensors_among(operator.function(*args, **kwargs))
                for result, tensor in zip(results, tensors, strict=False):
                    if result is not None:
                        self._require_wide(operator, tensor, result)
                        result[sample].copy_(tensor)
            except Unfollowable:
                raise
            except Exception as problem:
                raise _without_float64(operator, f"raised {shortened(str(problem))}") from None

    def _require_wide(self, operator: Operator, tensor: Tensor, result: Tensor) -> None:
        if not self._noise and operator.foreign and tensor.dtype != result.dtype:
            raise _without_float64(operator, f"gave {tensor.dtype}")

    def _bound(self, step: Step, operands: list[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        tensors = iter(operands)
        args, kwargs = self._filled(step.args, tensors), step.kwargs
        if kwargs:
            kwargs = dict(zip(kwargs, self._filled(list(kwargs.values()), tensors), strict=True))
        return args, kwargs

    def _filled(self, pattern: Sequence[Any], tensors: Iterator[Tensor]) -> list[Any]:
        filled = []
        for value in pattern:
            if value is OPERAND:
                value = next(tensors)
            elif type(value) is list:
                value = self._filled(value, tensors)
            elif type(value) is torch.dtype:
                value = self._types[value]
            filled.append(value)
        return filled

    def _store(self, view: View, result: Tensor) -> None:
        """Takes the result's memory for the buffer's, if it has the recorded layout."""
        size = view.buffer.size
        wanted, strides = (size, *view.stride), result.stride()
        alike = strides == wanted or all(
            length == 1 or a == b
            for length, a, b in zip(result.shape, strides, wanted, strict=True)
        )
        fills = result.numel() == self._samples * size and not view.offset
        if alike and fills and result.dtype is self._types[view.buffer.dtype]:
            if (
                not self._noise
                and size > _LARGE
                and view.buffer.last - view.buffer.first > _LASTING
            ):
                # Between aligned blocks that last, a freed one is too small for the next of its
                # size, and the heap doubles. numpy's blocks are not aligned, and do fit there.
                result = torch.from_numpy(result.numpy().copy(order="K"))
            self._held[view.buffer] = result, view
        else:
            self._tensor(view).copy_(result)


class _Widened(dict[Any, Any]):
    """The type that stands for each of PyTorch's in a replay."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __missing__(self, dtype: Any) -> Any:
        wide = self._real.to_complex() if dtype.is_complex else self._real
        return self.setdefault(dtype, wide if limits_of(dtype) else dtype)


def _array(tensor: Tensor) -> Array:
    """It shares the tensor's memory, unless that is still to be conjugated or negated."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    array: Array = (tensor.resolve_neg() if tensor.is_neg() else tensor).numpy()
    return array


def _moved(tensor: Tensor, move: Callable[[Array, Any], Array], site: Any) -> Tensor:
    moved = torch.from_numpy(move(_array(tensor), site))
    return torch.view_as_complex(moved.contiguous()) if tensor.is_complex() else moved


def _without_float64(operator: Operator, what: str) -> Unfollowable:
    return Unfollowable.because(
        f"{operator.name} does not run in float64 on the CPU (it {what})",
        PLAINLY,
    )
