"""Faults that can be planted in the device, to show that the verdict notices them."""

from dataclasses import replace

from .program import Program


def drop_exchange(program: Program, node_name: str, tile: int) -> Program:
    """The tile receives nothing in the exchange before the named operation."""
    nodes = [node for node in program.exchanged if node.name == node_name]
    return replace(program, missed_exchanges=frozenset((node, tile) for node in nodes))


def corrupt_tile(program: Program, tile: int) -> Program:
    """Everything that the tile computes has one bit wrong."""
    return replace(program, corrupt_tiles=frozenset({tile}))
