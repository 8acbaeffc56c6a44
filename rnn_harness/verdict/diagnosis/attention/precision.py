"""A narrow state, and the declarations under which the run passes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....data.datasets import to_data_type
from ....spec.findings import Finding
from ..glance import cropped
from ..near_miss import looser, near_miss_of, plausible
from .edges import chunk_sizes
from .evidence import BorrowedEvidence, rms

_TYPES = ("float", "half", "bfloat16")
_FEW_VALUES = 8  # so few may lie on a narrow type's grid by chance
_GROWTH = 2  # of the RMS share of the budget, from the first step to all
_MOST_ALIGNED = 0.3  # the correlation of rounding errors with the values
# Of the worst error's share, what a quarter of the elements have to reach. A state's roundings
# pile up, and most in the heads that remember longest.
_LEAST_SPREAD, _LEAST_SPREAD_OF_STATE = 0.06, 0.02
_LARGEST_ERROR = 0.5  # of the largest value
_GLANCE = 256  # steps


def narrow_state(evidence: BorrowedEvidence) -> Finding | None:
    """The final state has only a narrow type's digits, and that type accounts for the errors."""
    layer, story = evidence.case.layer, evidence.clue.story
    narrow = next((t for t in reversed(_narrower_states(evidence)) if _holds_only(evidence, t)), "")
    if not narrow or not _like_rounding(evidence, of_state=True):
        return None
    if narrow == layer.data_type:  # any kernel may return that, but then its errors do not pile up
        expected = evidence.declared(story)["y"]
        shares = np.nan_to_num((story.outputs["y"] - expected.value) / expected.threshold)
        if not rms(shares) > _GROWTH * rms(shares[0]):
            return None
    verdict = _verdict_with(evidence, {"state_type": narrow})
    if verdict == "fail":
        return None
    return Finding("state-type", narrow, caveat="" if verdict == "pass" else Finding("not-enough"))


def find_near_miss(evidence: BorrowedEvidence) -> Finding | None:
    if not _like_rounding(evidence):
        return None
    ways = []
    for field, values in _declarable(evidence):
        tries = ({field: value} for value in values)
        way = next((way for way in tries if _verdict_with(evidence, way) == "pass"), None)
        if way and plausible(evidence, way):
            ways.append(way)
    return near_miss_of(evidence, ways)


def _narrower_states(evidence: BorrowedEvidence) -> tuple[str, ...]:
    return _TYPES[_TYPES.index(evidence.case.layer.state_type) + 1 :]


def _declarable(evidence: BorrowedEvidence) -> Iterator[tuple[str, list[Any]]]:
    layer = evidence.case.layer
    idle = ("activation_error", "accumulators_type")
    yield from (each for each in looser(layer).items() if each[0] not in idle)
    if "s_last" not in evidence.failing.outputs:  # which would have shown its type
        yield "state_type", list(_narrower_states(evidence))
    larger = chunk_sizes(layer, 2 * layer.sequence_size - 1)
    yield "chunk_size", [size for size in larger if size > layer.chunk_size]


def _holds_only(evidence: BorrowedEvidence, data_type: str) -> bool:
    story = evidence.clue.story
    state = story.outputs.get("s_last", np.zeros(len(story.lengths)))[story.lengths > 0]
    on_grid = np.array_equal(state, to_data_type(state, data_type))
    return on_grid and len(np.unique(state)) > _FEW_VALUES


def _like_rounding(evidence: BorrowedEvidence, of_state: bool = False) -> bool:
    """Small and widespread. A state's errors may follow its values, as they stop its decay."""
    expected, actual = evidence.expected(evidence.clue.story)
    present = expected.value != 0
    shares, values = evidence.clue.share[present], expected.value[present]
    if not (shares.size and evidence.clue.error < _LARGEST_ERROR):
        return False
    errors = actual[present] - values
    correlation = abs(np.mean(errors * values)) / (rms(errors) * rms(values))
    least = _LEAST_SPREAD_OF_STATE if of_state else _LEAST_SPREAD
    widespread = np.quantile(shares, 0.75) >= least * evidence.clue.share.max()
    return bool(widespread and (of_state or correlation < _MOST_ALIGNED))


def _verdict_with(evidence: BorrowedEvidence, declarations: dict[str, Any]) -> str:
    """A long run's first steps rule most declarations out."""
    story = evidence.clue.story
    if evidence.tensor == "y" and story.layer.sequence_size > 2 * _GLANCE:
        row = int(evidence.clue.share[:_GLANCE].max(axis=(0, 2, 3)).argmax())
        part = cropped(story.with_layer(**declarations), [row], slice(0, _GLANCE))
        if evidence.judged(part)[1].share.max() > 1:
            return "fail"
    return evidence.verdict_with(**declarations)
