"""Refuses a run that would not fit this computer's memory, before it allocates any."""

import math
import os
from contextlib import suppress
from pathlib import Path

from .case import Case
from .errors import BadInput
from .tensors import parameter_shapes

USABLE_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 8 * 2**30  # where the system does not say

# Measured peaks, rounded up: bytes for each element of the sequences and of the parameters.
_BYTES_PER_ELEMENT = 130
_BYTES_PER_STEP = 3000  # the bookkeeping of one step of one cell, however narrow
_TILE_BY_TILE_FACTOR = 2


def memory_limit() -> int:
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return int(USABLE_SHARE * min((size for size in limits if size > 0), default=_ASSUMED_BYTES))


def memory_needed(case: Case) -> int:
    layer = case.layer
    cells = layer.num_layers * layer.directions
    width = layer.input_size + cells * (layer.gate_width + layer.output_size)
    elements = layer.sequence_size * layer.batch_size * width
    elements += sum(math.prod(shape) for shape in parameter_shapes(layer).values())
    if case.device.target.tile_by_tile:
        elements *= _TILE_BY_TILE_FACTOR
    steps = layer.sequence_size * cells * max(1, len(layer.cell_order))
    return _BYTES_PER_ELEMENT * elements + _BYTES_PER_STEP * steps


def check_host_memory(case: Case) -> None:
    needed, limit = memory_needed(case), memory_limit()
    if needed > limit:
        raise BadInput(
            f"this run needs about {needed / 2**30:,.1f} GiB of host memory, and the limit is "
            f"{limit / 2**30:,.1f} GiB ({USABLE_SHARE:.0%} of what this computer allows); lower "
            "the sizes, or use --compile-only"
        )
