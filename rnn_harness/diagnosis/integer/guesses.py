"""Mistakes of a fully integer LSTM: in its zero points, scales, saturations and states."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, combinations, permutations, product
from typing import Any

import numpy as np

from ...reference.integer.lstm import BITS, CELL_EXPONENTS
from ...reference.stepwise.int8 import SCALE, WEIGHTS
from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.findings import Finding, Kind
from ...spec.layer import Layer
from ...spec.streams import blocks_of
from ...spec.tensors import inputs_of
from ..evidence import Evidence
from ..guesses.chunk_edges import edge_guesses
from ..guesses.forward import input_guesses
from ..guesses.layout import layout_guesses
from ..guesses.options import option_guesses
from ..hypothesis import (
    Damage,
    Edges,
    Guess,
    Hypothesis,
    Symptom,
    alone_and_together,
    of_fields,
    of_tensors,
)

_ZERO_POINT_FACTORS: dict[Kind, int] = {"zero-point-ignored": 0, "zero-point-sign": -1}
_ONE_USE: dict[Kind, int] = {"zero-point-ignored-once": 0, "zero-point-sign-once": -1}
_SUMS = ("x part", "h part", "sum")
_WORDS = {"x part": "x·w_x + b", "sum": "the sum of both products"}


def integer_rounds(evidence: Evidence) -> Iterator[Iterable[Guess]]:
    """Each round has only guesses that no earlier one would be a plainer case of."""
    symptom, layer = evidence.symptom, evidence.failing.layer
    names = {
        n for n, t in inputs_of(layer).items() if n in symptom.call.inputs and not t.slot.valid
    }
    yield chain(_zero_points(layer), _initial_states(layer, names), _options(symptom))
    yield _saturations(layer)
    yield chain(_scales(layer), _wiped_states(symptom), _truncations(layer))
    yield chain(input_guesses(layer, names - {"h0", "c0"}), layout_guesses(symptom))


def steps_off(symptom: Symptom) -> list[Finding]:
    """A step or so suggests a rounding, a table or a scale, and more a gross mistake."""
    wrong = symptom.wrong
    errors = np.abs(symptom.actual - symptom.expected)[wrong]
    beyond = errors - errors / symptom.share[wrong] + 0.5
    return [Finding("steps-off", steps=round(beyond.max()))]


def _of_scheme(mistake: Finding, **changes: Any) -> Guess:
    return of_fields(mistake, quantiser=changes)


def _options(symptom: Symptom) -> Iterator[Guess]:
    for guess in option_guesses(symptom.layer):
        with suppress(BadInput):  # the scheme lacks that option
            Case(guess.apply(symptom.call).layer)
            yield guess


def _zero_points(layer: Layer) -> Iterator[Guess]:
    for (kind, factor), stems in product(_ZERO_POINT_FACTORS.items(), alone_and_together("xh")):
        names = [f"{stem}_zero_point" for stem in stems]
        guess = of_tensors(Finding(kind, " and ".join(stems)), names, partial(np.multiply, factor))
        yield guess._replace(fallback=len(stems) > 1)  # the other's zero point may be 0
    stems = ("h", "hidden") if layer.projection_size else ("h",)
    for (kind, factor), stem, use in product(_ONE_USE.items(), stems, ("read", "written")):
        yield _of_scheme(Finding(kind, stem, use=use), zero_points={(stem, use): factor})


def _scales(layer: Layer) -> Iterator[Guess]:
    gates = layer.cell_order
    used = [at for at, gate in enumerate(gates) if gate != layer.coupled_gate]
    for stems in alone_and_together(WEIGHTS):
        subject, names = " and ".join(stems), [SCALE.format(stem) for stem in stems]

        def taking(mistake: Finding, sources: dict[int, int], names: list[str] = names) -> Guess:
            order = [sources.get(at, at) for at in range(len(gates))]
            return of_tensors(mistake, names, lambda scales: scales[order])

        for source in range(len(gates)):
            mistake = Finding("one-gates-scale", subject, source=gates[source])
            yield taking(mistake, dict.fromkeys(used, source))
        for at, source in permutations(range(len(gates)), 2):
            mistake = Finding("other-gates-scale", subject, gate=gates[at], source=gates[source])
            yield from [taking(mistake, {at: source})] if at in used else []
        for one, other in combinations(used, 2):
            mistake = Finding("gates-scales-swapped", subject, gates=[gates[one], gates[other]])
            yield taking(mistake, {one: other, other: one})
    for stem, source_stem in permutations(WEIGHTS):
        mistake = Finding("other-matrix-scales", stem, source=source_stem)
        yield Guess(mistake, partial(_with_scales_of, stem, source_stem, np.True_))
        for at in used:
            mistake = Finding("other-matrix-scale", stem, source=source_stem, gate=gates[at])
            only = np.arange(len(gates)) == at
            yield Guess(mistake, partial(_with_scales_of, stem, source_stem, only))
    for exponent in CELL_EXPONENTS:
        mistake = Finding("cell-scale", str(exponent))
        yield of_tensors(mistake, ["c_scale"], partial(np.full_like, fill_value=2.0**exponent))


def _with_scales_of(stem: str, source: str, gates: Any, call: Hypothesis) -> Hypothesis:
    name, other = SCALE.format(stem), SCALE.format(source)
    return call.with_values({name: np.where(gates, call.inputs[other], call.inputs[name])})


def _saturations(layer: Layer) -> Iterator[Guess]:
    yield _of_scheme(Finding("sums-wrap"), wraps=_SUMS)
    if layer.peepholes:
        yield _of_scheme(Finding("sums-wrap"), wraps=(*_SUMS, "peephole"))
    yield _of_scheme(Finding("x-part-unsaturated"), unsaturated=("x part",))
    # Beyond ±8 a gate hardly moves, so a kernel that saturates no sum at all looks the same.
    yield _of_scheme(Finding("x-part-unsaturated"), unsaturated=_SUMS)
    for place in ("x part", "sum", "c", "h", *(["hidden"] if layer.projection_size else [])):
        mistake = Finding("wraps", _WORDS.get(place, place), bits=BITS[place])
        yield _of_scheme(mistake, wraps=(place,))._replace(fallback=place in _SUMS)
        if place not in _SUMS:
            yield _of_scheme(Finding("unsaturated", place, bits=BITS[place]), unsaturated=(place,))


def _truncations(layer: Layer) -> Iterator[Guess]:
    """That of the gates' sums is less than the tables' error, so it can only come with another."""
    stored = ("c", "h", *(["hidden"] if layer.projection_size else []))
    for places, sums, way in product(alone_and_together(stored), ((), ("sum",)), (False, True)):
        mistake = Finding("rescale-truncates", " and ".join(places))
        guess = _of_scheme(mistake, truncates=places + sums, towards_zero=way)
        yield guess._replace(fallback=len(places) > 1)


def _initial_states(layer: Layer, names: Collection[str]) -> Iterator[Guess]:
    for states in alone_and_together([name for name in ("h0", "c0") if name in names]):
        for raw in (False, True) if "h0" in states else (False,):
            mistake = Finding("state-wiped", " and ".join(states))
            yield Guess(mistake, partial(_started_afresh, states, raw))
    if "h0" not in names:
        yield Guess(Finding("starts-at-integer-0"), partial(_started_afresh, (), True))


def _started_afresh(states: Collection[str], raw: bool, call: Hypothesis) -> Hypothesis:
    """With `raw`, h starts as bytes of zero, which stand for minus its zero point."""
    inputs = {name: array for name, array in call.inputs.items() if name not in states}
    zeros = {"h0": np.zeros((call.layer.batch_size, len(inputs["w_h"])))} if raw else {}
    return call._replace(inputs=inputs | zeros)


def _wiped_states(symptom: Symptom) -> Iterator[Guess]:
    """A stream's calls are judged as one sequence, so there a wiped state shows within it."""
    for guess in _between_calls(symptom):
        yield guess
        yield guess._replace(apply=partial(_to_bytes_of_zero, guess))


def _between_calls(symptom: Symptom) -> Iterator[Guess]:
    """Without cuts, the calls may have any one length."""
    layer = symptom.layer
    if not layer.cuts:
        yield from (g for g in edge_guesses(symptom) if g.mistake.kind != "state-narrowed")
    for states in alone_and_together(layer.states):
        ways: dict[Kind, Damage] = {"state-cleared" if layer.cuts else "wiped-each-step": "zero"}
        if layer.cuts and any(f"{state}0" in symptom.call.inputs for state in states):
            ways["state-unsaved"] = "initial"
        for kind, damage in ways.items():
            mistake = Finding(kind, " ".join(states), tensors=states)
            yield Guess(mistake, partial(_wiped, states, damage))


def _wiped(states: tuple[str, ...], damage: Damage, call: Hypothesis) -> Hypothesis:
    layer = call.layer
    after = np.full((layer.sequence_size, layer.batch_size, 1), not layer.cuts)
    after[np.cumsum(blocks_of(layer)) - 1] = True
    return call._replace(edges=Edges(after, states, damage))


def _to_bytes_of_zero(guess: Guess, call: Hypothesis) -> Hypothesis:
    return guess.apply(call)._replace(quantiser={"zero_points": {("h", "wiped"): 0}})
