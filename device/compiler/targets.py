"""The machines that a graph can be compiled for.

Tiles and bytes are those of tutorials/poplar/tut4_profiling in graphcore/tutorials. The clocks are
inferred: at 64 multiply-adds a cycle on each tile, they give the advertised 250 and 280 TFLOP/s.
"""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    clock_hz: float
    tile_by_tile: bool = False  # which engine runs it; these targets also saturate half
    ipus: int = 1
    tiles_per_ipu: int = 1472
    bytes_per_tile: int | None = 638_976  # None: no limit

    @property
    def tiles(self) -> int:
        return self.ipus * self.tiles_per_ipu


TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        Target("Cpu", 1.33e9, tiles_per_ipu=1, bytes_per_tile=None),
        Target("IpuModel2", 1.33e9),
        Target("IpuModel21", 1.5e9),
        Target("Sim2", 1.33e9, tile_by_tile=True),
        Target("Sim21", 1.5e9, tile_by_tile=True),
    )
}
