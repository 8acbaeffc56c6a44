"""Holds the kernel's calls, and decides whether a guess fits them."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from operator import is_
from typing import Any

import numpy as np

from ..data.packing import Run, padded_run
from ..reference.budget.number import Number, Numbers
from ..reference.tape.tape import Misfit
from ..spec.case import Case
from ..spec.findings import Failure, Judged
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, Tensor, having, outputs_of, slot_shape, tensors_of
from ..verdict.compare import CHECKED_SHARE, Comparison
from ..verdict.expected import precision_of
from ..verdict.judge import LOADED, compare_output, judge, overall, without_trace_padding
from ..verdict.leaning_errors import leans_of
from ..verdict.rules import rules_of
from .hypothesis import Guess, Hypothesis, Symptom, changed, same_arrays, worst_row
from .objections import Declarations, Objection, Objections
from .overrides import overridden_equations
from .screening import Screen
from .shared_sums import only_sums
from .windows import SENSITIVE_DATA

# A wider budget excuses any small error. It explains one only if the worst error takes the
# share of it that a correct kernel's would.
_TYPICAL_SHARE = (0.03, 0.7)
# A guess may fit fewer by chance: elements of the output, and distinct values of the wrong tensor.
_FEWEST_OUTPUTS, _FEWEST_VALUES = 16, 8
_MOST_ALIGNED = 0.6  # the correlation of rounding errors with the values
_LARGE, _PART = 2**16, 2**14  # elements of the output
Calls = Sequence[tuple[Layer, Run]]


class Evidence:
    """Judges each guess by a budget of its own, from the reference that runs step by step.

    A family with another reference overrides `expectations`, `ruled_out`, `fits` and `best`.
    """

    def __init__(
        self,
        case: Case,
        earlier: Calls,
        runs: Sequence[Run],
        failure: Failure,
        expected: Sequence[Numbers] = (),
    ) -> None:
        """`expected` holds what the verdict expected of the first runs, where that was kept."""
        known = {id(run): numbers for run, numbers in zip(runs, expected, strict=False) if numbers}
        runs = [run for run in runs if failure.tensor in run.outputs]
        self.case, self.runs, self.tensor = case, runs, failure.tensor
        self.smaller: Evidence | None = None  # the case that this one was grown from
        self.kind = outputs_of(case.layer)[failure.tensor]
        self._declared: dict[int, Numbers] = {}
        self._comparisons: dict[tuple[int, Layer], Comparison] = {}
        self._tensors: dict[tuple[int, Layer], list[Judged]] = {}
        self._suspects: dict[int, int] = {}  # for a call, the row that last refuted declarations
        calls: list[Hypothesis] = []
        for layer, run in (*earlier, *((case.layer, run) for run in runs)):
            _, inputs, outputs = padded_run(layer, run)
            layer = replace(layer, packed=False, phase=layer.phase if self.kind.backward else "fwd")
            names = {"lengths", *tensors_of(layer)}
            inputs, outputs = ({n: t[n] for n in t if n in names} for t in (inputs, outputs))
            if id(run) in known:
                self._declared[len(calls)] = {n: v for n, v in known[id(run)].items() if n in names}
            last = calls[-1] if calls else None
            calls.append(Hypothesis(layer, run.data, inputs, outputs, run.inputs, len(calls), last))
        self._all_calls, self._earlier = calls, len(earlier)
        self.calls = calls[len(earlier) :]  # as declared; the symptom's comes first
        alike = (call for call in self.calls if call.data == failure.data)
        self.failing = next(filter(self.fails, alike))
        # `scaled` keeps every gate sensitive, so it shows best where a mistake begins.
        self.calls.sort(key=lambda call: (call.data != "scaled", call is not self.failing))
        self.symptom = self.symptom_in(next(filter(self.fails, self.calls)))
        self.calls.sort(key=lambda call: call is not self.symptom.call)
        self._screen = Screen(self.symptom, self.expected)

    @property
    def sufficient(self) -> bool:
        """Whether the case is large and varied enough that no guess fits it by chance."""
        values = self.symptom.expected.ravel()
        varied = (len(np.unique(part)) >= _FEWEST_VALUES for part in (values[:256], values))
        return output_elements(self.case.layer) >= _FEWEST_OUTPUTS and any(varied)

    @property
    def rows_can_be_screened(self) -> bool:
        """Whether the screen can judge one row of the wrong tensor without the others."""
        return self.kind.role is not Role.PARAMETER and not self.case.layer.int8

    @cached_property
    def errors_follow_values(self) -> bool:
        """Whether the errors lean or follow the values, as a wrong factor's do, in any gate."""
        layer, (expected, actual) = self.case.layer, self.expected(self.symptom.call)
        blocks = max(len(layer.cell_order), 1) if actual.shape[-1] == layer.gate_width else 1
        if any(lean.too_far for lean in leans_of(rules_of(layer)[self.tensor], expected, actual)):
            return True
        parts = (np.split(a, blocks, -1) for a in (expected.value, actual - expected.value))
        return any(
            np.nansum(v * e) ** 2 > _MOST_ALIGNED**2 * np.nansum(v * v) * np.nansum(e * e)
            for v, e in zip(*parts, strict=True)
        )

    def symptom_in(self, call: Hypothesis) -> Symptom:
        expected, comparison = self.declared(call)[self.tensor].value, self.compared(call)
        errors = np.abs(call.outputs[self.tensor] - expected)[comparison.share > 1]
        error = errors.max(initial=0) / np.abs(expected).max()
        return Symptom(call, self.kind, expected, comparison.share, float(error))

    def case_under(self, hypothesis: Hypothesis) -> Case:
        """Returns the case whose precision applies. A window's is that of the whole sequence."""
        layer = changed(hypothesis.layer, sequence_size=self.case.layer.sequence_size)
        return replace(self.case, layer=layer, data_set=())

    def expectations(self, hypothesis: Hypothesis) -> Numbers:
        """Returns every output's value and budget under the hypothesis."""
        precision, outputs = precision_of(self.case_under(hypothesis)), _judged_outputs(hypothesis)
        equations, overrides = overridden_equations(hypothesis)
        return equations.expectations(hypothesis.inputs, precision, outputs, overrides=overrides)

    def declared(self, call: Hypothesis) -> Numbers:
        """Returns the expectations of a call as declared, which are worked out only once."""
        if call.call not in self._declared:
            self._declared[call.call] = self.expectations(call.as_far_as(self.kind))
        return self._declared[call.call]

    def expected(
        self, hypothesis: Hypothesis, tensor: Tensor | None = None
    ) -> tuple[Number, Array]:
        """Returns a tensor's expected values and its actual ones; by default, the wrong one's."""
        tensor, call = tensor or self.kind, self._all_calls[hypothesis.call]
        if _expect_the_same(hypothesis, call):
            number = self.declared(call)[tensor.name]
        else:
            number = self.expectations(hypothesis.as_far_as(tensor))[tensor.name]
        actual = _judged_outputs(hypothesis)[tensor.name]
        if hypothesis.unwritten is not None:
            actual = np.where(hypothesis.unwritten, number.value, actual)
        return number, actual

    def compared(self, hypothesis: Hypothesis) -> Comparison:
        """Compares the wrong tensor. It remembers those of whole calls that differ in settings."""
        key, call = (hypothesis.call, hypothesis.layer), self._all_calls[hypothesis.call]
        known = self._comparisons if all(map(is_, hypothesis[1:], call[1:])) else {}
        if key not in known:
            known[key] = compare_output(hypothesis.layer, self.tensor, *self.expected(hypothesis))
        return known[key]

    def fails(self, hypothesis: Hypothesis) -> bool:
        return bool(self.compared(hypothesis).share.max() > 1)

    def ruled_out(self, hypothesis: Hypothesis, by_values: bool = False) -> bool:
        """A cheap test of a hypothesis about the symptom's call, which most wrong ones fail."""
        if _expect_the_same(hypothesis, self.symptom.call):
            return self.fails(hypothesis)
        if hypothesis.layer.int8:
            return self._screen.fails_when_quantised(hypothesis)
        if hypothesis.unwritten is not None:
            return False
        rejects = self._screen.rejects_values if by_values else self._screen.rejects_budget
        return rejects(hypothesis)

    def fits(self, guess: Guess) -> bool:
        by_values = not guess.typical_on  # or else it widens the budget
        if by_values and any(self._spoils(guess, *witness) for witness in self._witnesses):
            return False
        return not self.ruled_out(guess.apply(self.symptom.call), by_values) and self.holds(guess)

    @cached_property
    def _witnesses(self) -> list[tuple[Hypothesis, Tensor]]:
        """The tensors that are right, and that windows can judge, if the symptom is not."""
        call = next((call for call in self.calls if call.data in SENSITIVE_DATA), None)
        if not (call and self._screen.needs_a_witness):
            return []
        tensors = [self.kind]
        if self.kind.role is Role.PARAMETER:
            # An input's gradient restarts from the traces, and so hides what they would show.
            tensors = _first_shown(call, Role.TRACE, True) + _first_shown(call, Role.SEQUENCE, True)
        return [(call, each) for each in tensors if not self._screen.fails_at_the_start(call, each)]

    def _spoils(self, guess: Guess, call: Hypothesis, tensor: Tensor) -> bool:
        guessed = guess.apply(call)
        if guessed.overrides_only(call) and only_sums(call, guessed.overrides):
            return False
        differs = guessed.unwritten is None and not _expect_the_same(guessed, call)
        return differs and self._screen.fails_at_the_start(guessed, tensor)

    def spoils_the_output(self, guess: Guess) -> bool:
        """For a weight gradient that is wrong after right steps, forward and back. The output's
        window starts from a known state, so it shows slighter changes than a gradient's does."""
        if self.kind.role is not Role.PARAMETER or not self._witnesses:
            return False
        call = self._witnesses[0][0]
        return any(self._spoils(guess, call, each) for each in _first_shown(call, Role.OUTPUT))

    def allows(self, guess: Guess) -> bool:
        """Whether no call fails under the guess. That confirms a guess, but cannot pick one."""
        with suppress(Misfit):
            return all(self.compared(guess.apply(call)).share.max() <= 1 for call in self.calls)
        return False

    def holds(self, guess: Guess) -> bool:
        """Whether, under the guess, the wrong tensor fails in no call and passes in one."""
        passes = False
        pairs = ((guess.apply(call), call) for call in self.calls)
        # A call whose expectations the guess leaves alone needs no new budget, so it comes first.
        for guessed, call in sorted(pairs, key=lambda pair: not _expect_the_same(*pair)):
            comparison = self.compared(self._part_to_judge(guessed))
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
        first: list[Guess] = []  # of each mistake, the first form that fits
        others, guesses, call = [], list(guesses), self.symptom.call
        if self.kind.role is Role.PARAMETER:
            guessed = (guess.apply(call) for guess in guesses)
            self._screen.share_a_pass(h.overrides for h in guessed if h.overrides_only(call))
        for guess in guesses:
            if any(guess.mistake == each.mistake for each in first):
                others.append(guess)
            elif self.fits(guess):
                first.append(guess)
        if len(first) < 2:
            return first
        guesses = [*first, *filter(self.fits, others)]
        left = [len(self.others_wrong(guess.apply(call))) for guess in guesses]
        return [guess for guess, count in zip(guesses, left, strict=True) if count == min(left)]

    def others_wrong(self, hypothesis: Hypothesis) -> list[str]:
        expected, outputs = self.expectations(hypothesis), _judged_outputs(hypothesis)
        names = outputs.keys() & expected.keys() & outputs_of(hypothesis.layer).keys()
        return [
            name
            for name in sorted(names - {self.tensor})
            if compare_output(hypothesis.layer, name, expected[name], outputs[name]).share.max() > 1
        ]

    @cached_property
    def objections(self) -> Objections:
        calls = [self.failing, *(self._all_calls[self._earlier + at] for at in self._partly_judged)]
        others = {call.call: call for call in calls if call is not self.symptom.call}
        runs = [
            Objection(partial(each._fails_a_run, at))
            for each in filter(None, (self, self.smaller))
            for at in sorted(range(len(each.runs)), key=lambda at: not each._failed(at))
            if at not in each._partly_judged
        ]
        return Objections(
            screen=Objection(self._screened_out),
            symptom=Objection(partial(self._stays_wrong, self.symptom.call)),
            calls=[Objection(partial(self._stays_wrong, call)) for call in others.values()],
            runs=runs,
        )

    def verdict_with(self, **declarations: Any) -> str:
        """Returns the user's run's verdict under these declarations; "fail" if any call fails."""
        own, tests = self.smaller or self, self.objections
        calls = (tests.symptom, *tests.calls) if self._partly_judged else ()
        if any(objects(declarations) for objects in (tests.screen, *calls, *tests.runs)):
            return "fail"
        if None in own._users_runs:  # a call broke off, which no declaration mends
            return "fail"
        judged = (own._judge(at, declarations) for at in own._users_runs if at is not None)
        return overall(replace(own.case.layer, **declarations), list(chain(*judged)))[0]

    @cached_property
    def _users_runs(self) -> list[int | None]:
        """The places of the runs that the verdict rests on."""
        first = {run.data: at for at, run in reversed(list(enumerate(self.runs)))}
        return [first.get(data) for data in ([LOADED] if LOADED in first else self.case.data_sets)]

    @cached_property
    def _partly_judged(self) -> list[int]:
        """A large case's further runs. They only guard against chance, for which a part will do:
        the wrong tensor, and of a gradient only some rows."""
        large = output_elements(self.case.layer) >= _LARGE
        return [at for at in range(len(self.runs)) if large and at not in self._users_runs]

    def _part_to_judge(self, hypothesis: Hypothesis) -> Hypothesis:
        """A forward pass stays whole. It is cheap, and its worst element sets a near miss."""
        has_rows = self.kind.role is not Role.PARAMETER and hypothesis.unwritten is None
        further = hypothesis.call - self._earlier in self._partly_judged
        telling = hypothesis.call in (self.symptom.call.call, self.failing.call)
        if telling or not (further and has_rows and self.kind.backward):
            return hypothesis
        share = _PART / output_elements(self.case.layer)
        return hypothesis.some_rows(share, self.symptom.worst_row)

    def _failed(self, at: int) -> bool:
        return self.runs[at].data == self.failing.data

    def _screened_out(self, declarations: Declarations) -> bool:
        return self.ruled_out(self.symptom.call.with_layer(**declarations))

    def _stays_wrong(self, call: Hypothesis, declarations: Declarations) -> bool:
        """The row that failed last is likely to fail again, so it is tried first."""
        hypothesis = self._part_to_judge(call.with_layer(**declarations))
        row = self._suspects.get(call.call)
        if row is not None and self._screen.fails_in_a_row(hypothesis, row):
            return True
        share = self.compared(hypothesis).share
        if share.max() > 1 and self.rows_can_be_screened:
            self._suspects[call.call] = worst_row(share, self.kind)
        return bool(share.max() > 1)

    def _fails_a_run(self, at: int, declarations: Declarations) -> bool:
        return any(tensor.verdict == "fail" for tensor in self._judge(at, declarations))

    def _judge(self, at: int, declarations: Declarations) -> list[Judged]:
        layer = replace(self.case.layer, **declarations)
        if (at, layer) not in self._tensors:
            self._tensors[at, layer] = judge(replace(self.case, layer=layer), self.runs[at]).tensors
        return self._tensors[at, layer]


def output_elements(layer: Layer) -> int:
    width = math.prod(slot_shape(layer, cell_of(layer).output))
    return layer.sequence_size * layer.batch_size * width


def _first_shown(call: Hypothesis, role: Role, backward: bool = False) -> list[Tensor]:
    return [t for name, t in having(call.layer, role, backward).items() if name in call.outputs][:1]


def _judged_outputs(hypothesis: Hypothesis) -> Arrays:
    return without_trace_padding(hypothesis.layer, hypothesis.inputs, hypothesis.outputs)


def _expect_the_same(ours: Hypothesis, declared: Hypothesis) -> bool:
    """Whether the two differ only in outputs that the reference does not restart from."""
    kinds = tensors_of(declared.layer)
    restarts = {n for n, kind in kinds.items() if kind.per_step and kind.role is not Role.SEQUENCE}
    return (
        (ours.layer, ours.overrides) == (declared.layer, declared.overrides)
        and not (ours.edges or ours.chunks or ours.in_place or ours.quantiser)
        and ours.inputs.keys() == declared.inputs.keys()
        and same_arrays(ours.inputs, declared.inputs, ours.inputs)
        and same_arrays(ours.outputs, declared.outputs, restarts & ours.outputs.keys())
    )
