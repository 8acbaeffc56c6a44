"""Tries each mistake on the evidence, and names only those under which the failure goes away."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...data.packing import Run
from ...spec.case import Case
from ...spec.cells.declaration import Nature
from ...spec.findings import Failure, Finding
from ...spec.layer import cell_of
from .attention import precision as attention_precision
from .attention.edges import chunk_traits
from .attention.evidence import BorrowedEvidence
from .attention.guesses import attention_guesses
from .backward import backward_guesses
from .blocks import block_guesses
from .evidence import Calls, Evidence
from .forward import forward_guesses
from .int8 import int8_rounds
from .layout import layout_guesses
from .near_miss import find_near_miss, only_subnormals
from .pattern import find_pattern, look_inside
from .precision import constant_factor, narrower
from .proposed import proposed_mistakes
from .seams import seam_guesses, steps_before_failure
from .states import state_guesses
from .story import Guess
from .timing import chunk_guesses


class Diagnosis(NamedTuple):
    mistakes: list[Finding]  # that fit all of the kernel's calls
    near_miss: Finding | None = None  # the declarations under which the run passes
    pattern: Finding | None = None  # in the wrong elements, if no mistake fits


def explain(case: Case, earlier: Calls, runs: Sequence[Run], failure: Failure) -> Diagnosis:
    """`earlier` holds calls that were made first, and not judged."""
    if cell_of(case.layer).has(Nature.KEY, case.layer):
        with np.errstate(all="ignore"):
            return _explain_attention(BorrowedEvidence(case, earlier, runs, failure))
    evidence = Evidence(case, earlier, runs, failure)
    if case.layer.int8:
        return _explain_int8(evidence)
    # First, since values that are flushed to zero also look like a lost state or a cut gradient.
    if near_miss := only_subnormals(evidence):
        return Diagnosis([], near_miss)
    for guesses in _structural(evidence):
        if fitting := [guess for guess in guesses if evidence.fits(guess)]:
            return _plainest(evidence.explaining_most(fitting))
    if mistake := constant_factor(evidence) or narrower(evidence):
        unsettled = mistake.kind in ("factor", "narrow-weights") or mistake.details.get("caveat")
        return Diagnosis([mistake], find_near_miss(evidence) if unsettled else None)
    if mistakes := proposed_mistakes(evidence):
        return Diagnosis(mistakes)
    expected, comparison = evidence.judged(evidence.failing)
    pattern = find_pattern(evidence.failing, evidence.kind, expected, comparison.share > 1)
    near_miss = find_near_miss(evidence)
    if not (near_miss or pattern):
        pattern = look_inside(evidence.failing, evidence.kind)
    return Diagnosis([], near_miss, pattern)


def _explain_int8(evidence: Evidence) -> Diagnosis:
    story, tensor = evidence.failing, evidence.kind
    for guesses in int8_rounds(story.layer, story.inputs.keys(), tensor):
        if fitting := [guess for guess in guesses if evidence.holds(guess)]:
            return _plainest(evidence.explaining_most(fitting))
    expected, comparison = evidence.judged(story)
    pattern = find_pattern(story, tensor, expected, comparison.share > 1)
    return Diagnosis([], find_near_miss(evidence), pattern)


def _explain_attention(evidence: BorrowedEvidence) -> Diagnosis:
    if best := evidence.best(list(attention_guesses(evidence.clue))):
        return _plainest(best)
    if mistake := constant_factor(evidence) or attention_precision.narrow_state(evidence):
        return Diagnosis([mistake])
    story, tensor = evidence.failing, evidence.kind
    expected, comparison = evidence.judged(story)
    pattern = find_pattern(story, tensor, expected, comparison.share > 1)
    traits = pattern.details["traits"] if pattern else []
    traits += chunk_traits(story, tensor, comparison.share)
    pattern = Finding("pattern", tensor.name, traits=traits) if traits else None
    return Diagnosis([], attention_precision.find_near_miss(evidence), pattern)


def _plainest(best: list[Guess]) -> Diagnosis:
    best = [guess for guess in best if not guess.intricate] or best
    return Diagnosis(_merged([guess.mistake for guess in best]))


def _structural(evidence: Evidence) -> Iterator[Iterable[Guess]]:
    """In rounds: what the failure's place points to, then the usual, then a search in the dark."""
    clue, layer = evidence.clue, evidence.failing.layer
    names = {name for story in evidence.stories for name in story.inputs}
    seams, right_steps = seam_guesses(clue), steps_before_failure(clue)
    # From the second step on, a failure may just as well be a mistake with the recurrent weights.
    yield chain(block_guesses(clue), seams if (right_steps or 0) > 1 else ())
    backward = clue.tensor.backward
    yield chain(
        (backward_guesses if backward else forward_guesses)(layer, names, clue.tensor),
        state_guesses(clue, evidence.stories),
        layout_guesses(clue),
        seams if right_steps == 1 or not clue.tensor.per_step else (),
    )
    yield seams  # unless an earlier round has used them up
    yield () if backward else chunk_guesses(layer)


def _merged(mistakes: list[Finding]) -> list[Finding]:
    """Each once. Where the evidence leaves a size open, one finding lists all that fit."""
    merged: list[Finding] = []
    for mistake in mistakes:
        alike = (m for m in merged if _but_for_size(m) == _but_for_size(mistake))
        if (known := next(alike, None)) is None:
            merged.append(Finding(mistake.kind, mistake.subject, **mistake.details))
        elif "sizes" in known.details:
            known.details["sizes"] = sorted({*known.details["sizes"], *mistake.details["sizes"]})
    return merged


def _but_for_size(mistake: Finding) -> object:
    return mistake.key, mistake.details | {"sizes": None}
