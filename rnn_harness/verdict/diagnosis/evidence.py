"""The kernel's calls, and whether a guess fits them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.packing import Run, padded_run
from ...reference.attention.layer import Attention
from ...reference.budget.number import Number, Numbers
from ...reference.network import expectations
from ...reference.tape.tape import Misfit
from ...spec.case import Case
from ...spec.findings import Failure
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Array, Arrays, outputs_of, slot_shape, tensors_of
from ..compare import CHECKED_SHARE, Comparison
from ..expected import precision_of, reference_of
from ..judge import LOADED, compare_output, judge, overall, without_trace_padding
from .glance import fails_at_a_glance
from .insides import insides_of
from .story import Clue, Guess, Story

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
        calls: list[Story] = []
        for layer, run in (*earlier, *((case.layer, run) for run in runs)):
            _, inputs, outputs = padded_run(layer, run)
            layer = replace(layer, packed=False, phase=layer.phase if self.kind.backward else "fwd")
            known = {"lengths", *tensors_of(layer)}
            inputs, outputs = ({n: t[n] for n in t if n in known} for t in (inputs, outputs))
            previous = calls[-1] if calls else None
            calls.append(Story(layer, run.data, inputs, outputs, run.inputs, len(calls), previous))
        self.stories = calls[len(earlier) :]
        self._declared: dict[int, tuple[Story, Number]] = {}
        self._verdicts: dict[Layer, str] = {}
        alike = (self._clue(story) for story in self.stories if story.data == failure.data)
        self.failing = next(clue.story for clue in alike if clue.wrong.any())
        # `scaled` keeps every gate sensitive, so it shows best where a mistake begins.
        self.stories.sort(key=lambda story: (story.data != "scaled", story is not self.failing))
        self.clue = next(clue for clue in map(self._clue, self.stories) if clue.wrong.any())
        self.stories.sort(key=lambda story: story is not self.clue.story)

    @property
    def ample(self) -> bool:
        """Whether the case is large enough, and its data varied enough, to bear advice out."""
        values = np.unique(self.expected(self.clue.story)[0].value)
        return output_elements(self.case.layer) >= _FEWEST_OUTPUTS and len(values) >= _FEWEST_VALUES

    def _clue(self, story: Story) -> Clue:
        expected, comparison = self.judged(story)
        wrong, actual = comparison.share > 1, story.outputs[self.tensor]
        with np.errstate(all="ignore"):
            error = np.abs(actual - expected)[wrong].max(initial=0) / np.abs(expected).max()
        return Clue(story, self.kind, comparison.share, float(error))

    def _all_expected(self, story: Story) -> tuple[Numbers, Arrays]:
        """What the story expects of every tensor, and the outputs to hold against that."""
        layer = replace(story.layer, sequence_size=self.case.layer.sequence_size)  # not a window's
        precision = precision_of(replace(self.case, layer=layer, data_set=()))
        outputs = without_trace_padding(story.layer, story.inputs, story.outputs)
        if isinstance(reference := reference_of(story.layer), Attention):
            return reference.expectations(story.inputs, precision), outputs
        equations, overrides = insides_of(story)
        expected = expectations(equations, story.inputs, outputs, precision, overrides=overrides)
        return expected, outputs

    def expected(self, story: Story) -> tuple[Number, Array]:
        """Of the wrong tensor, with its actual values."""
        declared, number = self._declared.get(story.call, (None, None))
        if not (declared and number and _expect_the_same(story, declared)):
            number = self._all_expected(story)[0][self.tensor]
            if any(story is each for each in self.stories):
                self._declared[story.call] = story, number
        actual = without_trace_padding(story.layer, story.inputs, story.outputs)[self.tensor]
        if story.unwritten is not None:
            actual = np.where(story.unwritten, number.value, actual)
        return number, actual

    def judged(self, story: Story) -> tuple[Array, Comparison]:
        expected, actual = self.expected(story)
        return expected.value, compare_output(story.layer, self.tensor, expected, actual)

    def ruled_out(self, guess: Guess) -> bool:
        """A cheap look, which most wrong guesses do not survive."""
        story = guess.retell(self.clue.story)
        # A few steps alone would give a quantiser another range.
        if story.layer.int8 or _expect_the_same(story, self.clue.story):
            return bool(self.judged(story)[1].share.max() > 1)
        return fails_at_a_glance(story, self.clue, self.expected)

    def fits(self, guess: Guess) -> bool:
        # An int8 layer has no cheaper look than the whole run.
        return (bool(self.case.layer.int8) or not self.ruled_out(guess)) and self.holds(guess)

    def allows(self, guess: Guess) -> bool:
        """Whether the tensor then fails in no call. That confirms a guess, but cannot pick one."""
        with suppress(Misfit):
            return all(self.judged(guess.retell(s))[1].share.max() <= 1 for s in self.stories)
        return False

    def holds(self, guess: Guess) -> bool:
        """Whether the tensor then fails on no data set, and passes on one."""
        passes = False
        for story in self.stories:
            retold = guess.retell(story)
            comparison = self.judged(retold)[1]
            least, most = _TYPICAL_SHARE if story.data in guess.typical_on else (0, 1)
            if not least <= comparison.share.max() <= most:
                return False
            # A trace's padding is not judged, so a shorter row would excuse any error at its end.
            shorter = self.kind.trace and retold.lengths.sum() < story.lengths.sum()
            if shorter and self.others_wrong(retold):
                return False
            passes |= (comparison.checked or 0) >= CHECKED_SHARE
        return passes

    def best(self, guesses: Iterable[Guess]) -> list[Guess]:
        """Where several fit the first wrong tensor, the other tensors may tell them apart."""
        guesses = [guess for guess in guesses if self.fits(guess)]
        if all(guess.mistake == guesses[0].mistake for guess in guesses):
            return guesses
        left = [len(self.others_wrong(guess.retell(self.clue.story))) for guess in guesses]
        return [m for m, count in zip(guesses, left, strict=True) if count == min(left)]

    def others_wrong(self, story: Story) -> list[str]:
        expected, outputs = self._all_expected(story)
        others = (outputs.keys() & expected.keys() & outputs_of(story.layer).keys()) - {self.tensor}
        return [
            name
            for name in sorted(others)
            if compare_output(story.layer, name, expected[name], outputs[name]).share.max() > 1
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


def _expect_the_same(story: Story, declared: Story) -> bool:
    """Whether it differs only in outputs that the reference does not restart from."""

    def same(ours: Arrays, theirs: Arrays, names: set[str]) -> bool:
        return all(ours[n] is theirs[n] or np.array_equal(ours[n], theirs[n]) for n in names)

    restarts = {name for name, kind in tensors_of(story.layer).items() if kind.per_step}
    return (
        (story.layer, story.overrides) == (declared.layer, declared.overrides)
        and not (story.seams or story.chunks or story.in_place or story.quantiser)
        and story.inputs.keys() == declared.inputs.keys()
        and same(story.inputs, declared.inputs, set(story.inputs))
        and same(story.outputs, declared.outputs, restarts & story.outputs.keys())
    )
