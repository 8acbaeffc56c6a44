"""Which tile holds each element of a tensor.

`counts` is closed-form, so compiling never visits elements. `owners` lists them all, and is
called only when a program runs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..ir.formats import Array, Format
from .costs import VECTOR_BYTES, ceil_div

MIN_BYTES_PER_TILE = 128  # spreading thinner would cost more in overheads than it saves


def _even_bounds(items: int, parts: int) -> Array:
    """floor(i * items / parts) for i = 0..parts, without overflowing."""
    each, spare = divmod(items, parts)
    index = np.arange(parts + 1)
    bounds: Array = index * each + index * spare // parts
    return bounds


@dataclass(frozen=True)
class Linear:
    """Consecutive runs of whole grains, starting on tile 0, like poplibs' mapTensorLinearly.

    A history has time as its first axis, so this spreads it in blocks of time.
    """

    size: int
    grain: int
    used: int

    @classmethod
    def spread(cls, size: int, grain: int, least_grains: int, tiles: int) -> "Linear":
        grains = ceil_div(size, grain)
        per_tile = ceil_div(grains, min(tiles, max(1, grains // least_grains)))
        return cls(size, grain, ceil_div(grains, per_tile))

    @classmethod
    def of(cls, size: int, type: Format, tiles: int) -> "Linear":
        grain = VECTOR_BYTES // type.bytes
        return cls.spread(size, grain, MIN_BYTES_PER_TILE // VECTOR_BYTES, tiles)

    @cached_property
    def counts(self) -> Array:
        bounds = _even_bounds(ceil_div(self.size, self.grain), self.used) * self.grain
        bounds[-1] = self.size
        return np.asarray(bounds[1:] - bounds[:-1])

    def owners(self) -> Array:
        return np.repeat(np.arange(self.used), self.counts)


@dataclass(frozen=True)
class Sharded:
    """A history cut into blocks of time, each on its own group of tiles.

    Within a group the elements are dealt out in turn, so every step is spread over the group.
    """

    size: int
    steps: int
    shards: int
    tiles: int

    @property
    def group(self) -> int:
        return self.tiles // self.shards

    @property
    def step_share(self) -> int:
        """Elements of one step that a tile holds."""
        return int(ceil_div(self.size, self.steps * self.group))

    def _shard_sizes(self) -> Array:
        return np.diff(_even_bounds(self.size, self.shards))

    @cached_property
    def counts(self) -> Array:
        rounds, spare = np.divmod(self._shard_sizes()[:, None], self.group * self.step_share)
        last_round = np.clip(spare - np.arange(self.group) * self.step_share, 0, self.step_share)
        counts: Array = (rounds * self.step_share + last_round).ravel()
        return counts

    def owners(self) -> Array:
        return np.concatenate(
            [
                shard * self.group + np.arange(size) // self.step_share % self.group
                for shard, size in enumerate(self._shard_sizes())
            ]
        )


@dataclass(frozen=True)
class Blocks:
    """A matmul's result, left where it was reduced.

    `depth` consecutive tiles compute the partial sums of one block. Each of them then finishes,
    and keeps, one run of that block's elements.
    """

    rows: int
    columns: int
    block_rows: int
    block_columns: int
    depth: int

    def _block_shapes(self) -> tuple[Array, Array]:
        def sizes(whole: int, block: int) -> Array:
            return np.minimum(block, whole - np.arange(0, whole, block))

        return sizes(self.rows, self.block_rows), sizes(self.columns, self.block_columns)

    @cached_property
    def counts(self) -> Array:
        elements = np.outer(*self._block_shapes()).reshape(-1, 1)
        run = ceil_div(elements, self.depth)
        counts: Array = np.clip(elements - np.arange(self.depth) * run, 0, run).ravel()
        return counts

    def owners(self) -> Array:
        heights, widths = self._block_shapes()
        down, row = np.divmod(np.arange(self.rows)[:, None], self.block_rows)
        across, column = np.divmod(np.arange(self.columns), self.block_columns)
        run = ceil_div(heights[down] * widths[across], self.depth)
        block = down * len(widths) + across
        owners: Array = block * self.depth + (row * widths[across] + column) // run
        return owners.ravel()


class Window(NamedTuple):
    """A rectangle of a stored matrix, as part of a view."""

    spans: tuple[range, ...]  # its rows and columns in the stored matrix
    shifts: tuple[int, ...]  # added to those, they give its rows and columns in the view

    def moved(self, axis: int, offset: int, length: int) -> "Window":
        """This window, moved along one axis and cut off where a view of that length ends."""
        spans, shifts = list(self.spans), list(self.shifts)
        shifts[axis] += offset
        span, shift = spans[axis], shifts[axis]
        spans[axis] = range(max(span.start, -shift), min(span.stop, length - shift))
        return Window(tuple(spans), tuple(shifts))

    def overlaps(self, other: "Window") -> bool:
        pairs = zip(self.spans, other.spans, strict=True)
        return all(a.start < b.stop and b.start < a.stop for a, b in pairs)


class OperandBlocks(NamedTuple):
    """A matmul's right operand, on the tiles that multiply by it, numbered as in `Blocks`.

    Where the plan splits the left operand's rows, several tiles need each block, and share it out.
    """

    block_inner: int
    block_columns: int
    splits: tuple[int, int, int]

    def counts(self, rows: range, columns: range) -> Array:
        down, depth, across = self.splits
        shares = np.minimum(np.arange(down + 1) * self._run, self.block_inner)
        row_cuts = shares[:, None] + np.arange(depth) * self.block_inner
        heights: Array = np.diff(np.clip(row_cuts, rows.start, rows.stop), axis=0)
        column_cuts = np.arange(across + 1) * self.block_columns
        widths: Array = np.diff(np.clip(column_cuts, columns.start, columns.stop))
        counts: Array = (heights[:, None, :] * widths[:, None]).ravel()
        return counts

    def owners(self, rows: range, columns: range) -> Array:
        _, depth, across = self.splits
        split, row = np.divmod(np.array(rows)[:, None], self.block_inner)
        block = row // self._run * across + np.array(columns) // self.block_columns
        owners: Array = block * depth + split
        return owners

    @property
    def _run(self) -> int:
        return int(ceil_div(self.block_inner, self.splits[0]))


@dataclass(frozen=True)
class Placed:
    """A matrix of weights, each part of which is laid out for the matmul that reads it."""

    shape: tuple[int, ...]
    parts: tuple[tuple[Window, OperandBlocks], ...]

    @cached_property
    def counts(self) -> Array:
        each = [blocks.counts(*_in_view(window)) for window, blocks in self.parts]
        counts = np.zeros(max(map(len, each)), np.int64)
        for part in each:
            counts[: len(part)] += part
        return counts[: np.flatnonzero(counts)[-1] + 1]

    def owners(self) -> Array:
        owners = np.empty(self.shape, np.int64)
        for window, blocks in self.parts:
            place = tuple(slice(span.start, span.stop) for span in window.spans)
            owners[place] = blocks.owners(*_in_view(window))
        return owners.ravel()


def _in_view(window: Window) -> list[range]:
    return [range(span.start + by, span.stop + by) for span, by in zip(*window, strict=True)]


# Each `counts` starts at tile 0 and may stop before the last tile.
TileMapping = Linear | Sharded | Blocks | Placed
