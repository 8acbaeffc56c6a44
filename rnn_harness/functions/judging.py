"""Calls the kernel, and compares what it gave with the reference's results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..kernels.interface import describe_exception, identify
from ..reference.budget.precision import LIMITS, SIGMAS
from ..spec.errors import BadInput
from ..spec.findings import Finding, KernelFailure
from ..spec.tensors import Array, Arrays
from ..verdict.compare import CHECKED_SHARE, Comparison, compare_by
from ..verdict.rules import Rules
from ..verdict.tensor_verdicts import Judgement, assess
from .arguments import Args, Function, Tensors, copied
from .budget import Budget, rms
from .calls import Call, Hooks, counterparts, equal
from .expected import Expected
from .operators import TYPES, limits_of
from .results import (
    array_of,
    gradient_name,
    require_same_form,
    require_same_outputs,
    require_same_plain_values,
    require_same_removals,
    results_of,
    same_bits,
)

DATA = "given"  # what reports call the arguments
_BEYOND_DOUBT = 16  # times the budget, which more samples would not widen that far
_TELLING_BITS = 64  # that are all zero by chance once in 2**64


class Answer(NamedTuple):
    """One run of the kernel, by the reference's names."""

    call: Call
    pairs: dict[str, str]
    arrays: Arrays
    types: dict[str, Any]


def answer_of(
    kernel: Function, expected: Expected, hooks: Hooks, args: Args, incoming: Tensors
) -> Answer:
    reference, sent = expected.call, copied(incoming)
    call = Call(kernel, expected.reference, args, expected.gradients)
    try:
        with hooks.guard():
            call.forward(hooks)
            require_same_outputs(call, reference)
            for name in (name for name in call.outputs if name in expected.tensors):
                require_same_form(name, call.outputs[name], expected.tensors[name])
            call.backward(sent)
            if args is expected.args:  # a diagnosis passes other flags
                require_same_plain_values(call, reference)
                require_same_removals(call, reference)
            pairs = counterparts(reference, call)
            pairs = {n: own for n, own in pairs.items() if not _namesake(expected, n, call, own)}
            results = results_of(call, reference, pairs)
            # A device's error may surface only as the values are read.
            arrays = {n: array_of(t) for n, t in results.items() if n in expected.tensors}
    except (NotImplementedError, KernelFailure, BadInput):
        raise
    except (Exception, SystemExit) as problem:
        finding = Finding("raised", identify(problem), exception=describe_exception(problem))
        raise KernelFailure(finding) from problem
    for name, tensor in expected.tensors.items():
        if name in results or not (name in reference.own or name in expected.backward):
            require_same_form(name, results.get(name), tensor)
    if spoilt := call.written_around():
        raise KernelFailure(Finding("wrote-around", spoilt))
    for source, gradient in reference.gradients.items():
        unused = gradient is None and call.gradients.get(pairs.get(source, "")) is None
        if unused or not reference.differentiable:
            arrays.pop(gradient_name(reference, source), None)
    return Answer(call, pairs, arrays, {name: results[name].dtype for name in arrays})


def _namesake(expected: Expected, name: str, call: Call, own: str) -> bool:
    """Whether two modules each have a constant of their own, such as a mask, under one name."""
    ours = expected.call.originals[name]
    constant = name in expected.untouched and not isinstance(ours, torch.nn.Parameter)
    private = constant and name in expected.call.own and not ours.requires_grad
    return private and not equal(ours, call.originals[own])


class Judge:
    def __init__(self, budget: Budget) -> None:
        self.budget, self.expected = budget, budget.expected
        overflows = self.expected.overflows()
        # A correct kernel may spread the reference's NaN further, as over a chunk.
        forward = any(name not in self.expected.backward for name in overflows)
        self._unjudged = set(self.expected.exact if forward else ())
        self._unjudged |= self.expected.backward if overflows else set()

    def judge(self, answer: Answer) -> tuple[Judgement, dict[str, Rules]]:
        while True:
            compared = list(self._compared(answer))
            worst = max((float(each.share.max()) for _, _, each in compared), default=0)
            doubtful = worst > 1 and (worst < _BEYOND_DOUBT or self.expected.tape.jumps)
            if not (doubtful and self.budget.refine()):
                rules = {name: self._rules(name) for name, _, _ in compared}
                return assess(rules, DATA, answer.arrays, compared), rules

    def _compared(self, answer: Answer) -> Iterator[tuple[str, Array, Comparison]]:
        expected = self.expected
        for name, actual in answer.arrays.items():
            if name in expected.exact:
                comparison = self.compare(name, actual)
                if comparison.share.max() <= 1 and self.short_type(name, answer, strict=True):
                    comparison = self._by_one_rounding(name, actual) or comparison
                yield name, expected.exact[name], comparison
            elif name in expected.untouched:
                kept = same_bits(actual, expected.real[name])
                if not kept.all():
                    yield name, expected.real[name], Comparison(np.where(kept, 0, np.inf))

    def compare(self, name: str, actual: Array) -> Comparison:
        expected = self.expected
        if name in self._unjudged:
            return Comparison(np.zeros(actual.shape), 0.0, np.ones(actual.shape, bool))
        if name in self.budget.numbers:
            number, values = self.budget.numbers[name], self.budget.loose(name, actual)
            comparison = compare_by(self._rules(name), number, values)
            if comparison.share.max() <= 1 and (comparison.checked or 0) < CHECKED_SHARE:
                # To agree with the reference's own run is as good as to agree with the exact one.
                real = self.budget.loose(name, expected.real[name]).astype(np.float64)
                own = compare_by(self._rules(name), replace(number, value=real), values)
                with np.errstate(all="ignore"):
                    nearer = rms(values - real) <= rms(values - number.value)
                if nearer and own.share.max() <= 1 and (own.checked or 0) >= CHECKED_SHARE:
                    comparison = comparison._replace(checked=own.checked)
        else:  # integers have to be right, unless rounding can change them
            right = actual == expected.exact[name]
            open_ = self.budget.spreads[name].strays | (expected.real[name] != expected.exact[name])
            comparison = Comparison(np.where(right | open_, 0, np.inf), float(right.mean()))
        if (fixed := expected.fixed[name]).any():
            comparison.share[fixed & ~same_bits(actual, expected.real[name])] = np.inf
        return comparison

    def _rules(self, name: str) -> Rules:
        backward, number = name in self.expected.backward, self.budget.numbers.get(name)
        return Rules(
            backward=backward,
            may_vanish=backward or not (number and number.value.any()),
            stage=int(backward),
            drifts=True,
            counts_zeros=False,
            must_agree=True,
            agrees_throughout=True,
            excused=SIGMAS * self.budget.cancelled,
        )

    def short_type(self, name: str, answer: Answer, strict: bool = False) -> str | None:
        """A 16-bit type that holds all of the kernel's values, though not the reference's.

        With `strict`, only where that is a fault in itself, however small the error.
        """
        own, wanted = limits_of(answer.types[name]), limits_of(self.expected.tensors[name].dtype)
        if not (own and wanted and name in self.budget.numbers):
            return None
        if strict and (name in self.expected.backward or name in self._unjudged):
            return None
        usual = own if strict and not self._kept_wide(name) else wanted
        digits = max(usual.roundoff, wanted.roundoff, self.budget.precision.state.roundoff)
        actual, real = (
            self.budget.loose(name, a[name]) for a in (answer.arrays, self.expected.real)
        )
        for type_name in ("bfloat16", "half"):
            dtype, dropped = TYPES[type_name], np.log2(LIMITS[type_name].roundoff / digits)
            if dropped > 0 and _on_grid(actual, dtype).all():
                telling = np.unique(actual[~_on_grid(real, dtype)])
                if len(telling) * dropped >= _TELLING_BITS:
                    return type_name
        return None

    def _kept_wide(self, name: str) -> bool:
        """Whether the result's type is the reference's choice. Many just never cast back."""
        expected, wide = self.expected, self.expected.tensors[name]
        alike = {each.dtype for each in expected.call.given.values() if each.shape == wide.shape}
        forward = (expected.tensors[n] for n in self.budget.numbers if n not in expected.backward)
        narrower = any(each.element_size() < wide.element_size() for each in forward)
        return narrower or alike == {wide.dtype}

    def _by_one_rounding(self, name: str, actual: Array) -> Comparison | None:
        """The errors as shares of the reference's own type's rounding, if any is past that."""
        number, limits = self.budget.numbers[name], limits_of(self.expected.tensors[name].dtype)
        assert limits
        error = np.abs(self.budget.loose(name, actual) - number.value)
        share = np.where(np.isfinite(number.budget), error, 0)
        share /= limits.roundoff * np.abs(number.value) + limits.tiny
        return Comparison(share) if share.max() > 1 else None


def _on_grid(values: Array, dtype: Any) -> Array:
    tensor = torch.from_numpy(values)
    return np.asarray((tensor.to(dtype).to(tensor.dtype) == tensor).numpy())
