"""Names what can be named of a failure without knowing the cell.

A guess changes the kernel's result, or the arguments of a further call, until the first wrong
tensor passes. The budget stays the same, so only a near miss needs new samples.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch

from ..checking.check import Outcome
from ..spec.declarations import Declarations
from ..spec.errors import BadInput
from ..spec.findings import Finding, KernelFailure
from ..spec.options import options_of
from ..spec.tensors import Array
from ..verdict.compare import CHECKED_SHARE
from ..verdict.decide import over_data_sets
from .arguments import Args, Tensor, Tensors, by_name, copied, named_tensors
from .budget import Budget, rms
from .judging import Answer, Judge
from .pattern import pattern_of
from .results import array_of, gradient_name, same_bits, type_name

Ask = Callable[[Args, Tensors], Answer]  # calls the kernel on arguments and incoming gradients
_SECONDS = 20  # after which no further call of the kernel begins
_LEAST_DISTINCT = 6  # expected values; with fewer, a guess could fit by chance
_CLEARLY_WRONG = 2  # times the budget; below that, a further call could pass by chance
_MOST_IGNORED = 3  # a kernel that ignores more computes nothing at all
_LEFT_BY_FACTOR = 1 / 3  # of the error, at most
_ACTIVATION_ERRORS = 1e-5, 1e-4, 1e-3
_LONG_CHUNKS = 256, 1024
_SLIGHT = 1 / 32  # the RMS error over the RMS, past which no declaration gives a pass
_LEAST_USED, _SPREAD, _MOST_ALIGNED = 0.1, 0.02, 0.6  # as for a layer's near miss


def add_advice(
    outcome: Outcome, judge: Judge, answer: Answer, ask: Ask, declared: Declarations
) -> None:
    found = outcome.findings
    assert found.first_failure and outcome.judgement
    name = found.first_failure.tensor
    wrong, actual = outcome.judgement.shares[name] > 1, answer.arrays[name]
    found.pattern = pattern_of(name, wrong, actual)
    expected = judge.expected
    given = name in expected.call.given
    if name in expected.untouched or (given and (wrong & expected.fixed[name]).any()):
        found.mistakes = [Finding("not-kept", name)]
        return
    search = _Search(judge, answer, ask, name)
    if mistake := next(search.mistakes(), None):
        found.mistakes = [mistake]
        if mistake.kind == "times" and search.clearly_wrong:  # the factor may be an argument
            found.mistakes += search.ignored()
    elif name in judge.budget.numbers:
        short = judge.short_type(name, answer)
        own = type_name(expected.tensors[name].dtype)
        found.mistakes = [Finding("on-grid", name, short=short, type=own)] if short else []
        found.near_miss = search.near_miss(declared)


class _Search:
    def __init__(self, judge: Judge, answer: Answer, ask: Ask, name: str) -> None:
        self.judge, self.expected, self.answer, self.name = judge, judge.expected, answer, name
        self.actual, self.exact = answer.arrays[name], self.expected.exact[name]
        self._ask, self._deadline = ask, time.monotonic() + _SECONDS
        self.tensors = named_tensors(self.expected.reference, self.expected.args)
        self._worst = judge.compare(name, self.actual).share.max()
        self.clearly_wrong = self._worst > _CLEARLY_WRONG

    def mistakes(self) -> Iterator[Finding]:
        yield from self._of_the_call()
        distinct = len(np.unique(self.exact)) >= _LEAST_DISTINCT
        if distinct and self._worst > 1:
            yield from self._of_the_result()
        if self.clearly_wrong:
            yield from self.ignored()
            yield from self._of_layouts() if distinct else ()

    def _passes(self, values: Array | None) -> bool:
        if values is None:
            return False
        comparison = self.judge.compare(self.name, values)
        return bool(comparison.share.max() <= 1 and (comparison.checked or 0) >= CHECKED_SHARE)

    def _again(self, args: Args, incoming: Tensors | None = None) -> Array | None:
        """The kernel's result on other arguments, if it gives one."""
        if time.monotonic() < self._deadline:
            with suppress(KernelFailure, NotImplementedError):
                return self._ask(args, incoming or self.expected.incoming).arrays.get(self.name)
        return None

    def _with(self, name: str, value: Tensor) -> Args:
        old = self.tensors[name]
        args: Args = copied(self.expected.args, {id(old): value.requires_grad_(old.requires_grad)})
        return args

    def _of_the_call(self) -> Iterator[Finding]:
        reference, (call, pairs, _, _) = self.expected.call, self.answer
        both = ((n, reference.originals[n], call.originals[own]) for n, own in pairs.items())
        differing = [
            name
            for name, ours, theirs in both
            if isinstance(ours, torch.nn.Parameter)
            if not torch.equal(ours.detach(), theirs.detach().to(ours.device, ours.dtype))
        ]
        if differing:
            yield Finding("other-parameters", tensors=differing[:5])
        if self.name in reference.given and self.name in pairs:
            before = array_of(call.originals[pairs[self.name]])
            if before.shape == self.actual.shape and same_bits(before, self.actual).all():
                yield Finding("not-updated", self.name)
        for source in reference.gradients:
            named = gradient_name(reference, source) == self.name
            if named and call.gradients.get(pairs[source]) is None:
                yield Finding("no-gradient", source)

    def _of_the_result(self) -> Iterator[Finding]:
        name, actual = self.name, self.actual
        if name in self.judge.budget.numbers:
            value, values = self.judge.budget.numbers[name].value, self._loose()
            with np.errstate(all="ignore"):
                factor = float((values * value).sum() / np.square(value).sum())
                fits = rms(values - factor * value) < _LEFT_BY_FACTOR * rms(values - value)
                undone = np.where(self.expected.fixed[name], actual, actual / factor)
            if fits and factor and self._passes(undone.astype(actual.dtype)):
                digits = 4 + max(0, -2 - math.floor(math.log10(abs(factor - 1))))
                yield Finding("times", name, factor=f"{factor:.{digits}g}")
        for a, b in _axis_pairs(actual.shape):
            shape = np.empty(actual.shape, bool).swapaxes(a, b).shape
            if self._passes(actual.reshape(shape).swapaxes(a, b)):
                yield Finding("result-axes", name, first=a, second=b)
        for other, values in self.answer.arrays.items():
            alike = (values.shape, values.dtype) == (actual.shape, actual.dtype)
            if alike and other in self.expected.exact and other != name and self._passes(values):
                yield Finding("found-in", name, other=other)

    def _loose(self) -> Array:
        return self.judge.budget.loose(self.name, self.actual).astype(np.float64)

    def ignored(self) -> Iterator[Finding]:
        """What changes the reference's result, and not one bit of the kernel's."""
        ignored, tried = [], 0
        for name, args, incoming in self._changes():
            again, tried = self._again(args, incoming), tried + 1
            if again is not None and same_bits(again, self.actual).all():
                ignored += [name] if self._matters(args, incoming) and not self._reads(name) else []
        blank = not self.actual.any() or not np.isfinite(self.actual).all()
        if ignored and len(ignored) <= _MOST_IGNORED and not blank and len(ignored) < tried:
            yield Finding("independent", self.name, tensors=ignored)

    def _reads(self, name: Any) -> bool:
        """Flags and indices that change places may differ only in a row that the kernel skips."""
        tensor = self.tensors.get(name) if isinstance(name, str) else None
        if tensor is None or tensor.is_floating_point() or tensor.is_complex():
            return False
        other = ~tensor if tensor.dtype is torch.bool else tensor.flatten().roll(-1).view_as(tensor)
        again = self._again(self._with(name, other))
        return again is not None and not same_bits(again, self.actual).all()

    def _matters(self, args: Args, incoming: Tensors) -> bool:
        with suppress(BadInput, NotImplementedError, KeyError):
            values = self.expected.plain_run(args, incoming)[self.name]
            alike = values.shape == self.actual.shape
            return alike and bool(self.judge.compare(self.name, values).share.max() > 1)
        return False

    def _changes(self) -> Iterator[tuple[Any, Args, Tensors]]:
        """Each input in turn with other values, which are still valid ones."""
        args, incoming = self.expected.args, self.expected.incoming
        for name, tensor in self.tensors.items():
            if (other := _varied(tensor)) is not None:
                yield name, self._with(name, other), incoming
        named = by_name(self.expected.reference, args)
        for name, value in named.items():
            if isinstance(value, bool | float):
                values = named | {name: not value if isinstance(value, bool) else 0.7 * value}
                yield name, values if isinstance(args, dict) else tuple(values.values()), incoming
        for name, gradient in incoming.items() if self.name in self.expected.backward else ():
            yield Finding("gradient-of", name), args, incoming | {name: _varied(gradient)}

    def _of_layouts(self) -> Iterator[Finding]:
        for name, tensor in self.tensors.items():
            dense = tensor.detach().contiguous().clone()
            if not tensor.is_contiguous() and self._passes(self._again(self._with(name, dense))):
                yield Finding("strides-ignored", tensors=[name])
        for name, tensor in self.tensors.items():
            for a, b in _axis_pairs(tensor.shape) if tensor.is_floating_point() else ():
                swapped = tensor.detach().transpose(a, b).contiguous().view(tensor.shape).clone()
                if self._passes(self._again(self._with(name, swapped))):
                    yield Finding("argument-axes", name, first=a, second=b)

    def near_miss(self, declared: Declarations) -> Finding | None:
        """The tightest single declaration under which the whole run passes."""
        value, values = self.judge.budget.numbers[self.name].value, self._loose()
        with np.errstate(all="ignore"):
            error = values - value
            if not rms(error) < _SLIGHT * rms(value):
                return None
            aligned = abs((error * value).mean()) > _MOST_ALIGNED * rms(error) * rms(value)
        for field, setting in self._looser(declared):
            if aligned and field == "operand_type" and setting != "tf32":
                continue  # only TF32 cuts its operands short, so that the errors lean
            judge = Judge(Budget(self.expected, replace(declared, **{field: setting})))
            judgement, rules = judge.judge(self.answer)
            used = judgement.shares[self.name][value != 0]
            if over_data_sets(rules, judgement.tensors)[0] == "pass" and used.size:
                spread = (
                    field == "flush_subnormals" or np.quantile(used, 0.75) >= _SPREAD * used.max()
                )
                roomy = setting == "float"  # its budget is for long sums
                if (roomy or used.max() >= _LEAST_USED) and spread:
                    flag = next(each for each in options_of(Declarations) if each.field == field)
                    way = Finding("keyword", field, value=setting, flag=flag.words(setting))
                    return Finding("near-miss", ways=[way])
        return None

    def _looser(self, declared: Declarations) -> Iterator[tuple[str, Any]]:
        data = self.expected.data_type
        short = self.judge.short_type(self.name, self.answer)
        if data == "half" and not declared.flush_subnormals:
            yield "flush_subnormals", True
        if not declared.state_type and (short or data in ("half", "bfloat16")):
            yield "state_type", short or data
        if not declared.state_type and data == "double":
            yield "state_type", "float"
        longest = max((size for each in self.tensors.values() for size in each.shape), default=0)
        for size in (*(size for size in _LONG_CHUNKS if size < longest), longest):
            if data in ("float", "double") and size > declared.chunk_size:
                yield "chunk_size", size
        if self.name in self.expected.backward:  # the rest would show in the forward pass
            return
        if not declared.operand_type and data == "float":
            yield "operand_type", "tf32"
        for error in _ACTIVATION_ERRORS if data == "float" and self.expected.tape.activates else ():
            if error > declared.activation_error:
                yield "activation_error", error
        if declared.operand_type != "bfloat16" and data in ("half", "float"):
            yield "operand_type", "bfloat16"


def _axis_pairs(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Those of equal lengths first, which could be swapped with no change of shape."""
    pairs = combinations((axis for axis, size in enumerate(shape) if size > 1), 2)
    return sorted(pairs, key=lambda pair: (shape[pair[0]] != shape[pair[1]], -pair[0]))


def _varied(tensor: Tensor) -> Tensor | None:
    """Floats keep their signs and ranges. Integers only change places, unless they are offsets."""
    values = tensor.detach()
    if values.is_floating_point() or values.is_complex():
        factors = torch.rand(values.shape, dtype=torch.float32, device=values.device) / 2 + 0.4
        wide = values if values.is_complex() else values.float()
        return (wide * factors).to(values.dtype)
    flat = values.flatten()
    offsets = len(flat) < 2 or (flat[0] == 0 and bool((flat[1:] >= flat[:-1]).all()))
    return None if offsets else flat.roll(1).view(values.shape)
