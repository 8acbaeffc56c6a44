"""What this computer allows. A run that would not fit its memory is refused before it starts."""

import math
import os
from contextlib import suppress

from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.layer import cell_of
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
    width = layer.input_size + cells * cell_of(layer).width(layer)
    data = _BYTES_PER_SEQUENCE_ELEMENT * layer.sequence_size * layer.batch_size * width
    data += _BYTES_PER_PARAMETER * sum(
        math.prod(t.shape) for t in having(layer, Role.PARAMETER).values()
    )
    if case.device.target.tile_by_tile:
        data *= _TILE_BY_TILE_FACTOR
    steps = layer.sequence_size * cells * max(1, len(layer.cell_order))
    return _BYTES_AT_START + data + _BYTES_PER_STEP * steps + _program_bytes(case)


def _program_bytes(case: Case) -> int:
    layer = case.layer
    loops = layer.num_layers * layer.directions
    if layer.packed and layer.with_real_time_steps:  # one loop for each distinct length
        loops *= min(layer.sequence_size, layer.batch_size)
    elif layer.packed:
        loops *= max(1, len(set(layer.variable_time_steps)))
    for_tiles = _BYTES_PER_LOOP_AND_TILE * case.device.target.tiles
    return loops * (_BYTES_PER_LOOP + for_tiles)


def check_host_memory(case: Case) -> None:
    needed, limit = memory_needed(case), memory_limit()
    if needed > limit:
        raise BadInput(
            f"this run needs about {needed / 2**30:,.1f} GiB of host memory, and the limit is "
            f"{limit / 2**30:,.1f} GiB ({USABLE_SHARE:.0%} of what this computer allows); lower "
            "the sizes, or use --compile-only"
        )
