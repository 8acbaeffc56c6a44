"""Asks the reference: a layer's declarations in, its expected results out."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from ..data.packing import as_given, padded_inputs
from ..reference.attention.layer import Attention
from ..reference.budget.number import Numbers
from ..reference.budget.precision import OPERAND_ROUNDOFF, Precision, limits
from ..reference.int8 import QUANTISERS
from ..reference.network import Equations, expectations, free_running
from ..reference.tape.tape import Cell
from ..spec.case import Case
from ..spec.layer import Layer, cell_of, layer_options, vet_step
from ..spec.options import Effect
from ..spec.tensors import Arrays, outputs_of, slot_shape, suffixes, trace_suffixes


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
def _fed_back(step: Cell) -> Cell:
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
    return Precision(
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


def expected_results(
    case: Case, inputs: Arrays, outputs: Arrays, on_steps: Callable[[float], None]
) -> Numbers:
    """Each output's value and budget, for a padded run."""
    reference, precision = reference_of(case.layer), precision_of(case)
    if isinstance(reference, Attention):
        return reference.expectations(inputs, precision, on_steps)
    return expectations(reference, inputs, outputs, precision, on_steps)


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
