"""Mistakes of scale and of precision, which are tried once no other fits."""

from collections.abc import Iterator
from functools import partial
from itertools import filterfalse, islice, product
from typing import Any

import numpy as np

from ...data.datasets import all_rounded_to, to_data_type
from ...reference.budget.precision import LIMITS
from ...spec.findings import Finding, Kind
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.tensors import Array, Role, having, inputs_of
from ...verdict.judge import LOADED
from ..evidence import Evidence
from ..hypothesis import Guess, Hypothesis, Symptom, alone_and_together, of_settings, of_tensors
from ..near_miss import is_hopeless
from .chunk_edges import NARROWER, narrow_state_guesses

# A factor any closer to 1 only shuffles the last digits, or is an inexact activation's.
_LEAST_FACTOR_ROUNDINGS, _LEAST_FACTOR_CHANGE = 8, 0.001
_FACTOR_ROUNDING = 0.1  # of its distance from 1; a wide budget would let 1.1 pass for 1.06
_LEFT_BY_A_FACTOR = 1 / 3  # of the RMS error; one that only evens out a curve leaves more
# For each --operand-type: its name, and the bits of a float that it drops.
_OPERANDS = {"tf32": ("TF32 or half", 13), "bfloat16": ("bfloat16", 16)}
_ERROR_LEFT = 0.9  # of the RMS error, once the true narrowing of the inputs is taken into account
_SAMPLE = 8192  # elements, which give an RMS error to within about 1%


def constant_factor(evidence: Evidence) -> list[Guess]:
    tensor, kind, hypothesis = evidence.tensor, evidence.kind, evidence.failing
    # Only the first step, for a state: later ones restart from the scaled values.
    expected, actual = evidence.declared(hypothesis)[tensor].value, hypothesis.outputs[tensor]
    actual = actual.astype(np.float64)
    cell = cell_of(hypothesis.layer)
    if kind.per_step and kind.slot not in (*cell.sequences, *cell.traces_ahead):
        first = -1 if hypothesis.layer.reverse != kind.backward else 0
        width = actual.shape[-1] // hypothesis.layer.directions
        expected, actual = expected[first, ..., :width], actual[first, ..., :width]
    factor = float(np.nansum(actual * expected) / np.nansum(expected * expected))
    roundoff = LIMITS[hypothesis.layer.data_type].roundoff
    least_change = max(_LEAST_FACTOR_ROUNDINGS * roundoff, _LEAST_FACTOR_CHANGE)
    if least_change < abs(factor - 1) < np.inf and factor and expected.size > 1:
        for digits in (1, 2, 3, 8):  # the round number, if that is close enough
            rounded = float(f"{factor:.{digits}g}")
            if abs(rounded - factor) > _FACTOR_ROUNDING * abs(factor - 1):
                continue
            mistake = Finding("factor", tensor, factor=rounded)
            guess = of_tensors(mistake, [tensor], partial(_divided, rounded))
            if evidence.fits(guess):
                left = _error_left(evidence, guess.apply(evidence.symptom.call))
                whole = _error_left(evidence, evidence.symptom.call)
                return [guess] if left < _LEFT_BY_A_FACTOR * whole else []
    return []


def _error_left(evidence: Evidence, guessed: Hypothesis) -> float:
    """Returns the wrong tensor's RMS error under a hypothesis."""
    expected, actual = evidence.expected(guessed)
    return float(np.sqrt(np.nanmean(np.square(actual - expected.value))))


def _divided(factor: float, actual: Array) -> Array:
    return actual.astype(np.float64) / factor


def narrow_format(evidence: Evidence) -> list[Guess]:
    """Returns the first narrow format that fits."""
    return list(islice(_narrow_formats(evidence), 1))


def _narrow_formats(evidence: Evidence) -> Iterator[Guess]:
    layer = evidence.failing.layer

    def widening(mistake: Finding, on: str, **changes: Any) -> Guess:
        return of_settings(mistake, **changes)._replace(typical_on=(on, LOADED))

    def declared(
        kind: Kind, field: str, value: str, on: str = "scaled", **details: str
    ) -> Iterator[Guess]:
        if evidence.fits(guess := widening(Finding(kind), on, **{field: value})):
            passes = evidence.verdict_with(**{field: value}) == "pass"
            caveat = "" if passes else Finding("not-enough")
            mistake = Finding(kind, value, caveat=caveat, declarations={field: value}, **details)
            yield guess._replace(mistake=mistake)

    typed_state = cell_of(layer).outline and evidence.kind.role is Role.FINAL
    if typed_state and (narrow := _narrowest(evidence, evidence.tensor, layer.state_type)):
        yield from declared("state-type", "state_type", narrow)
    if narrow := _narrowest(evidence, evidence.tensor, layer.data_type):
        if evidence.kind.role is Role.PARAMETER:  # everything before it passed
            yield from declared("narrow-sums", "accumulators_type", narrow)
        else:
            mistake = Finding("narrow-storage", narrow, tensor=evidence.tensor)
            storage = widening(mistake, "scaled", data_type=narrow, accumulators_type=narrow)
            yield from filter(evidence.fits, [storage])
    for final in having(layer, Role.FINAL) if "state_type" in layer_options(layer.cell) else ():
        if state_type := _narrowest(evidence, final, layer.state_type):
            yield from declared("state-type", "state_type", state_type)
    wide_partials = layer.data_type == "half" and layer.partials_type == "float"
    # Their wider budget would excuse a wrong factor too.
    if wide_partials and not narrow and not evidence.errors_follow_values:
        yield from declared("half-partials", "partials_type", "half", "cancelling")
    # Weights first: they round exactly, and the doubt in a state's rounding could excuse them too.
    yield from filter(
        evidence.fits, filterfalse(evidence.spoils_the_output, _narrow_weights(layer))
    )
    yield from filter(evidence.fits, narrow_state_guesses(evidence.symptom))
    for name, (words, bits) in _OPERANDS.items() if layer.data_type == "float" else ():
        way, tests = {"operand_type": name}, evidence.objections
        if tests.screen(way) or is_hopeless(evidence):
            continue
        if not tests.symptom(way) and _follows_the_operands(evidence, bits):
            yield from declared("narrow-operands", "operand_type", name, format=words)


def _narrow_weights(layer: Layer) -> Iterator[Guess]:
    weights = list(dict.fromkeys(t.stem for t in inputs_of(layer).values() if t.fan_in))
    for names, narrow in product(alone_and_together(weights), NARROWER[layer.data_type]):
        mistake = Finding("narrow-weights", narrow, tensors=names)
        yield of_tensors(mistake, names, partial(to_data_type, data_type=narrow))


def _narrowest(evidence: Evidence, name: str, declared: str) -> str | None:
    """Returns a type narrower than the declared one, if it holds every value of that output."""
    arrays = [call.outputs[name] for call in evidence.calls if name in call.outputs]
    narrower = NARROWER[declared] if arrays else ()
    return next((narrow for narrow in narrower if all_rounded_to(arrays, narrow)), None)


def _follows_the_operands(evidence: Evidence, bits: int) -> bool:
    """Whether the errors shrink when the reference drops the same bits of its operands.

    That tells narrow operands from an inexact activation, which the wider budget excuses too.
    """
    hypothesis = _sample(evidence.symptom)
    first = cell_of(hypothesis.layer).sequences[0]
    operands = [t.stem for t in inputs_of(hypothesis.layer).values() if t.fan_in]
    operands += [] if hypothesis.layer.no_input_weights else [first.stem]

    def narrowed(carry: int, array: Array) -> Array:
        raw = array.astype(np.float32).view(np.uint32)
        return np.asarray((raw + carry) >> bits << bits).view(np.float32)

    rounded_or_cut = (partial(narrowed, carry) for carry in (1 << bits - 1, 0))
    guessed = (hypothesis.with_tensors(operands, change) for change in rounded_or_cut)
    most = _ERROR_LEFT * _error_left(evidence, hypothesis)
    return any(_error_left(evidence, each) < most for each in guessed)


def _sample(symptom: Symptom) -> Hypothesis:
    """Returns enough of the call's longest rows to measure an RMS error by."""
    if symptom.tensor.role is Role.PARAMETER:
        return symptom.call
    return symptom.call.some_rows(_SAMPLE / symptom.share.size)
