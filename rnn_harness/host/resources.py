"""What this computer allows. A run that would not fit its memory is refused before it starts."""

import math
import os
from contextlib import suppress

from ..device.models.recurrence import steps_per_checkpoint
from ..spec.case import Case
from ..spec.cells.attention import LINEAR_ATTENTION
from ..spec.errors import BadInput
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Role, having
from . import cgroups

USABLE_SHARE = 0.8
_ASSUMED_BYTES = 8 * 2**30  # where the system does not say

# Measured peaks of resident memory, rounded up. tests/data/test_host_memory.py holds them.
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
_BYTES_PER_DEVICE_ELEMENT = 10, 30  # to find a failure's tile; and to run tile by tile


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min([cores or 1, *cgroups.core_limits()]))


def memory_limit() -> int:
    limits = list(cgroups.memory_limits())
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return int(USABLE_SHARE * min((size for size in limits if size > 0), default=_ASSUMED_BYTES))


def memory_needed(case: Case) -> int:
    layer = case.layer
    cells = layer.num_layers * layer.directions
    data = _attention_bytes(case) if layer.cell == LINEAR_ATTENTION.name else _data_bytes(case)
    steps = layer.sequence_size * cells * max(1, len(layer.cell_order))
    return _BYTES_AT_START + data + _BYTES_PER_STEP * steps + _program_bytes(case)


def _data_bytes(case: Case) -> int:
    layer = case.layer
    cells = layer.num_layers * layer.directions
    width = layer.input_size + cells * cell_of(layer).width(layer)
    data = _BYTES_PER_SEQUENCE_ELEMENT * layer.sequence_size * layer.batch_size * width
    data += _BYTES_PER_PARAMETER * sum(
        math.prod(t.shape) for t in having(layer, Role.PARAMETER).values()
    )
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
    kept = (
        0 if layer.phase == "fwd" else steps // group + _STATES_PER_STEP * min(steps, loops * group)
    )
    tiled = case.device.target.tile_by_tile or case.device.inject_fault is not None
    device = _BYTES_PER_DEVICE_ELEMENT[tiled] * state * (kept + _STATES_PER_LOOP * loops)
    return sequences + max(reference, device)


def _loops(layer: Layer) -> int:
    loops = layer.num_layers * layer.directions
    if layer.packed and layer.with_real_time_steps:  # one loop for each distinct length
        loops *= min(layer.sequence_size, layer.batch_size)
    elif layer.packed:
        loops *= max(1, len(set(layer.variable_time_steps)))
    return loops


def _program_bytes(case: Case) -> int:
    for_tiles = _BYTES_PER_LOOP_AND_TILE * case.device.target.tiles
    return _loops(case.layer) * (_BYTES_PER_LOOP + for_tiles)


def check_host_memory(case: Case) -> None:
    needed, limit = memory_needed(case), memory_limit()
    if needed > limit:
        raise BadInput(
            f"this run needs about {needed / 2**30:,.1f} GiB of host memory, and the limit is "
            f"{limit / 2**30:,.1f} GiB ({USABLE_SHARE:.0%} of what this computer allows); lower "
            "the sizes, or use --compile-only"
        )
