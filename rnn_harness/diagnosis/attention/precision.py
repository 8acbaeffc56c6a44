"""A narrow state, and the declarations under which the run passes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data.datasets import to_data_type
from ...spec.findings import Finding
from ..hypothesis import Guess, of_settings
from ..near_miss import looser, near_miss_of, plausible
from ..screening import cropped
from .edges import chunk_sizes
from .evidence import BorrowedEvidence, rms

_TYPES = ("float", "half", "bfloat16")
_FEW_VALUES = 8  # so few may lie on a narrow type's grid by chance
_GROWTH = 2  # of the RMS share of the budget, from the first step to all
# The correlation of rounding errors with the values. A narrow state's can stop a weak decay.
_MOST_ALIGNED, _MOST_ALIGNED_STATE = 0.3, 0.6
_LEAST_SPREAD = 0.02  # of the worst error's share: what a quarter of the elements have to reach
_USUAL_SHARE = 0.15  # of the budget; three quarters of a correct kernel's errors are below it
_LARGEST_ERROR = 0.5  # of the largest value
_GLANCE = 256  # steps


def narrow_state(evidence: BorrowedEvidence) -> list[Guess]:
    """The final state has only a narrow type's digits, and that type accounts for the errors."""
    layer, hypothesis = evidence.case.layer, evidence.clue.hypothesis
    narrow = next((t for t in reversed(_narrower_states(evidence)) if _holds_only(evidence, t)), "")
    if not narrow or not _like_rounding(evidence):
        return []
    if narrow == layer.data_type:  # any kernel may return that, but then its errors do not pile up
        expected = evidence.declared(hypothesis)["y"]
        shares = np.nan_to_num((hypothesis.outputs["y"] - expected.value) / expected.threshold)
        if not rms(shares) > _GROWTH * rms(shares[0]):
            return []
    declarations = {"state_type": narrow}
    verdict = _verdict_with(evidence, declarations)
    if verdict == "fail":
        return []
    caveat = "" if verdict == "pass" else Finding("not-enough")
    mistake = Finding("state-type", narrow, caveat=caveat, declarations=declarations)
    return [of_settings(mistake, **declarations)]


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
    """The options whose roundings would leave such errors, each with its looser values."""
    layer, alignment = evidence.case.layer, _alignment(evidence)
    everywhere = _common_share(evidence) > _USUAL_SHARE
    if everywhere and alignment < _MOST_ALIGNED:
        idle = ("activation_error", "accumulators_type")
        yield from (each for each in looser(layer).items() if each[0] not in idle)
    # A final state would have shown its type.
    if everywhere and alignment < _MOST_ALIGNED_STATE and "s_last" not in evidence.failing.outputs:
        yield "state_type", list(_narrower_states(evidence))
    # A chunk's sums are float, so they hide in the roundings of narrower data.
    if layer.data_type == "float" and alignment < _MOST_ALIGNED:
        larger = chunk_sizes(layer, 2 * layer.sequence_size - 1)
        yield "chunk_size", [size for size in larger if size > layer.chunk_size]


def _holds_only(evidence: BorrowedEvidence, data_type: str) -> bool:
    hypothesis = evidence.clue.hypothesis
    state = hypothesis.outputs.get("s_last", np.zeros(len(hypothesis.lengths)))[
        hypothesis.lengths > 0
    ]
    on_grid = np.array_equal(state, to_data_type(state, data_type))
    return on_grid and len(np.unique(state)) > _FEW_VALUES


def _like_rounding(evidence: BorrowedEvidence) -> bool:
    """Small and widespread."""
    clue = evidence.clue
    widespread = _common_share(evidence) >= _LEAST_SPREAD * clue.share.max()
    return bool(widespread and clue.error < _LARGEST_ERROR)


def _common_share(evidence: BorrowedEvidence) -> float:
    """Of the budget: what a quarter of the errors reach, padding apart."""
    shares = evidence.clue.share[evidence.expected(evidence.clue.hypothesis)[0].value != 0]
    return float(np.quantile(shares, 0.75)) if shares.size else 0


def _alignment(evidence: BorrowedEvidence) -> float:
    expected, actual = evidence.expected(evidence.clue.hypothesis)
    errors = actual - expected.value
    return float(abs(np.mean(errors * expected.value)) / (rms(errors) * rms(expected.value)))


def _verdict_with(evidence: BorrowedEvidence, declarations: dict[str, Any]) -> str:
    """A long run's first steps rule most declarations out."""
    hypothesis = evidence.clue.hypothesis
    if evidence.tensor == "y" and hypothesis.layer.sequence_size > 2 * _GLANCE:
        row = int(evidence.clue.share[:_GLANCE].max(axis=(0, 2, 3)).argmax())
        part = cropped(hypothesis.with_layer(**declarations), [row], slice(0, _GLANCE))
        if evidence.judged(part)[1].share.max() > 1:
            return "fail"
    return evidence.verdict_with(**declarations)
