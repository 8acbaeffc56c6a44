"""Estimates how much of this computer's memory a case needs."""

import math

from ..device.models.recurrence import steps_per_checkpoint
from ..spec.case import Case
from ..spec.cells.declaration import Family
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Role, having

# Measured peaks of resident memory, rounded up. tests/host/test_host_memory.py holds them.
_BYTES_AT_START = 64 * 2**20  # Python and numpy
_BYTES_PER_SEQUENCE_ELEMENT = 220
_BYTES_PER_PARAMETER = 160
_BYTES_PER_STEP = 3000  # the bookkeeping of one step of one cell, however narrow
_TILE_BY_TILE_FACTOR = 2
# The compiled program: each loop has its own nodes and their mappings.
_BYTES_PER_LOOP = 600_000
_BYTES_PER_LOOP_AND_TILE = 200
# Linear attention. The budget's samples of one chunk are twice as large for float data.
_BYTES_PER_KEY_OR_VALUE = 260  # for each element, at every step
_BYTES_PER_CHUNK_ELEMENT = 450  # for the same, in one chunk
_BYTES_PER_PAIR_OF_STEPS = 170  # in one chunk
_BYTES_PER_STATE_ELEMENT = 420
_BYTES_PER_STATE_ELEMENT_AND_STEP = 1.25  # the reference's checkpoints
_STATES_PER_STEP, _STATES_PER_LOOP = 3, 40  # what the device keeps, and works on
_BYTES_TO_TRACE, _BYTES_TILE_BY_TILE = 10, 30  # an element: to find a failure's tile; to run


def memory_needed(case: Case) -> int:
    layer = case.layer
    cells = layer.num_layers * layer.directions
    data = _DATA_BYTES[cell_of(layer).family](case)
    steps = layer.sequence_size * cells * max(1, len(layer.cell_order))
    per_loop = _BYTES_PER_LOOP + _BYTES_PER_LOOP_AND_TILE * case.device.target.tiles
    return _BYTES_AT_START + data + _BYTES_PER_STEP * steps + per_loop * _loops(layer)


def _stepwise_bytes(case: Case) -> int:
    layer = case.layer
    cells = layer.num_layers * layer.directions
    width = layer.input_size + cells * cell_of(layer).width(layer)
    data = _BYTES_PER_SEQUENCE_ELEMENT * layer.sequence_size * layer.batch_size * width
    parameters = having(layer, Role.PARAMETER).values()
    data += _BYTES_PER_PARAMETER * sum(math.prod(tensor.shape) for tensor in parameters)
    return data * _TILE_BY_TILE_FACTOR if case.device.target.tile_by_tile else data


def _attention_bytes(case: Case) -> int:
    layer, steps = case.layer, case.layer.sequence_size
    heads = layer.batch_size * max(layer.query_heads, layer.value_heads)
    width = layer.key_size + layer.value_size + 2  # with g and beta
    state = heads * layer.key_size * layer.value_size
    chunk = 1 << (min(steps, max(16, layer.chunk_size)) - 1).bit_length()
    sequences = _BYTES_PER_KEY_OR_VALUE * steps * heads * width
    samples = heads * chunk * (_BYTES_PER_CHUNK_ELEMENT * width + _BYTES_PER_PAIR_OF_STEPS * chunk)
    samples += _BYTES_PER_STATE_ELEMENT * state
    reference = samples * (2 if layer.data_type == "float" else 1)
    reference += int(_BYTES_PER_STATE_ELEMENT_AND_STEP * steps * state)
    if case.user.name:
        return sequences + reference
    group = steps_per_checkpoint(steps)
    loops = _loops(layer) * (2 if steps > group else 1)  # whole groups, and the rest
    for_backward = steps // group + _STATES_PER_STEP * min(steps, loops * group)
    kept = 0 if layer.phase == "fwd" else for_backward
    tiled = case.device.target.tile_by_tile or case.device.inject_fault is not None
    per_element = _BYTES_TILE_BY_TILE if tiled else _BYTES_TO_TRACE
    device = per_element * state * (kept + _STATES_PER_LOOP * loops)
    return sequences + max(reference, device)


_DATA_BYTES = {
    Family.STEPWISE: _stepwise_bytes,
    Family.ATTENTION: _attention_bytes,
    Family.INTEGER: _stepwise_bytes,
}


def _loops(layer: Layer) -> int:
    loops = layer.num_layers * layer.directions
    if layer.packed and layer.with_real_time_steps:  # one loop for each distinct length
        loops *= min(layer.sequence_size, layer.batch_size)
    elif layer.packed:
        loops *= max(1, len(set(layer.variable_time_steps)))
    return loops
