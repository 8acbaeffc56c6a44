"""Engines run a compiled program. They share all arithmetic, and differ in how data moves."""

from ..compiler.program import Program
from ..ir.formats import Rounder
from .interpreter import Engine
from .tiled import TiledEngine
from .vectorised import VectorisedEngine


def engine_for(program: Program, stochastic: bool = False, seed: int = 0) -> Engine:
    rounder = Rounder(stochastic, seed, saturate=program.target.tile_by_tile)
    # A fault in one tile shows only on the engine that keeps the tiles apart.
    if program.target.tile_by_tile or program.missed_exchanges or program.corrupt_tiles:
        return TiledEngine(program, rounder)
    return VectorisedEngine(program, rounder)
