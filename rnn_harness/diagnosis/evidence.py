"""The kernel's calls, and whether a guess fits them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.packing import Run, padded_run
from ..reference.attention.layer import Attention
from ..reference.budget.number import Number, Numbers
from ..reference.stepwise.network import expectations
from ..reference.tape.tape import Misfit
from ..spec.case import Case
from ..spec.findings import Failure
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, outputs_of, slot_shape, tensors_of
from ..verdict.compare import CHECKED_SHARE, Comparison
from ..verdict.expected import precision_of, reference_of
from ..verdict.judge import LOADED, compare_output, judge, overall, without_trace_padding
from .hypothesis import Clue, Guess, Hypothesis
from .overrides import insides_of
from .screening import fails_at_a_glance

# A wider budget excuses any small error. It explains one only if the worst error takes the
# share of it that a correct kernel's would.
_TYPICAL_SHARE = (0.03, 0.7)
# A guess may fit fewer by chance: elements of the output, and distinct values of the wrong tensor.
_FEWEST_OUTPUTS, _FEWEST_VALUES = 16, 8
Calls = Sequence[tuple[Layer, Run]]


class Evidence:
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
            previous = calls[-1] if calls else None
            calls.append(
                Hypothesis(layer, run.data, inputs, outputs, run.inputs, len(calls), previous)
            )
        self.hypotheses = calls[len(earlier) :]
        self._declared: dict[int, tuple[Hypothesis, Number]] = {}
        self._verdicts: dict[Layer, str] = {}
        alike = (
            self._clue(hypothesis)
            for hypothesis in self.hypotheses
            if hypothesis.data == failure.data
        )
        self.failing = next(clue.hypothesis for clue in alike if clue.wrong.any())
        # `scaled` keeps every gate sensitive, so it shows best where a mistake begins.
        self.hypotheses.sort(
            key=lambda hypothesis: (hypothesis.data != "scaled", hypothesis is not self.failing)
        )
        self.clue = next(clue for clue in map(self._clue, self.hypotheses) if clue.wrong.any())
        self.hypotheses.sort(key=lambda hypothesis: hypothesis is not self.clue.hypothesis)

    @property
    def ample(self) -> bool:
        """Whether the case is large enough, and its data varied enough, to bear advice out."""
        values = np.unique(self.expected(self.clue.hypothesis)[0].value)
        return output_elements(self.case.layer) >= _FEWEST_OUTPUTS and len(values) >= _FEWEST_VALUES

    def _clue(self, hypothesis: Hypothesis) -> Clue:
        expected, comparison = self.judged(hypothesis)
        wrong, actual = comparison.share > 1, hypothesis.outputs[self.tensor]
        with np.errstate(all="ignore"):
            error = np.abs(actual - expected)[wrong].max(initial=0) / np.abs(expected).max()
        return Clue(hypothesis, self.kind, comparison.share, float(error))

    def _all_expected(self, hypothesis: Hypothesis) -> tuple[Numbers, Arrays]:
        """What the hypothesis expects of every tensor, and the outputs to hold against that."""
        layer = replace(
            hypothesis.layer, sequence_size=self.case.layer.sequence_size
        )  # not a window's
        precision = precision_of(replace(self.case, layer=layer, data_set=()))
        outputs = without_trace_padding(hypothesis.layer, hypothesis.inputs, hypothesis.outputs)
        if isinstance(reference := reference_of(hypothesis.layer), Attention):
            return reference.expectations(hypothesis.inputs, precision), outputs
        equations, overrides = insides_of(hypothesis)
        expected = expectations(
            equations, hypothesis.inputs, outputs, precision, overrides=overrides
        )
        return expected, outputs

    def expected(self, hypothesis: Hypothesis) -> tuple[Number, Array]:
        """Of the wrong tensor, with its actual values."""
        declared, number = self._declared.get(hypothesis.call, (None, None))
        if not (declared and number and _expect_the_same(hypothesis, declared)):
            number = self._all_expected(hypothesis)[0][self.tensor]
            if any(hypothesis is each for each in self.hypotheses):
                self._declared[hypothesis.call] = hypothesis, number
        actual = without_trace_padding(hypothesis.layer, hypothesis.inputs, hypothesis.outputs)[
            self.tensor
        ]
        if hypothesis.unwritten is not None:
            actual = np.where(hypothesis.unwritten, number.value, actual)
        return number, actual

    def judged(self, hypothesis: Hypothesis) -> tuple[Array, Comparison]:
        expected, actual = self.expected(hypothesis)
        return expected.value, compare_output(hypothesis.layer, self.tensor, expected, actual)

    def ruled_out(self, guess: Guess) -> bool:
        """A cheap look, which most wrong guesses do not survive."""
        hypothesis = guess.apply(self.clue.hypothesis)
        # A few steps alone would give a quantiser another range.
        if hypothesis.layer.int8 or _expect_the_same(hypothesis, self.clue.hypothesis):
            return bool(self.judged(hypothesis)[1].share.max() > 1)
        return fails_at_a_glance(hypothesis, self.clue, self.expected)

    def fits(self, guess: Guess) -> bool:
        # An int8 layer has no cheaper look than the whole run.
        return (bool(self.case.layer.int8) or not self.ruled_out(guess)) and self.holds(guess)

    def allows(self, guess: Guess) -> bool:
        """Whether the tensor then fails in no call. That confirms a guess, but cannot pick one."""
        with suppress(Misfit):
            return all(self.judged(guess.apply(s))[1].share.max() <= 1 for s in self.hypotheses)
        return False

    def holds(self, guess: Guess) -> bool:
        """Whether the tensor then fails on no data set, and passes on one."""
        passes = False
        for hypothesis in self.hypotheses:
            retold = guess.apply(hypothesis)
            comparison = self.judged(retold)[1]
            least, most = _TYPICAL_SHARE if hypothesis.data in guess.typical_on else (0, 1)
            if not least <= comparison.share.max() <= most:
                return False
            # A trace's padding is not judged, so a shorter row would excuse any error at its end.
            shorter = self.kind.trace and retold.lengths.sum() < hypothesis.lengths.sum()
            if shorter and self.others_wrong(retold):
                return False
            passes |= (comparison.checked or 0) >= CHECKED_SHARE
        return passes

    def best(self, guesses: Iterable[Guess]) -> list[Guess]:
        """Where several fit the first wrong tensor, the other tensors may tell them apart."""
        guesses = [guess for guess in guesses if self.fits(guess)]
        if all(guess.mistake == guesses[0].mistake for guess in guesses):
            return guesses
        left = [len(self.others_wrong(guess.apply(self.clue.hypothesis))) for guess in guesses]
        return [m for m, count in zip(guesses, left, strict=True) if count == min(left)]

    def others_wrong(self, hypothesis: Hypothesis) -> list[str]:
        expected, outputs = self._all_expected(hypothesis)
        others = (outputs.keys() & expected.keys() & outputs_of(hypothesis.layer).keys()) - {
            self.tensor
        }
        return [
            name
            for name in sorted(others)
            if compare_output(hypothesis.layer, name, expected[name], outputs[name]).share.max() > 1
        ]

    def verdict_with(self, **declarations: Any) -> str:
        """The user's run's verdict, had it declared that; but "fail" if any other call fails."""
        layer = replace(self.case.layer, **declarations)
        if layer not in self._verdicts:
            self._verdicts[layer] = self._verdict(layer)
        if self.smaller and self._verdicts[layer] != "fail":
            return self.smaller.verdict_with(**declarations)
        return self._verdicts[layer]

    def _verdict(self, layer: Layer) -> str:
        case, tensors = replace(self.case, layer=layer), []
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
        return overall(layer, tensors)[0]


def output_elements(layer: Layer) -> int:
    width = math.prod(slot_shape(layer, cell_of(layer).output))
    return layer.sequence_size * layer.batch_size * width


def _expect_the_same(hypothesis: Hypothesis, declared: Hypothesis) -> bool:
    """Whether it differs only in outputs that the reference does not restart from."""

    def same(ours: Arrays, theirs: Arrays, names: set[str]) -> bool:
        return all(ours[n] is theirs[n] or np.array_equal(ours[n], theirs[n]) for n in names)

    restarts = {name for name, kind in tensors_of(hypothesis.layer).items() if kind.per_step}
    return (
        (hypothesis.layer, hypothesis.overrides) == (declared.layer, declared.overrides)
        and not (
            hypothesis.seams or hypothesis.chunks or hypothesis.in_place or hypothesis.quantiser
        )
        and hypothesis.inputs.keys() == declared.inputs.keys()
        and same(hypothesis.inputs, declared.inputs, set(hypothesis.inputs))
        and same(hypothesis.outputs, declared.outputs, restarts & hypothesis.outputs.keys())
    )
