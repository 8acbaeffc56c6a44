"""Builds a layer's reference and precision from its declarations, and asks it for results."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

from ..data.packing import as_given, padded_inputs
from ..reference.budget.number import Numbers
from ..reference.budget.precision import OPERAND_ROUNDOFF, Precision, limits
from ..reference.interface import Reference
from ..reference.stepwise.int8 import QUANTISERS
from ..reference.stepwise.network import Equations
from ..reference.stepwise.own_cell import OwnCell, own_cell_precision
from ..reference.tape.tape import Step
from ..spec.case import Case
from ..spec.cells.declaration import Family
from ..spec.int8_limits import FULL_OPTIONS
from ..spec.layer import Layer, cell_of, layer_options, vet_step
from ..spec.options import Effect
from ..spec.tensors import Arrays, Role, outputs_of, slot_shape, suffixes, trace_suffixes


def _options(layer: Layer) -> dict[str, Any]:
    """The options that decide the maths. One that a reference does not know is a TypeError."""
    return {name: getattr(layer, name) for name in layer_options(layer.cell, Effect.EQUATIONS)}


def equations_of(layer: Layer) -> Equations:
    """The equations of a layer whose cell is declared by its step."""
    vet_step(layer, layer.batch_size)
    cell, options = cell_of(layer), _options(layer)
    of_any_cell = {name: options.pop(name) for name in ("reverse", "empty_rows") if name in options}
    step = cast(Step, cell.equations(**options))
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


def _stepwise(layer: Layer) -> Reference:
    if not cell_of(layer).outline:
        return equations_of(layer)
    axes = {n: t.row_axis for n, t in outputs_of(layer).items() if t.role is not Role.PARAMETER}
    return OwnCell(equations_of(layer), axes)


def _attention(layer: Layer) -> Reference:
    return cast(Reference, cell_of(layer).equations(phase=layer.phase, **_options(layer)))


def _integer(layer: Layer) -> Reference:
    options = {name: value for name, value in _options(layer).items() if name in FULL_OPTIONS}
    return cast(Reference, cell_of(layer).equations(**options))


_BUILDERS = {Family.STEPWISE: _stepwise, Family.ATTENTION: _attention, Family.INTEGER: _integer}


def reference_of(layer: Layer) -> Reference:
    return _BUILDERS[cell_of(layer).family](layer)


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
    return own_cell_precision(precision, layer.data_type, outline.scans) if outline else precision


def expected_results(
    case: Case, inputs: Arrays, outputs: Arrays, on_progress: Callable[[float], None]
) -> Numbers:
    """Each output's value and budget, for a padded run."""
    return reference_of(case.layer).expectations(inputs, precision_of(case), outputs, on_progress)


def padded_results(layer: Layer, inputs: Arrays) -> Arrays:
    """Every output in float64, running freely from the first step, for padded inputs."""
    return reference_of(layer).exact(inputs)


def exact_results(layer: Layer, inputs: Arrays) -> Arrays:
    """Like `padded_results`, with inputs and outputs in the kernel's own form."""
    results = padded_results(layer, padded_inputs(layer, inputs))
    exact = {name: results[name] for name in outputs_of(layer)}
    return as_given(layer, exact, inputs)
