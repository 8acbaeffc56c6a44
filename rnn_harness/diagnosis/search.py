"""The search for what explains a failure: a mistake, or else a near miss or a pattern.

The kernel's outputs are judged again under each guess. A stream's mistakes are tried first, then
the family's listed guesses, round by round, and then those that are derived from the errors. A
guess is named only if the failure goes away under it.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..data.packing import Run
from ..reference.budget.number import Numbers
from ..spec.case import Case
from ..spec.findings import Failure, Finding
from .evidence import Calls, Evidence
from .families import Toolkit, toolkit_of
from .hypothesis import Guess
from .pattern import ask_for_traces, traits_of
from .streams import stream_mistakes


class Diagnosis(NamedTuple):
    mistakes: list[Finding]  # that fit all of the kernel's calls
    near_miss: Finding | None = None  # the declarations under which the run passes
    pattern: Finding | None = None  # in the wrong elements, if no mistake fits


@np.errstate(all="ignore")
def evidence_of(
    case: Case,
    earlier: Calls,
    runs: Sequence[Run],
    failure: Failure,
    expected: Sequence[Numbers] = (),
) -> Evidence:
    """`earlier` holds calls that were made first, and not judged."""
    return toolkit_of(case.layer).evidence(case, earlier, runs, failure, expected)


@np.errstate(all="ignore")
def explain(own: Evidence, larger: Evidence | None = None) -> Diagnosis:
    """Searches the `larger` case of the same kernel, if any. What it finds has to fit `own` too."""
    toolkit, evidence, near_miss = toolkit_of(own.case.layer), larger or own, None
    if larger:
        larger.smaller = own
    if evidence.sufficient:
        if early := toolkit.early_near_miss(evidence):
            return Diagnosis([], early)
        if mistakes := stream_mistakes(evidence, own):
            return Diagnosis(_merged(mistakes))
        if guesses := next(filter(None, map(evidence.best, toolkit.rounds(evidence))), []):
            guesses = [guess for guess in guesses if not guess.fallback] or guesses
            confirmed = _counterparts(toolkit, guesses, own) if larger else guesses
        else:
            guesses = toolkit.derived(evidence)  # which apply at any size
            confirmed = [guess for guess in guesses if not larger or own.allows(guess)]
        if confirmed:
            return Diagnosis(_merged([guess.mistake for guess in confirmed]))
        near_miss = None if guesses else toolkit.near_miss(evidence)
    symptom = own.symptom_in(own.failing)
    axes = toolkit.axes(symptom.layer, symptom.tensor)
    if traits := traits_of(symptom, axes) + toolkit.traits(symptom):
        return Diagnosis([], near_miss, Finding("pattern", own.tensor, traits=traits))
    return Diagnosis([], near_miss, None if near_miss else ask_for_traces(symptom))


def _counterparts(toolkit: Toolkit, guesses: list[Guess], evidence: Evidence) -> list[Guess]:
    """A listed guess is made for one size. Returns the same mistakes at this one, if they fit."""

    def gist(guess: Guess) -> object:
        return _ignoring(guess.mistake, "kept", "rows")

    wanted = [gist(guess) for guess in guesses]
    listed = chain.from_iterable(toolkit.rounds(evidence))
    return [guess for guess in listed if gist(guess) in wanted and evidence.fits(guess)]


def _merged(mistakes: list[Finding]) -> list[Finding]:
    """Returns each mistake once. Where several sizes fit, one finding lists them all."""
    merged: list[Finding] = []
    for mistake in mistakes:
        alike = (m for m in merged if _ignoring(m, "sizes") == _ignoring(mistake, "sizes"))
        if (known := next(alike, None)) is None:
            merged.append(Finding(mistake.kind, mistake.subject, **mistake.details))
        elif "sizes" in known.details:
            known.details["sizes"] = sorted({*known.details["sizes"], *mistake.details["sizes"]})
    return merged


def _ignoring(mistake: Finding, *details: str) -> object:
    """Returns a value that is equal for mistakes which differ only in these details."""
    return mistake.key, mistake.details | dict.fromkeys(details)
