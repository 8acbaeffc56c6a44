"""Mistakes with options: one ignored, or computed with another value."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ...reference.tape.overrides import Value
from ...spec.case import Case
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.options import Effect, Option
from ...spec.tensors import inputs_of
from ...spec.values import spell
from ..hypothesis import Guess, Hypothesis, of_settings

SLOPE = "hard_sigmoid_slope"


def spell_number(number: float) -> str:
    """Spells a number as a flag takes it, without losing a digit: 1, 0.2 or 1/6."""
    short = (f"{number:g}", str(Fraction(number).limit_denominator(100)))
    return next((text for text in short if float(Fraction(text)) == number), spell(number))


# For the options whose mistakes have a name of their own: the finding for another value.
# Every option of the equations is tried, whether or not it is here.
_NAMED: dict[str, Callable[[Any], Finding | None]] = {
    "cell_order": lambda order: Finding("gate-order", ",".join(order)),
    "activation": partial(Finding, "activation"),
    "recurrent_activation": partial(Finding, "gate-activation"),
    "reset_after": lambda after: Finding("reset-side", "after" if after else "before"),
    "origin_mode": lambda mode: Finding("update-inverted", spell(mode)),
    "reverse": lambda reverse: Finding("runs-backwards" if reverse else "direction-ignored"),
    "coupled_gate": lambda gate: Finding("gate-coupled", gate) if gate else None,
    "forget_bias": lambda bias: Finding("forget-bias", spell_number(bias)) if bias else None,
    SLOPE: lambda slope: Finding("gate-slope", spell_number(slope)),
    "empty_rows": lambda end: Finding("empty-zeroed" if end == "zero" else "empty-kept"),
}


def option_guesses(layer: Layer) -> Iterator[Guess]:
    options, case = layer_options(layer.cell, Effect.EQUATIONS), Case(layer)
    for field, option in options.items():
        if field == "reverse" and (layer.bidirectional or layer.sequence_size == 1):
            continue
        for value in () if option.idle(case) else other_values(layer, option):
            yield _with_value(option, value)
    for option, stems in _bringing_inputs(layer):
        yield from _without_inputs(layer, option, stems)
    if "recurrent_activation" in options:
        yield from _activations(layer)
    if layer.forget_bias and layer.coupled_gate != "forget":
        yield from _forget_bias(layer, options["forget_bias"])


def other_values(layer: Layer, option: Option) -> list[Any]:
    values = dict.fromkeys([*(option.rivals or option.type.values), option.default])
    return [value for value in values if value != getattr(layer, option.field)]


def _with_value(option: Option, value: Any) -> Guess:
    mistake = _NAMED[option.field](value) if option.field in _NAMED else None
    if not mistake and value == option.default:
        mistake = Finding("option-ignored", option.name)
    mistake = mistake or Finding("setting", spell(value), flag=option.name)
    return of_settings(mistake, **{option.field: value}, omit=())


def _activations(layer: Layer) -> Iterator[Guess]:
    f, g = layer.activation, layer.recurrent_activation
    if f != g:
        yield of_settings(Finding("activations-swapped"), activation=g, recurrent_activation=f)
        if f != "tanh" and g != "sigmoid":
            usual = {"activation": "tanh", "recurrent_activation": "sigmoid"}
            yield of_settings(Finding("default-activations"), **usual)
    option = layer_options(layer.cell).get(SLOPE)
    for slope in other_values(layer, option) if option and g != "hard_sigmoid" else ():
        mistake = Finding("hard-gates", spell_number(slope))
        yield of_settings(mistake, recurrent_activation="hard_sigmoid", **{SLOPE: slope})


def _forget_bias(layer: Layer, option: Option) -> Iterator[Guess]:
    bias = layer.forget_bias
    for total in sorted({2 * bias, bias + 1} - {bias, *other_values(layer, option)}):
        if option.type.allows(total):
            yield _with_value(option, total)

    def moved(name: str, added: Any, hypothesis: Hypothesis) -> Hypothesis:
        elsewhere = Value(name, lambda value, _: value + added)
        return hypothesis.with_layer(forget_bias=0).with_overrides(elsewhere)

    yield Guess(Finding("forget-bias-late"), partial(moved, "forget", bias))
    for gate in (gate for gate in layer.cell_order if gate != "forget"):
        block = np.repeat([each == gate for each in layer.cell_order], layer.output_size)
        yield Guess(Finding("forget-bias-astray", gate), partial(moved, "z", bias * block))


# Options that bring in a tensor


def _bringing_inputs(layer: Layer) -> Iterator[tuple[Option, list[str]]]:
    """Yields each opt-in option without which the layer would lack some inputs, and their stems."""
    cell = cell_of(layer)
    for field, option in layer_options(layer.cell, Effect.TENSORS).items():
        if option.opt_in and getattr(layer, field) != option.default:
            plain = replace(layer, **{field: option.default}, omit=(), num_layers=1)
            slots = (*cell.sequences, *cell.parameters)
            if stems := [s.stem for s in slots if s.when(layer) and not s.when(plain)]:
                yield option, stems


def flags_by_input(layer: Layer) -> dict[str, str]:
    """Maps the stem of each input that an opt-in option brings in to that option's flag."""
    return {stem: option.name for option, stems in _bringing_inputs(layer) for stem in stems}


def origin_of(layer: Layer, stem: str) -> Finding | str:
    flag = flags_by_input(layer).get(stem)
    return Finding("of-option", flag) if flag else ""


def _without_inputs(layer: Layer, option: Option, stems: list[str]) -> Iterator[Guess]:
    """The option ignored, if the other inputs keep their shapes, as with a square projection."""
    changes = {option.field: option.default, "omit": ()}
    kinds, plain = inputs_of(layer), inputs_of(replace(layer, **changes))

    def apply(hypothesis: Hypothesis) -> Hypothesis:
        kept = {n: a for n, a in hypothesis.inputs.items() if n in plain or n not in kinds}
        return hypothesis.with_layer(**changes)._replace(inputs=kept)

    if all(kinds[name].shape == plain[name].shape for name in kinds.keys() & plain.keys()):
        yield Guess(Finding("option-unused", option.name, tensors=stems), apply)
