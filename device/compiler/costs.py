"""What each kind of step costs, in tile cycles: as long as its slowest tile takes.

The formulas take integers or arrays of them, so the planner can price many plans at once. They are
simplified from poplibs' lib/poplin/PerformanceEstimation.hpp, and its estimators in popops and
popnn. They leave out host transfers, contention in the exchange, code, stacks and alignment.
"""

from typing import Any

import numpy as np

from ..ir.formats import FLOAT, Format
from .targets import Target

Count = Any  # an integer, or an array of them

WORKERS = 6  # threads that share a tile, taking turns
VECTOR_BYTES = 8
EXCHANGE_BYTES_PER_CYCLE = 4  # poplibs' lib/poplin/ExchangeEstimator.hpp
SYNC_CYCLES = 90  # poplibs' lib/popnn/CTCLossPlan.cpp
GLOBAL_SYNC_CYCLES = 600  # crates/ipu-codegen/src/cost.rs of github.com/osmarks/ipu-stack
COPY_CALL_CYCLES = 288  # the same file
LINK_BYTES_PER_SECOND = 4 * 0.85 * 128 * 2**30 / 8  # all of one chip's links together

# The only two constants that are fitted, on every other matmul row of poplibs' benchmark results.
# After changing the model, refit them with `python -m benchmarks.cost_model CSV --fit`.
EXCHANGE_SETUP_CYCLES = 720  # whatever an exchange costs beyond its sync and its bytes
RESERVED_BYTES = 300  # on every tile in use, for all that is not a tensor


def ceil_div(a: Count, b: Count) -> Count:
    return -(-a // b)


def inner_group(type: Format) -> int:
    """Inner elements that the matrix unit takes in one pass."""
    return 32 // type.bytes


def matrix_units(type: Format, partials: Format) -> int:
    return 8 if type != FLOAT and partials == FLOAT else 16


def matmul_cycles(rows: Count, inner: Count, columns: Count, type: Format, units: int) -> Count:
    per_worker = ceil_div(rows, WORKERS)
    work = 22 + 8 * per_worker if type == FLOAT else 19 + 4 * per_worker
    one_pass = 18 + ceil_div(columns, units) * (25 + 2 * units + WORKERS * work)
    return 80 + ceil_div(inner, inner_group(type)) * one_pass


def elementwise_cycles(elements: Count, type: Format, per_vector: int = 3) -> Count:
    vectors = ceil_div(elements * type.bytes, WORKERS * VECTOR_BYTES)
    return 10 + WORKERS * (42 + per_vector * vectors)


def copy_cycles(size_bytes: Count) -> Count:
    return COPY_CALL_CYCLES + ceil_div(size_bytes, VECTOR_BYTES)


def reduction_fan_in(depth: Count, stages: Count) -> Count:
    """How many partial sums a stage adds up, so that this many stages leave one."""
    return np.ceil(depth ** (1 / stages) - 1e-9).astype(np.int64)


def reduction_stages(depth: Count) -> Count:
    """How many stages add up this many tiles' sums, as in lib/poplin/ConvReducePlan.cpp."""
    return 1 * (depth > 1) + (depth >= 16) + (depth >= 125)


def reduction_cycles(outputs: Count, depth: Count, partials: Format) -> Count:
    return WORKERS * (32 + ceil_div(outputs * partials.bytes, WORKERS * 16) * (2 * depth + 7))


def sync_cycles(tiles: Count, target: Target) -> Count:
    return SYNC_CYCLES + (GLOBAL_SYNC_CYCLES - SYNC_CYCLES) * (tiles > target.tiles_per_ipu)


def on_chip_exchange_cycles(busiest_bytes: Count) -> Count:
    return EXCHANGE_SETUP_CYCLES + ceil_div(busiest_bytes, EXCHANGE_BYTES_PER_CYCLE)


def exchange_cycles(
    busiest_bytes: Count, total_bytes: Count, tiles: Count, target: Target
) -> Count:
    """An exchange among the first `tiles` tiles lasts until the busiest one has finished.

    Where they span several chips, an even share of the data also has to cross the links.
    """
    cycles = on_chip_exchange_cycles(busiest_bytes)
    if target.ipus == 1:
        return cycles
    chips = ceil_div(tiles, target.tiles_per_ipu)
    seconds = total_bytes * (1 - 1 / chips) / chips / LINK_BYTES_PER_SECOND
    return cycles + np.ceil(seconds * target.clock_hz).astype(np.int64)
