"""Holds the kernel's calls, and decides whether a guess fits them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.packing import Run, padded_run
from ..reference.budget.number import Number, Numbers
from ..reference.tape.tape import Misfit
from ..spec.case import Case
from ..spec.findings import Failure
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, outputs_of, slot_shape, tensors_of
from ..verdict.compare import CHECKED_SHARE, Comparison
from ..verdict.expected import precision_of
from ..verdict.judge import LOADED, compare_output, judge, overall, without_trace_padding
from .hypothesis import Guess, Hypothesis, Symptom, same_arrays
from .overrides import overridden_equations
from .screening import fails_in_a_window

# A wider budget excuses any small error. It explains one only if the worst error takes the
# share of it that a correct kernel's would.
_TYPICAL_SHARE = (0.03, 0.7)
# A guess may fit fewer by chance: elements of the output, and distinct values of the wrong tensor.
_FEWEST_OUTPUTS, _FEWEST_VALUES = 16, 8
Calls = Sequence[tuple[Layer, Run]]


class Evidence:
    """Judges each guess by a budget of its own, from the reference that runs step by step.

    A family with another reference overrides `expectations`, `ruled_out`, `fits` and `best`.
    """

    def __init__(self, case: Case, earlier: Calls, runs: Sequence[Run], failure: Failure) -> None:
        runs = [run for run in runs if failure.tensor in run.outputs]
        self.case, self.runs, self.tensor = case, runs, failure.tensor
        self.smaller: Evidence | None = None  # the case that this one was grown from
        self.kind = outputs_of(case.layer)[failure.tensor]
        calls: list[Hypothesis] = []
        for layer, run in (*earlier, *((case.layer, run) for run in runs)):
            _, inputs, outputs = padded_run(layer, run)
            layer = replace(layer, packed=False, phase=layer.phase if self.kind.backward else "fwd")
            known = {"lengths", *tensors_of(layer)}
            inputs, outputs = ({n: t[n] for n in t if n in known} for t in (inputs, outputs))
            last = calls[-1] if calls else None
            calls.append(Hypothesis(layer, run.data, inputs, outputs, run.inputs, len(calls), last))
        self.calls = calls[len(earlier) :]  # as declared; the symptom's comes first
        self._declared: dict[int, tuple[Hypothesis, Number]] = {}
        self._verdicts: dict[Layer, str] = {}
        alike = (call for call in self.calls if call.data == failure.data)
        self.failing = next(call for call in alike if self.symptom_in(call).wrong.any())
        # `scaled` keeps every gate sensitive, so it shows best where a mistake begins.
        self.calls.sort(key=lambda call: (call.data != "scaled", call is not self.failing))
        self.symptom = next(each for each in map(self.symptom_in, self.calls) if each.wrong.any())
        self.calls.sort(key=lambda call: call is not self.symptom.call)

    @property
    def sufficient(self) -> bool:
        """Whether the case is large and varied enough that no guess fits it by chance."""
        values = np.unique(self.symptom.expected)
        return output_elements(self.case.layer) >= _FEWEST_OUTPUTS and len(values) >= _FEWEST_VALUES

    def symptom_in(self, call: Hypothesis) -> Symptom:
        expected, comparison = self.judged(call)
        errors = np.abs(call.outputs[self.tensor] - expected)[comparison.share > 1]
        error = errors.max(initial=0) / np.abs(expected).max()
        return Symptom(call, self.kind, expected, comparison.share, float(error))

    def case_under(self, hypothesis: Hypothesis) -> Case:
        """Returns the case whose precision applies. A window's is that of the whole sequence."""
        layer = replace(hypothesis.layer, sequence_size=self.case.layer.sequence_size)
        return replace(self.case, layer=layer, data_set=())

    def expectations(self, hypothesis: Hypothesis) -> Numbers:
        """Returns every output's value and budget under the hypothesis."""
        precision, outputs = precision_of(self.case_under(hypothesis)), _judged_outputs(hypothesis)
        equations, overrides = overridden_equations(hypothesis)
        return equations.expectations(hypothesis.inputs, precision, outputs, overrides=overrides)

    def expected(self, hypothesis: Hypothesis) -> tuple[Number, Array]:
        """Returns the wrong tensor's expected values, and its actual ones."""
        declared, number = self._declared.get(hypothesis.call, (None, None))
        if not (declared and number and _expect_the_same(hypothesis, declared)):
            number = self.expectations(hypothesis)[self.tensor]
            if any(hypothesis is call for call in self.calls):
                self._declared[hypothesis.call] = hypothesis, number
        actual = _judged_outputs(hypothesis)[self.tensor]
        if hypothesis.unwritten is not None:
            actual = np.where(hypothesis.unwritten, number.value, actual)
        return number, actual

    def judged(self, hypothesis: Hypothesis) -> tuple[Array, Comparison]:
        expected, actual = self.expected(hypothesis)
        return expected.value, compare_output(hypothesis.layer, self.tensor, expected, actual)

    def fails(self, hypothesis: Hypothesis) -> bool:
        return bool(self.judged(hypothesis)[1].share.max() > 1)

    def ruled_out(self, hypothesis: Hypothesis) -> bool:
        """A cheap test of a hypothesis about the symptom's call, which most wrong ones fail."""
        # A few steps alone would give a quantiser another range.
        if hypothesis.layer.int8 or _expect_the_same(hypothesis, self.symptom.call):
            return self.fails(hypothesis)
        return fails_in_a_window(hypothesis, self.symptom, self.expected)

    def fits(self, guess: Guess) -> bool:
        # An int8 layer has no cheaper test than the whole run.
        possible = self.case.layer.int8 or not self.ruled_out(guess.apply(self.symptom.call))
        return bool(possible) and self.holds(guess)

    def allows(self, guess: Guess) -> bool:
        """Whether no call fails under the guess. That confirms a guess, but cannot pick one."""
        with suppress(Misfit):
            return all(self.judged(guess.apply(call))[1].share.max() <= 1 for call in self.calls)
        return False

    def holds(self, guess: Guess) -> bool:
        """Whether, under the guess, the wrong tensor fails in no call and passes in one."""
        passes = False
        for call in self.calls:
            guessed = guess.apply(call)
            comparison = self.judged(guessed)[1]
            least, most = _TYPICAL_SHARE if call.data in guess.typical_on else (0, 1)
            if not least <= comparison.share.max() <= most:
                return False
            # A trace's padding is not judged, so a shorter row would excuse any error at its end.
            shorter = self.kind.trace and guessed.lengths.sum() < call.lengths.sum()
            if shorter and self.others_wrong(guessed):
                return False
            passes |= (comparison.checked or 0) >= CHECKED_SHARE
        return passes

    def best(self, guesses: Iterable[Guess]) -> list[Guess]:
        """Of the guesses that fit, returns those that leave the fewest other tensors wrong."""
        guesses = [guess for guess in guesses if self.fits(guess)]
        if all(guess.mistake == guesses[0].mistake for guess in guesses):
            return guesses
        left = [len(self.others_wrong(guess.apply(self.symptom.call))) for guess in guesses]
        return [guess for guess, count in zip(guesses, left, strict=True) if count == min(left)]

    def others_wrong(self, hypothesis: Hypothesis) -> list[str]:
        expected, outputs = self.expectations(hypothesis), _judged_outputs(hypothesis)
        names = outputs.keys() & expected.keys() & outputs_of(hypothesis.layer).keys()
        return [
            name
            for name in sorted(names - {self.tensor})
            if compare_output(hypothesis.layer, name, expected[name], outputs[name]).share.max() > 1
        ]

    def verdict_with(self, **declarations: Any) -> str:
        """Returns the user's run's verdict under these declarations; "fail" if any call fails."""
        layer = replace(self.case.layer, **declarations)
        if layer not in self._verdicts:
            ruled_out = self.ruled_out(self.symptom.call.with_layer(**declarations))
            verdict = "fail" if ruled_out else self._verdict(declarations)
            if self.smaller and verdict != "fail":
                verdict = self.smaller._verdict(declarations)
            self._verdicts[layer] = verdict
        return self._verdicts[layer]

    def _verdict(self, declarations: dict[str, Any]) -> str:
        case, tensors = replace(self.case, layer=replace(self.case.layer, **declarations)), []
        runs = {run.data: run for run in reversed(self.runs)}  # the first of each data set
        wanted = {LOADED} if LOADED in runs else set(case.data_sets)
        if not wanted <= runs.keys():  # a call broke off, which no declaration mends
            return "fail"
        for run in sorted(self.runs, key=lambda run: run.data != self.failing.data):
            judgement = judge(case, run)
            if judgement.first_failure:
                return "fail"
            if run.data in wanted and run is runs[run.data]:
                tensors += judgement.tensors
        return overall(case.layer, tensors)[0]


def output_elements(layer: Layer) -> int:
    width = math.prod(slot_shape(layer, cell_of(layer).output))
    return layer.sequence_size * layer.batch_size * width


def _judged_outputs(hypothesis: Hypothesis) -> Arrays:
    return without_trace_padding(hypothesis.layer, hypothesis.inputs, hypothesis.outputs)


def _expect_the_same(ours: Hypothesis, declared: Hypothesis) -> bool:
    """Whether the two differ only in outputs that the reference does not restart from."""
    restarts = {name for name, kind in tensors_of(ours.layer).items() if kind.per_step}
    return (
        (ours.layer, ours.overrides) == (declared.layer, declared.overrides)
        and not (ours.edges or ours.chunks or ours.in_place or ours.quantiser)
        and ours.inputs.keys() == declared.inputs.keys()
        and same_arrays(ours.inputs, declared.inputs, ours.inputs)
        and same_arrays(ours.outputs, declared.outputs, restarts & ours.outputs.keys())
    )
