"""Tries each mistake on the evidence, and names only those under which the failure goes away."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..data.packing import Run
from ..spec.case import Case
from ..spec.cells.declaration import Nature
from ..spec.findings import Failure, Finding
from ..spec.layer import cell_of
from .attention import precision as attention_precision
from .attention.edges import chunk_traits
from .attention.evidence import BorrowedEvidence
from .attention.guesses import attention_guesses
from .evidence import Calls, Evidence
from .guesses.backward import backward_guesses
from .guesses.blocks import block_guesses
from .guesses.chunk_edges import seam_guesses, steps_before_failure
from .guesses.forward import forward_guesses
from .guesses.int8 import int8_rounds
from .guesses.layout import layout_guesses
from .guesses.precision import constant_factor, narrower
from .guesses.states import state_guesses
from .guesses.timing import chunk_guesses
from .hypothesis import Guess
from .near_miss import find_near_miss, only_subnormals
from .pattern import find_pattern, look_inside
from .slips.proposals import proposed_mistakes


class Diagnosis(NamedTuple):
    mistakes: list[Finding]  # that fit all of the kernel's calls
    near_miss: Finding | None = None  # the declarations under which the run passes
    pattern: Finding | None = None  # in the wrong elements, if no mistake fits


def evidence_of(case: Case, earlier: Calls, runs: Sequence[Run], failure: Failure) -> Evidence:
    """`earlier` holds calls that were made first, and not judged."""
    attends = cell_of(case.layer).has(Nature.KEY, case.layer)
    with np.errstate(all="ignore"):
        return (BorrowedEvidence if attends else Evidence)(case, earlier, runs, failure)


@np.errstate(all="ignore")
def explain(own: Evidence, larger: Evidence | None = None) -> Diagnosis:
    """Searches the `larger` case of the same kernel, if any. What it finds has to fit `own` too."""
    evidence, near_miss = larger or own, None
    if larger:
        larger.smaller = own
    if evidence.ample:
        # First, since values that are flushed to zero also look like a lost state or gradient.
        if not isinstance(evidence, BorrowedEvidence) and (flushed := only_subnormals(evidence)):
            return Diagnosis([], flushed)
        if guesses := _listed_mistakes(evidence):
            confirmed = _counterparts(guesses, own) if larger else guesses
        else:
            guesses = _derived_mistakes(evidence)
            confirmed = [guess for guess in guesses if not larger or own.allows(guess)]
        if confirmed:
            return Diagnosis(_merged([guess.mistake for guess in confirmed]))
        near_miss = None if guesses else _near_miss(evidence)
    return Diagnosis([], near_miss, _pattern(own, unexplained=not near_miss))


def _listed_mistakes(evidence: Evidence) -> list[Guess]:
    """The best guesses of the first round in which any fits."""
    best = next(filter(None, map(evidence.best, _rounds(evidence))), [])
    return [guess for guess in best if not guess.intricate] or best


def _rounds(evidence: Evidence) -> Iterator[Iterable[Guess]]:
    """What the failure's place points to, then the usual, then a search in the dark."""
    clue, layer = evidence.clue, evidence.failing.layer
    names = {name for hypothesis in evidence.hypotheses for name in hypothesis.inputs}
    if isinstance(evidence, BorrowedEvidence):
        yield attention_guesses(clue)
        return
    if layer.int8:
        yield from int8_rounds(layer, names, clue.tensor)
        return
    seams, right_steps = seam_guesses(clue), steps_before_failure(clue)
    # From the second step on, a failure may just as well be a mistake with the recurrent weights.
    yield chain(block_guesses(clue), seams if (right_steps or 0) > 1 else ())
    backward = clue.tensor.backward
    yield chain(
        (backward_guesses if backward else forward_guesses)(layer, names, clue.tensor),
        state_guesses(clue, evidence.hypotheses),
        layout_guesses(clue),
        seams if right_steps == 1 or not clue.tensor.per_step else (),
    )
    yield seams  # unless an earlier round has used them up
    yield () if backward else chunk_guesses(layer)


def _counterparts(guesses: list[Guess], evidence: Evidence) -> list[Guess]:
    """A listed guess is made for one size. Returns the same mistakes at this one, if they fit."""

    def gist(guess: Guess) -> object:
        return _but_for(guess.mistake, "kept", "rows")

    wanted = [gist(guess) for guess in guesses]
    listed = chain.from_iterable(_rounds(evidence))
    return [guess for guess in listed if gist(guess) in wanted and evidence.fits(guess)]


def _derived_mistakes(evidence: Evidence) -> list[Guess]:
    """Those that are worked out from the errors. Each applies at any size."""
    if evidence.case.layer.int8:
        return []
    if isinstance(evidence, BorrowedEvidence):
        return constant_factor(evidence) or attention_precision.narrow_state(evidence)
    return constant_factor(evidence) or narrower(evidence) or proposed_mistakes(evidence)


def _near_miss(evidence: Evidence) -> Finding | None:
    if isinstance(evidence, BorrowedEvidence):
        return attention_precision.find_near_miss(evidence)
    return find_near_miss(evidence)


def _pattern(evidence: Evidence, unexplained: bool) -> Finding | None:
    hypothesis, tensor = evidence.failing, evidence.kind
    expected, comparison = evidence.judged(hypothesis)
    pattern = find_pattern(hypothesis, tensor, expected, comparison.share > 1)
    if isinstance(evidence, BorrowedEvidence):
        traits = pattern.details["traits"] if pattern else []
        traits += chunk_traits(hypothesis, tensor, comparison.share)
        return Finding("pattern", tensor.name, traits=traits) if traits else None
    return pattern or (look_inside(hypothesis, tensor) if unexplained else None)


def _merged(mistakes: list[Finding]) -> list[Finding]:
    """Each once. Where the evidence leaves a size open, one finding lists all that fit."""
    merged: list[Finding] = []
    for mistake in mistakes:
        alike = (m for m in merged if _but_for(m, "sizes") == _but_for(mistake, "sizes"))
        if (known := next(alike, None)) is None:
            merged.append(Finding(mistake.kind, mistake.subject, **mistake.details))
        elif "sizes" in known.details:
            known.details["sizes"] = sorted({*known.details["sizes"], *mistake.details["sizes"]})
    return merged


def _but_for(mistake: Finding, *details: str) -> object:
    return mistake.key, mistake.details | dict.fromkeys(details)
