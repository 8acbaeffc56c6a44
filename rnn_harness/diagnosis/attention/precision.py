"""Finds a state that is kept in a narrow type, and linear attention's near misses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data.datasets import to_data_type
from ...spec.findings import Finding
from ..evidence import Evidence
from ..hypothesis import Guess, Symptom, of_settings, rms
from ..near_miss import looser, near_miss_of, single_ways
from .pattern import chunk_sizes

_TYPES = ("float", "half", "bfloat16")
_FEW_VALUES = 8  # so few may lie on a narrow type's grid by chance
_GROWTH = 2  # of the RMS share of the budget, from the first step to all
# The correlation of rounding errors with the values. A narrow state's can stop a weak decay.
_MOST_ALIGNED, _MOST_ALIGNED_STATE = 0.3, 0.6
_LEAST_SPREAD = 0.02  # of the worst error's share: what a quarter of the elements have to reach
_USUAL_SHARE = 0.15  # of the budget; three quarters of a correct kernel's errors are below it
_LARGEST_ERROR = 0.5  # of the largest value


def narrow_state(evidence: Evidence) -> list[Guess]:
    """Names a narrow type that holds every value of s_last, if it accounts for the errors."""
    symptom, layer = evidence.symptom, evidence.case.layer
    narrow = next((t for t in reversed(_narrower_states(evidence)) if _holds_only(symptom, t)), "")
    if not narrow or not _like_rounding(symptom):
        return []
    if narrow == layer.data_type:  # any kernel may return that, but then its errors do not pile up
        expected = evidence.declared(symptom.call)["y"]
        shares = np.nan_to_num((symptom.call.outputs["y"] - expected.value) / expected.threshold)
        if not rms(shares) > _GROWTH * rms(shares[0]):
            return []
    declarations = {"state_type": narrow}
    verdict = evidence.verdict_with(**declarations)
    if verdict == "fail":
        return []
    caveat = "" if verdict == "pass" else Finding("not-enough")
    mistake = Finding("state-type", narrow, caveat=caveat, declarations=declarations)
    return [of_settings(mistake, **declarations)]


def find_near_miss(evidence: Evidence) -> Finding | None:
    if not _like_rounding(evidence.symptom):
        return None
    options = {field: values for field, values in _declarable(evidence) if values}
    return near_miss_of(evidence, single_ways(evidence, options))


def _narrower_states(evidence: Evidence) -> tuple[str, ...]:
    return _TYPES[_TYPES.index(evidence.case.layer.state_type) + 1 :]


def _declarable(evidence: Evidence) -> Iterator[tuple[str, list[Any]]]:
    """Yields the options whose roundings would leave such errors, each with its looser values."""
    layer, alignment = evidence.case.layer, _alignment(evidence.symptom)
    everywhere = _common_share(evidence.symptom) > _USUAL_SHARE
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


def _holds_only(symptom: Symptom, data_type: str) -> bool:
    lengths = symptom.call.lengths
    state = symptom.call.outputs.get("s_last", np.zeros(len(lengths)))[lengths > 0]
    on_grid = np.array_equal(state, to_data_type(state, data_type))
    return on_grid and len(np.unique(state)) > _FEW_VALUES


def _like_rounding(symptom: Symptom) -> bool:
    """Whether the errors are small and widespread."""
    widespread = _common_share(symptom) >= _LEAST_SPREAD * symptom.share.max()
    return bool(widespread and symptom.error < _LARGEST_ERROR)


def _common_share(symptom: Symptom) -> float:
    """Returns the share of the budget that a quarter of the errors reach, padding apart."""
    shares = symptom.share[symptom.expected != 0]
    return float(np.quantile(shares, 0.75)) if shares.size else 0


def _alignment(symptom: Symptom) -> float:
    errors, expected = symptom.actual - symptom.expected, symptom.expected
    return float(abs(np.mean(errors * expected)) / (rms(errors) * rms(expected)))
