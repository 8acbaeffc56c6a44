"""Chooses how to split a matmul over the tiles: the fewest cycles under a memory cap."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..ir.formats import Array, Format
from . import costs
from .costs import Count, ceil_div
from .mapping import Blocks, OperandBlocks
from .targets import Target

DEFAULT_MEMORY_PROPORTION = 0.6
_PASSES = (1, 2, 4, 8, 16, 32, 64)


class Matmul(NamedTuple):
    rows: int
    inner: int
    columns: int
    type: Format
    partials: Format


class Price(NamedTuple):
    """Cycles of each step of one pass or round, and each tile's temporary bytes."""

    sync: Count
    gather: Count
    multiply: Count
    reductions: list[tuple[Count, Count]]  # each stage's exchange and additions; 0 if it has none
    cast: Count
    temporary_bytes: Count


class Plan(NamedTuple):
    """Each tile multiplies one block. While searching, the fields are arrays of candidates."""

    matmul: Matmul
    block_rows: Count
    block_inner: Count
    block_columns: Count
    transposed: bool = False  # the matrix unit holds rows and streams columns
    passes: int = 1  # a tile works through its block in this many parts, to save memory
    placed: bool = False  # the right operand was loaded as `right_mapping` says
    inner_at_once: int = 0  # how much of its block's inner elements a tile fetches; 0 for all

    @property
    def splits(self) -> tuple[Count, Count, Count]:
        """How many ways the rows, the inner dimension and the columns are divided."""
        rows, inner, columns = self.matmul[:3]
        return (
            ceil_div(rows, self.block_rows),
            ceil_div(inner, self.block_inner),
            ceil_div(columns, self.block_columns),
        )

    @property
    def depth(self) -> Count:
        return self.splits[1]

    @property
    def tiles(self) -> Count:
        return math.prod(self.splits)

    @property
    def rounds(self) -> Count:
        """How often a pass fetches operands, and adds their product to its partial sums."""
        return ceil_div(self.block_inner, self.inner_at_once) if self.inner_at_once else 1

    @property
    def stationary(self) -> Count:
        """Whether each tile already has all that it needs of the right operand."""
        return self.placed & (self.splits[0] == 1)

    def right_mapping(self) -> OperandBlocks:
        return OperandBlocks(self.block_inner, self.block_columns, self.splits)

    def mapping(self) -> Blocks:
        rows, _, columns = self.matmul[:3]
        return Blocks(rows, columns, self.block_rows, self.block_columns, self.depth)

    def for_rows(self, rows: int) -> "Plan":
        """The same order of summation, and as many tiles at most, for fewer rows."""
        block_rows = ceil_div(rows, self.splits[0])
        matmul = self.matmul._replace(rows=rows)
        # A block that was shared out stays so, even if the rows are now too few to split.
        return self._replace(matmul=matmul, block_rows=block_rows, placed=self.stationary)

    def repeated_along(self, inner: int) -> "Plan":
        """The same tiles and temporaries, for a longer inner dimension."""
        block_inner = min(inner, ceil_div(inner, self.matmul.inner) * self.block_inner)
        matmul = self.matmul._replace(inner=inner)
        return self._replace(matmul=matmul, block_inner=block_inner, inner_at_once=self.block_inner)

    def price(self, target: Target) -> Price:
        rows, inner, columns, type, partials = self.matmul
        down, depth, across = self.splits
        tiles = down * depth * across
        m, k, n = self.block_rows, self.inner_at_once or self.block_inner, self.block_columns
        if self.transposed:
            m, n, across = n, m, down
        if self.passes > 1:
            m, n = (
                np.where(m > n, ceil_div(m, self.passes), m),
                np.where(m > n, n, ceil_div(n, self.passes)),
            )
        streamed, held, sums = m * k * type.bytes, k * n * type.bytes, m * n * partials.bytes
        fetched = 1 - self.stationary
        if self.transposed:
            streamed = streamed * fetched
        else:
            held = held * fetched
        received = held + streamed // (2 - across % 2)  # a pair of tiles can share one transfer
        operands = (rows + columns * fetched) * inner * type.bytes / (self.passes * self.rounds)
        stored = costs.elementwise_cycles(m * n, partials, per_vector=1)
        return Price(
            sync=costs.sync_cycles(tiles, target),
            gather=costs.exchange_cycles(received, operands, tiles, target),
            multiply=costs.matmul_cycles(m, k, n, type, costs.matrix_units(type, partials)),
            reductions=list(_reductions(m * n, depth, partials)),
            cast=stored * (depth == 1) * (partials != type),
            # The operands are dead by the time that other tiles' sums arrive.
            temporary_bytes=sums + np.maximum(streamed + held, sums * (depth > 1)),
        )

    def cycles(self, price: Price) -> Count:
        reducing = sum(price.sync * (share > 0) + share + add for share, add in price.reductions)
        summing = self.rounds * (price.sync + price.gather + price.multiply)
        return self.passes * (summing + reducing + price.cast)


def _reductions(sums: Count, depth: Count, partials: Format) -> Iterator[tuple[Count, Count]]:
    """Each of `depth` tiles starts with this many sums, and every stage leaves it fewer."""
    stages = costs.reduction_stages(depth)
    fan_in = costs.reduction_fan_in(depth, np.maximum(stages, 1))
    for stage in range(np.max(stages)):
        share = costs.on_chip_exchange_cycles(sums * partials.bytes)
        sums = ceil_div(sums, fan_in)
        add = costs.reduction_cycles(sums, fan_in, partials)
        yield share * (stage < stages), add * (stage < stages)


@lru_cache(maxsize=1024)
def plan_matmul(
    matmul: Matmul, target: Target, memory_proportion: float, placed: bool = False
) -> Plan:
    """The fastest plan within the cap; failing that, the one that needs least memory.

    With `placed`, the caller will lay the right operand out to suit the plan.
    """
    cap = memory_proportion * target.bytes_per_tile if target.bytes_per_tile else np.inf
    families = list(_candidates(matmul, target.tiles))
    fastest: list[tuple[float, Plan]] = []
    smallest: list[tuple[float, Plan]] = []
    for passes in _PASSES:
        cap_matters = False
        for family in families:
            family = family._replace(passes=passes, placed=placed)
            price = family.price(target)
            cycles = family.cycles(price)
            fits = price.temporary_bytes <= cap
            cap_matters |= not fits[np.argmin(cycles)]
            if fits.any():
                fastest.append(_best(family, np.where(fits, cycles, np.inf)))
            smallest.append(_best(family, price.temporary_bytes))
        if not cap_matters:
            break  # more passes would only add cycles
    return min(fastest or smallest, key=lambda scored: scored[0])[1]


def _best(family: Plan, scores: Array) -> tuple[float, Plan]:
    index = np.argmin(scores)
    return float(scores[index]), family._replace(
        block_rows=int(family.block_rows[index]),
        block_inner=int(family.block_inner[index]),
        block_columns=int(family.block_columns[index]),
    )


def _block_sizes(length: int, grain: int, tiles: int) -> Array:
    """The block sizes worth trying, largest first: all for few splits, a sample for many."""
    grains = ceil_div(length, grain)
    most = min(grains, tiles)
    splits = {*range(1, min(most, 32) + 1), most}
    splits.update(int(32 * 1.1**power) for power in range(int(math.log(most / 32, 1.1)) + 1))
    sizes = {min(length, ceil_div(grains, split) * grain) for split in splits if split <= most}
    return np.array(sorted(sizes, reverse=True))


def _candidates(matmul: Matmul, tiles: int) -> Iterator[Plan]:
    """Plans that fit on the tiles, as one family for each way to feed the matrix unit."""
    rows, inner, columns, type, partials = matmul
    units = costs.matrix_units(type, partials)
    k = _block_sizes(inner, costs.inner_group(type), tiles)
    for transposed in (False, True):
        m = _block_sizes(rows, units if transposed else 1, tiles)
        n = _block_sizes(columns, 1 if transposed else units, tiles)
        needed = Plan(matmul, m[:, None, None], k[:, None], n).tiles
        i, j, h = np.nonzero(needed <= tiles)
        yield Plan(matmul, m[i], k[j], n[h], transposed)
