"""Tries each mistake on the evidence, and names only those under which the failure goes away."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...data.datasets import to_data_type
from ...data.packing import Run, padded_run
from ...reference.budget.precision import LIMITS
from ...reference.cells.cell import Numbers
from ...reference.network import expectations
from ...spec.case import Case
from ...spec.findings import Failure, Finding
from ...spec.layer import cell_of
from ...spec.tensors import Array, Arrays, Role, outputs_of, tensors_of
from ..compare import CHECKED_SHARE, Comparison
from ..expected import equations_of, precision_of
from ..judge import LOADED, compare_output, without_trace_padding
from .backward import backward_guesses
from .forward import forward_guesses
from .pattern import find_pattern
from .story import Guess, Story, of_output, of_settings

# A wider budget excuses any small error. It explains one only if the worst error takes the
# share of it that a correct kernel's would.
_TYPICAL_SHARE = (0.03, 0.7)
_LEAST_FACTOR_ROUNDINGS = 8  # a factor any closer to 1 only shuffles the last digits


def explain(
    case: Case, runs: Sequence[Run], failure: Failure
) -> tuple[list[Finding], Finding | None]:
    """The mistakes that fit all of the kernel's calls, or else a pattern in the wrong elements."""
    evidence = _Evidence(case, runs, failure)
    for guesses in (evidence.structural, evidence.constant_factor):
        if fitting := [guess for guess in guesses() if evidence.fits(guess)]:
            found = [guess.mistake for guess in evidence.explaining_most(fitting)]
            return [each for at, each in enumerate(found) if each not in found[:at]], None
    for guess in filter(evidence.fits, evidence.narrower()):
        return [guess.mistake], None
    expected, comparison = evidence.judged(evidence.failing)
    return [], find_pattern(evidence.failing, evidence.kind, expected, comparison.share > 1)


class _Evidence:
    def __init__(self, case: Case, runs: Sequence[Run], failure: Failure) -> None:
        self.case, self.tensor = case, failure.tensor
        self.kind = outputs_of(case.layer)[failure.tensor]
        layer = replace(
            case.layer, packed=False, phase=case.layer.phase if self.kind.backward else "fwd"
        )
        self.stories: list[Story] = []
        for run in runs:
            _, inputs, outputs = padded_run(case.layer, run)
            self.stories.append(
                Story(layer, run.data, inputs, outputs, self.stories[-1] if self.stories else None)
            )
        self.failing = self.stories[[run.data for run in runs].index(failure.data)]
        self.stories.sort(key=lambda story: story is not self.failing)
        wrong = self.judged(self.failing)[1].share > 1
        self.first_wrong = np.argwhere(wrong)[0].tolist() if self.kind.per_step else None

    def _expected(self, story: Story) -> tuple[Numbers, Arrays]:
        """What the story expects of every tensor, and the outputs to hold against that."""
        precision = precision_of(replace(self.case, layer=story.layer, data_set=()))
        outputs = without_trace_padding(story.layer, story.inputs, story.outputs)
        equations = equations_of(story.layer)
        expected = expectations(equations, story.inputs, outputs, precision, sweep_type=story.sweep)
        return expected, outputs

    def judged(self, story: Story) -> tuple[Array, Comparison]:
        numbers, outputs = self._expected(story)
        expected, actual = numbers[self.tensor], outputs[self.tensor]
        return expected.value, compare_output(story.layer, self.tensor, expected, actual)

    def explaining_most(self, guesses: list[Guess]) -> list[Guess]:
        """Where several fit the first wrong tensor, the other tensors may tell them apart."""
        if len(guesses) == 1:
            return guesses
        left = [self._tensors_wrong(guess.retell(self.failing)) for guess in guesses]
        return [m for m, count in zip(guesses, left, strict=True) if count == min(left)]

    def _tensors_wrong(self, story: Story) -> int:
        expected, outputs = self._expected(story)
        return sum(
            bool(compare_output(story.layer, name, expected[name], outputs[name]).share.max() > 1)
            for name in outputs.keys() & expected.keys() & outputs_of(story.layer).keys()
        )

    def fits(self, guess: Guess) -> bool:
        """Whether the tensor then fails on no data set, and passes on one."""
        if self.first_wrong and self._fails_at_a_glance(
            guess.retell(self.failing), *self.first_wrong[:2]
        ):
            return False
        passes = False
        for story in self.stories:
            comparison = self.judged(guess.retell(story))[1]
            least, most = _TYPICAL_SHARE if story.data in guess.typical_on else (0, 1)
            if not least <= comparison.share.max() <= most:
                return False
            passes |= (comparison.checked or 0) >= CHECKED_SHARE
        return passes

    def _fails_at_a_glance(self, story: Story, step: int, row: int) -> bool:
        """Most guesses are ruled out by the first wrong row alone, at little cost."""
        layer, kinds = story.layer, tensors_of(self.case.layer)
        causal = not (self.kind.backward or layer.reverse or layer.bidirectional)
        steps = min(layer.sequence_size, step + 2) if causal else layer.sequence_size

        def cropped(tensors: Arrays) -> Arrays:
            result = dict(tensors)
            for name, array in tensors.items():
                if name in kinds and kinds[name].per_step:
                    result[name] = array[:steps, row : row + 1]
                elif name in kinds and kinds[name].role in (Role.INITIAL, Role.FINAL):
                    result[name] = array.take([row], -1 - len(kinds[name].slot.axes))
                elif name == "lengths":
                    result[name] = np.minimum(array[row : row + 1], steps)
            return result

        glance = story._replace(inputs=cropped(story.inputs), outputs=cropped(story.outputs))
        return bool(self.judged(glance)[1].share.max() > 1)

    def structural(self) -> Iterator[Guess]:
        names = {name for story in self.stories for name in story.inputs}
        if self.kind.backward:
            return backward_guesses(self.failing.layer, names, self.kind)
        return forward_guesses(self.failing.layer, names)

    def constant_factor(self) -> Iterator[Guess]:
        tensor, story = self.tensor, self.failing
        # Only the first step, for a state: later ones restart from the scaled values.
        expected, actual = self.judged(story)[0], story.outputs[tensor].astype(np.float64)
        cell = cell_of(story.layer)
        if self.kind.per_step and self.kind.slot not in (*cell.sequences, *cell.traces_ahead):
            first = -1 if story.layer.reverse != self.kind.backward else 0
            expected, actual = (
                a[first, :, : a.shape[-1] // story.layer.directions] for a in (expected, actual)
            )
        with np.errstate(all="ignore"):
            factor = float(np.nansum(actual * expected) / np.nansum(expected * expected))
        least_change = _LEAST_FACTOR_ROUNDINGS * LIMITS[story.layer.data_type].roundoff
        if least_change < abs(factor - 1) < np.inf and factor and expected.size > 1:
            for digits in (1, 2, 3, 8):  # the round number, if that is close enough
                rounded = float(f"{factor:.{digits}g}")
                guess = of_output(
                    Finding("factor", tensor, factor=rounded), tensor, partial(_divided, rounded)
                )
                if self.fits(guess):
                    yield guess
                    return

    def narrower(self) -> Iterator[Guess]:
        """Declarations that the kernel may have left out, the smallest first."""
        layer = self.failing.layer

        def declared(mistake: Finding, on: str = "scaled", **changes: object) -> Guess:
            return of_settings(mistake, **changes)._replace(typical_on=(on, LOADED))

        # bfloat16 first, since half can hold most of its values too.
        narrower = {"float": ("bfloat16", "half"), "half": ("bfloat16",)}.get(layer.data_type, ())
        if narrow := next(filter(self._holds_only, narrower), None):
            if self.kind.role is Role.PARAMETER:  # everything before it passed
                yield declared(Finding("narrow-sums", narrow), accumulators_type=narrow)
            else:
                mistake = Finding("narrow-storage", narrow, tensor=self.tensor)
                yield declared(mistake, data_type=narrow, accumulators_type=narrow)
        elif layer.data_type == "half" and layer.partials_type == "float":
            yield declared(Finding("half-partials"), "cancelling", partials_type="half")
        elif layer.data_type == "float" and not layer.operand_type:
            yield declared(Finding("narrow-operands"), operand_type="tf32")

    def _holds_only(self, data_type: str) -> bool:
        tensors = (story.outputs[self.tensor] for story in self.stories)
        return all(np.array_equal(a, to_data_type(a, data_type), equal_nan=True) for a in tensors)


def _divided(factor: float, actual: Array) -> Array:
    return actual.astype(np.float64) / factor
