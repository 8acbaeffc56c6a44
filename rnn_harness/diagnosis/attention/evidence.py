"""Whether a guess fits. A budget is dear here, so every guess borrows the declared layer's."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...data.packing import Run
from ...reference.budget.number import Number, Numbers
from ...spec.case import Case
from ...spec.findings import Failure
from ...spec.tensors import Array, Arrays, outputs_of
from ..evidence import Calls, Evidence
from ..hypothesis import Guess, Hypothesis
from ..screening import cropped
from .sweeps import results_of

_GLANCES = (2, 20, 72, 288, 1100)  # first steps of one row; most end just past a chunk's edge
# A failure may be so slight that any small change removes it. The right one accounts for it.
_MOST_LEFT = 0.5  # of the wrong elements' RMS error
_MOST_MISJUDGED = 0.1  # of the guess's effect, when that is fitted to the error
_TIE = 1.2  # times the best guess's RMS error


class _Fit(NamedTuple):
    wrong_tensors: int
    left: float  # the first wrong tensor's RMS error


class BorrowedEvidence(Evidence):
    def __init__(self, case: Case, earlier: Calls, runs: Sequence[Run], failure: Failure) -> None:
        self._numbers: dict[int, Numbers] = {}
        self._roundoffs: dict[tuple[int, str], float] = {}
        super().__init__(case, earlier, runs, failure)

    def declared(self, hypothesis: Hypothesis) -> Numbers:
        """For one of the kernel's own calls."""
        if hypothesis.call not in self._numbers:
            self._numbers[hypothesis.call] = self._all_expected(hypothesis)[0]
        return self._numbers[hypothesis.call]

    def expected(self, hypothesis: Hypothesis) -> tuple[Number, Array]:
        own = any(hypothesis is each for each in self.hypotheses)
        numbers = self.declared(hypothesis) if own else self._all_expected(hypothesis)[0]
        return numbers[self.tensor], hypothesis.outputs[self.tensor]

    def fits(self, guess: Guess) -> bool:
        return self._fit(guess) is not None

    def best(self, guesses: Iterable[Guess]) -> list[Guess]:
        """Of those that fit, the ones that explain the most tensors, and most closely."""
        fits = [(guess, fit) for guess in guesses if (fit := self._fit(guess))]
        fewest, least = min((fit for _, fit in fits), default=(0, 0))
        return [g for g, fit in fits if fit.wrong_tensors == fewest and fit.left <= _TIE * least]

    def _fit(self, guess: Guess) -> _Fit | None:
        """Up to the first wrong tensor, none may fail on any data set."""
        kinds, found = outputs_of(self.failing.layer), None
        for hypothesis in self.hypotheses:
            retold = guess.apply(hypothesis)
            if not self.kind.backward and self._fails_early(hypothesis, retold):
                return None
            values = self._values(hypothesis, retold)
            wrong = [
                name
                for name, value in values.items()
                if kinds[name].backward == self.kind.backward
                and not self._agree(hypothesis, name, value, retold.outputs[name])
            ]
            if self.tensor not in values or any(kinds[n].stage <= self.kind.stage for n in wrong):
                return None
            if not found:  # the clue's hypothesis comes first
                left = retold.outputs[self.tensor] - values[self.tensor]
                if not self._accounts_for_the_error(left):
                    return None
                found = _Fit(len(wrong), rms(left))
        return found

    def _values(self, hypothesis: Hypothesis, retold: Hypothesis) -> Arrays:
        if _same_problem(hypothesis, retold):
            values = {name: number.value for name, number in self.declared(hypothesis).items()}
        else:
            values = results_of(retold)
        returned = {name: array.shape for name, array in retold.outputs.items()}
        return {name: value for name, value in values.items() if returned.get(name) == value.shape}

    def _fails_early(self, hypothesis: Hypothesis, retold: Hypothesis) -> bool:
        """The output of a row's first steps depends on no other."""
        by_row = np.moveaxis(self.clue.share, int(self.kind.per_step), 0)
        row = int(by_row.reshape(len(by_row), -1).max(axis=1).argmax())
        for steps in () if _same_problem(hypothesis, retold) else _GLANCES:
            if 2 * steps > hypothesis.layer.sequence_size:
                break
            part, place = cropped(retold, [row], slice(0, steps)), np.s_[:steps, row : row + 1]
            y = results_of(part).get("y")
            if y is not None and not self._agree(hypothesis, "y", y, part.outputs["y"], place):
                return True
        return False

    def _agree(
        self,
        hypothesis: Hypothesis,
        name: str,
        value: Array,
        actual: Array,
        place: tuple[slice, ...] = (),
    ) -> bool:
        """Whatever a guess adds to the values is rounded too, so it adds to the budget."""
        declared = self.declared(hypothesis)[name]
        if (hypothesis.call, name) not in self._roundoffs:
            shares = declared.threshold / _sizes(declared.value)
            shares = shares[np.isfinite(shares)]
            self._roundoffs[hypothesis.call, name] = float(np.median(shares)) if shares.size else 0
        declared = declared[place] if place else declared
        effect = _sizes(value - declared.value)
        if outputs_of(hypothesis.layer)[
            name
        ].per_step:  # a step's values may be small by cancellation
            effect = np.maximum(effect, effect.mean(axis=0))
        budget = declared.threshold + self._roundoffs[hypothesis.call, name] * effect
        unjudged = ~np.isfinite(declared.threshold)
        return bool((unjudged | (np.abs(actual - value) <= budget) & np.isfinite(value)).all())

    def _accounts_for_the_error(self, left: Array) -> bool:
        expected, actual = self.expected(self.clue.hypothesis)
        error, wrong = actual - expected.value, self.clue.wrong
        effect = error - left
        misjudged = abs(np.nansum(left * effect) / np.nansum(effect * effect))
        return misjudged <= _MOST_MISJUDGED and rms(left[wrong]) <= _MOST_LEFT * rms(error[wrong])


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))


def _sizes(array: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(np.square(array), axis=-1, keepdims=True)))


def _same_problem(hypothesis: Hypothesis, retold: Hypothesis) -> bool:
    ours, theirs = hypothesis.inputs, retold.inputs
    return (
        (hypothesis.layer, hypothesis.sweep) == (retold.layer, retold.sweep)
        and ours.keys() == theirs.keys()
        and all(ours[n] is theirs[n] or np.array_equal(ours[n], theirs[n]) for n in ours)
    )
