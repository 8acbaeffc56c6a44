"""Sequences that were saved as the data of a PackedSequence: step by step, longest row first."""

from functools import partial

import numpy as np

from ..spec.cells.declaration import CellSpec
from ..spec.errors import BadInput
from ..spec.tensors import Array, Name, Role
from .infer_layer import whole_numbers
from .stored import Entries, Stored

PACKING = ("batch_sizes", "sorted_indices", "unsorted_indices")


def unpacked(entries: Entries, cell: CellSpec, batch_first: bool) -> Entries:
    """Padded, with `lengths`, and with the rows in the order that the states have."""
    sizes = whole_numbers(entries, "batch_sizes", "S")
    first = cell.sequences[0].stem
    if not sizes.size or sizes[-1] < 1 or (np.diff(sizes) > 0).any():
        raise BadInput("batch_sizes must be above 0 and never rise, as a PackedSequence's do")
    steps, batch, total = len(sizes), int(sizes[0]), int(sizes.sum())
    if first not in entries or entries[first].shape[:1] != (total,):
        raise BadInput(f"with batch_sizes, {first} must be a PackedSequence's {total} rows of data")
    order = _order(entries, batch)
    lengths = np.empty(batch, np.int64)
    lengths[order] = np.searchsorted(-sizes, -np.arange(batch))
    if "lengths" in entries and not np.array_equal(whole_numbers(entries, "lengths", "B"), lengths):
        raise BadInput("lengths disagrees with batch_sizes; add sorted_indices, or remove lengths")

    ours = {name: entry for name, entry in entries.items() if name not in PACKING}
    per_step = Role.SEQUENCE, Role.OUTPUT, Role.TRACE
    stems = {stem for role in per_step for back in (False, True) for stem in role.stems(cell, back)}
    pad = partial(_padded, sizes, order, batch_first)
    for name, entry in ours.items():
        if Name.parse(name).stem in stems and entry.shape[:1] == (total,):
            outer = (batch, steps) if batch_first else (steps, batch)
            ours[name] = entry.changed((*outer, *entry.shape[1:]), pad)
    return ours | {"lengths": Stored.of("lengths", lengths)}


def _order(entries: Entries, batch: int) -> Array:
    """The row of the batch that stands at each place of a packed step."""
    orders = []
    for name in (name for name in PACKING[1:] if name in entries):
        indices = whole_numbers(entries, name, "B")
        if len(indices) != batch or not np.array_equal(np.sort(indices), np.arange(batch)):
            raise BadInput(f"{name} must name each of the {batch} rows once")
        orders.append(indices if name == "sorted_indices" else np.argsort(indices))
    if orders and not np.array_equal(orders[0], orders[-1]):
        raise BadInput("unsorted_indices does not undo sorted_indices; remove the wrong one")
    return orders[0] if orders else np.arange(batch)


def _padded(sizes: Array, order: Array, batch_first: bool, data: Array) -> Array:
    steps, places = np.nonzero(np.arange(len(order)) < sizes[:, None])
    padded = np.zeros((len(sizes), len(order), *data.shape[1:]), data.dtype)
    padded[steps, order[places]] = data
    return padded.swapaxes(0, 1) if batch_first else padded
