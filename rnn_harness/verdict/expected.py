"""Asks the reference: a layer's declarations in, its expected results out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..data.packing import as_given, padded_inputs
from ..reference.attention.layer import Attention
from ..reference.budget.number import Number, Numbers
from ..reference.budget.precision import OPERAND_ROUNDOFF, SCAN_ROUNDOFF, Limits, Precision, limits
from ..reference.stepwise.int8 import QUANTISERS
from ..reference.stepwise.network import Equations, expectations, free_running
from ..reference.tape.tape import Step
from ..spec.case import Case
from ..spec.layer import Layer, cell_of, layer_options, vet_step
from ..spec.options import Effect
from ..spec.tensors import Array, Arrays, Role, outputs_of, slot_shape, suffixes, trace_suffixes


def reference_of(layer: Layer) -> Equations | Attention:
    """An option that the reference does not know is a TypeError, and never ignored."""
    vet_step(layer, layer.batch_size)
    cell = cell_of(layer)
    options = {name: getattr(layer, name) for name in layer_options(layer.cell, Effect.EQUATIONS)}
    of_any_cell = {name: options.pop(name) for name in ("reverse", "empty_rows") if name in options}
    step = cell.equations(**options)
    if isinstance(step, Attention):
        return step._replace(phase=layer.phase, **of_any_cell)
    quantiser = QUANTISERS[layer.int8]._replace(rows=layer.range_rows) if layer.int8 else None
    return Equations(
        _fed_back(step) if quantiser else step,
        layer.phase,
        tuple(slot_shape(layer, slot) for slot in cell.states),
        tuple(slot.stem for slot in cell.parameters),
        tuple(slot.stem for slot in cell.sequences),
        suffixes(layer),
        trace_suffixes(layer),
        quantiser=quantiser,
        **of_any_cell,
    )


@cache
def _fed_back(step: Step) -> Step:
    return replace(step, fed_back=True)


def equations_of(layer: Layer) -> Equations:
    """Of a cell that is judged step by step."""
    equations = reference_of(layer)
    assert isinstance(equations, Equations)
    return equations


def precision_of(case: Case) -> Precision:
    layer, group = case.layer, case.device.wu_group
    traits = (layer.rounding == "stochastic", layer.flush_subnormals)
    # Unless told otherwise, a kernel may add to its weight gradients at every step.
    accumulations = layer.sequence_size
    if group is not None:
        accumulations = math.ceil(layer.sequence_size / (group or layer.sequence_size))
    precision = Precision(
        data=limits(layer.data_type, *traits),
        partials=limits(layer.partials_type, *traits),
        accumulators=limits(layer.accumulators_type, *traits),
        accumulations=accumulations,
        operand_roundoff=OPERAND_ROUNDOFF.get(layer.operand_type or "", 0.0),
        activation_error=layer.activation_error,
        flush_subnormals=layer.flush_subnormals,
        state=limits(layer.state_type, *traits),
        chunk_size=layer.chunk_size,
    )
    outline = cell_of(layer).outline
    return _of_users_cell(precision, layer, outline.scans) if outline else precision


def _of_users_cell(precision: Precision, layer: Layer, scans: bool) -> Precision:
    """Where the states' type is the narrower, everything may have passed through it."""
    data, state = precision.data, precision.state
    least = SCAN_ROUNDOFF if scans else 0
    state = state._replace(roundoff=max(state.roundoff, least))
    worst = Limits._make(map(max, data, state))._replace(largest=min(data.largest, state.largest))
    digits = round(-math.log2(limits(layer.data_type).roundoff))
    wider = state.roundoff < data.roundoff
    return precision._replace(data=worst, state=state, narrow_digits=digits * wider, scans=scans)


def expected_results(
    case: Case, inputs: Arrays, outputs: Arrays, on_steps: Callable[[float], None]
) -> Numbers:
    """Each output's value and budget, for a padded run."""
    reference, precision = reference_of(case.layer), precision_of(case)
    if isinstance(reference, Attention):
        return reference.expectations(inputs, precision, on_steps)
    expected = expectations(reference, inputs, outputs, precision, on_steps)
    if cell_of(case.layer).outline:
        expected |= dict(_unbounded(reference, inputs, outputs, precision, expected))
    if precision.scans:
        expected |= dict(_spread_over_chunks(case.layer, outputs, expected))
    return expected


def _spread_over_chunks(
    layer: Layer, outputs: Arrays, expected: Numbers
) -> Iterator[tuple[str, Number]]:
    """A chunk masks its later steps with zeros, which a NaN or an infinity survives.

    So a row that rightly has one may show one anywhere. A NaN must still reach what depends on it.
    """
    axes = {
        name: kind.row_axis
        for name, kind in outputs_of(layer).items()
        if name in outputs and kind.role is not Role.PARAMETER
    }

    def rows_with(found: Callable[[Number], Array]) -> Array:
        by_row = (np.moveaxis(found(expected[name]), axis, 0) for name, axis in axes.items())
        return np.asarray(np.any([a.reshape(len(a), -1).any(axis=1) for a in by_row], axis=0))

    for name, axis in axes.items():
        if (wild := ~np.isfinite(outputs[name])).any():
            number, shape = expected[name], (-1, *[1] * (-1 - axis))
            nan = rows_with(lambda each: np.isnan(each.value)).reshape(shape)
            excused = nan | rows_with(lambda each: np.isinf(each.budget)).reshape(shape)
            reached = wild & nan & ~nan.all()  # this counts as checked, if other rows can be too
            value = np.where(reached, np.nan, number.value)
            number = Number(value, number.budget, number.precision, bound=number.bound)
            yield name, number.unjudged(wild & excused & ~np.isnan(value))


def _unbounded(
    equations: Equations, inputs: Arrays, outputs: Arrays, precision: Precision, expected: Numbers
) -> Iterator[tuple[str, Number]]:
    """Rounding alone can leave a value unjudged, as when it may bring a divisor to zero.

    Nothing overflows then, as a run with no rounding shows. The budget is just too wide.
    """
    lost = {
        name: ~np.isfinite(number.budget) & ~np.isnan(number.value) & np.isfinite(outputs[name])
        for name, number in expected.items()
        if name in outputs
    }
    if not any(each.any() for each in lost.values()):
        return
    formats: dict[str, Any] = {
        name: getattr(precision, name)._replace(roundoff=0.0)
        for name in ("data", "state", "partials", "accumulators")
    }
    fine = precision._replace(**formats, operand_roundoff=0, activation_error=0, scans=False)
    for name, exact in expectations(equations, inputs, outputs, fine).items():
        if name in lost and (wide := lost[name] & np.isfinite(exact.budget)).any():
            anything = np.full_like(exact.budget, precision.data.largest**2)
            yield name, Number(exact.value, anything, precision).where(wide, expected[name])


def padded_results(layer: Layer, inputs: Arrays) -> Arrays:
    """Every output in float64, running freely from the first step, for padded inputs."""
    reference = reference_of(layer)
    if isinstance(reference, Attention):
        return reference.free_running(inputs)
    return free_running(reference, inputs)


def exact_results(layer: Layer, inputs: Arrays) -> Arrays:
    """The same, for inputs in the kernel's own form."""
    results = padded_results(layer, padded_inputs(layer, inputs))
    exact = {name: results[name] for name in outputs_of(layer)}
    return as_given(layer, exact, inputs)
