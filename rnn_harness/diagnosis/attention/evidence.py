"""Decides whether a guess fits a linear-attention kernel.

A budget is dear here, so a guess gets only values, and borrows the declared layer's budget.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...reference.budget.number import Numbers
from ...spec.tensors import Array, Arrays, outputs_of
from ...verdict.expected import expected_results
from ..evidence import Evidence
from ..hypothesis import Guess, Hypothesis, rms, same_arrays
from .wrong_recurrences import results_of

# How many of a row's first steps are screened. Most counts end just past a chunk's edge.
_STEPS_FOR_GUESSES, _STEPS_FOR_DECLARATIONS = (2, 20, 72, 288, 1100), 256
# A failure may be so slight that any small change removes it. The right guess accounts for it.
_MOST_LEFT = 0.5  # of the wrong elements' RMS error
_MOST_MISJUDGED = 0.1  # of the guess's effect, when that is fitted to the error
_TIE = 1.2  # times the best guess's RMS error


class _Fit(NamedTuple):
    wrong_tensors: int
    left: float  # the first wrong tensor's RMS error


class AttentionEvidence(Evidence):
    rows_can_be_screened = False  # a row alone draws other samples for its budget

    @cached_property
    def _roundoffs(self) -> dict[tuple[int, str], float]:
        return {}

    def expectations(self, hypothesis: Hypothesis) -> Numbers:
        case = self.case_under(hypothesis)
        return expected_results(case, hypothesis.inputs, hypothesis.outputs, lambda steps: None)

    def ruled_out(self, hypothesis: Hypothesis, by_values: bool = False) -> bool:
        """A looser declaration needs a budget of its own, which is cheap for a few first steps."""
        steps = _STEPS_FOR_DECLARATIONS
        if self._screen.widens_too_little(hypothesis):
            return True
        if self.tensor != "y" or hypothesis.layer.sequence_size <= 2 * steps:
            return False
        return self.fails(hypothesis.cropped([self.symptom.worst_row], slice(0, steps)))

    def fits(self, guess: Guess) -> bool:
        return self._fit(guess) is not None

    def best(self, guesses: Iterable[Guess]) -> list[Guess]:
        """Of the guesses that fit, returns those that explain the most tensors, most closely."""
        fits = [(guess, fit) for guess in guesses if (fit := self._fit(guess))]
        fewest, least = min((fit for _, fit in fits), default=(0, 0))
        return [g for g, fit in fits if fit.wrong_tensors == fewest and fit.left <= _TIE * least]

    def _fit(self, guess: Guess) -> _Fit | None:
        """Returns None if any call fails in the first wrong tensor, or in one before it."""
        kinds, found = outputs_of(self.failing.layer), None
        for call in self.calls:
            guessed = guess.apply(call)
            if not self.kind.backward and self._fails_early(call, guessed):
                return None
            values = self._values(call, guessed)
            wrong = [
                name
                for name, value in values.items()
                if kinds[name].backward == self.kind.backward
                and not self._agree(call, name, value, guessed.outputs[name])
            ]
            if self.tensor not in values or any(kinds[n].stage <= self.kind.stage for n in wrong):
                return None
            if not found:  # the symptom's call comes first
                left = guessed.outputs[self.tensor] - values[self.tensor]
                if not self._accounts_for_the_error(left):
                    return None
                found = _Fit(len(wrong), rms(left))
        return found

    def _values(self, call: Hypothesis, guessed: Hypothesis) -> Arrays:
        if _same_problem(call, guessed):
            values = {name: number.value for name, number in self.declared(call).items()}
        else:
            values = results_of(guessed)
        returned = {name: array.shape for name, array in guessed.outputs.items()}
        return {name: value for name, value in values.items() if returned.get(name) == value.shape}

    def _fails_early(self, call: Hypothesis, guessed: Hypothesis) -> bool:
        """Screens a guess on one row's first steps, whose output depends on no later step."""
        row = self.symptom.worst_row
        for steps in () if _same_problem(call, guessed) else _STEPS_FOR_GUESSES:
            if 2 * steps > call.layer.sequence_size:
                break
            part, place = guessed.cropped([row], slice(0, steps)), np.s_[:steps, row : row + 1]
            y = results_of(part).get("y")
            if y is not None and not self._agree(call, "y", y, part.outputs["y"], place):
                return True
        return False

    def _agree(
        self, call: Hypothesis, name: str, value: Array, actual: Array, at: tuple[slice, ...] = ()
    ) -> bool:
        """Whatever a guess adds to the values is rounded too, so it adds to the budget."""
        declared, key = self.declared(call)[name], (call.call, name)
        if key not in self._roundoffs:
            shares = declared.threshold / _sizes(declared.value)
            shares = shares[np.isfinite(shares)]
            self._roundoffs[key] = float(np.median(shares)) if shares.size else 0
        declared = declared[at] if at else declared
        effect = _sizes(value - declared.value)
        if outputs_of(call.layer)[name].per_step:  # a step's values may be small by cancellation
            effect = np.maximum(effect, effect.mean(axis=0))
        budget = declared.threshold + self._roundoffs[key] * effect
        unjudged = ~np.isfinite(declared.threshold)
        return bool((unjudged | (np.abs(actual - value) <= budget) & np.isfinite(value)).all())

    def _accounts_for_the_error(self, left: Array) -> bool:
        error, wrong = self.symptom.actual - self.symptom.expected, self.symptom.wrong
        effect = error - left
        misjudged = abs(np.nansum(left * effect) / np.nansum(effect * effect))
        return misjudged <= _MOST_MISJUDGED and rms(left[wrong]) <= _MOST_LEFT * rms(error[wrong])


def _sizes(array: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(np.square(array), axis=-1, keepdims=True)))


def _same_problem(call: Hypothesis, guessed: Hypothesis) -> bool:
    return (
        (call.layer, call.sweep) == (guessed.layer, guessed.sweep)
        and call.inputs.keys() == guessed.inputs.keys()
        and same_arrays(call.inputs, guessed.inputs, call.inputs)
    )
