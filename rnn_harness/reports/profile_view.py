"""Prints the device's profile."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console

from .terminal import plain_table

_HISTOGRAM_BINS = 8
_BAR_WIDTH = 40


def show_profile(console: Console, profile: Mapping[str, Any]) -> None:
    def section(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        table = plain_table(*columns)
        table.show_header = any(column.strip(">") for column in columns)
        for row in rows:
            table.add_row(*(f"{cell:,}" if isinstance(cell, int) else cell for cell in row))
        console.print(title, style="bold underline")
        console.print(table)
        console.print()

    target, graph, memory, cycles = (
        profile[key] for key in ("target", "graph", "memory", "cycles")
    )
    tiles = target["ipus"] * target["tiles_per_ipu"]
    section("Target", ("", ">"), [
        ("Device type", target["name"]),
        ("Number of IPUs", target["ipus"]),
        ("Tiles per IPU", target["tiles_per_ipu"]),
        ("Total tiles", tiles),
        ("Bytes per tile", target["bytes_per_tile"]),
        ("Clock speed", f"{target['clock_hz'] / 1e9:g} GHz"),
    ])  # fmt: skip
    section("Graph", ("", ">"), [
        ("Operations", graph["operations"]),
        ("Variables", graph["variables"]),
        ("Compute sets", graph["compute_sets"]),
    ])  # fmt: skip
    columns = ("matmul", "rows x inner x columns", "splits", ">passes", "partials", "result")
    section("Matmul plans", columns, [
        (m["name"], _by(m["shape"]), _by(m["splits"]), m["passes"], m["partials"], m["result"])
        for m in graph["matmuls"]
    ])  # fmt: skip
    title = f"Memory by tile ({memory['total_bytes']:,} bytes in all; {memory['fit']})"
    section(title, (">bytes up to", ">tiles", ""), _histogram(memory["bytes_by_tile"]))
    section("Fullest tiles", (">tile", ">bytes", "largest tensors at the peak"), [
        (str(t["tile"]), t["bytes"], ", ".join(f"{n} {size:,}" for n, size in t["contents"][:3]))
        for t in memory["fullest_tiles"]
    ])  # fmt: skip
    title = f"Cycles by kind ({cycles['total'] / target['clock_hz'] * 1e6:,.1f} microseconds)"
    section(title, ("", ">", ">"), [
        (kind, count, f"{count / cycles['total']:.0%}") for kind, count in cycles.items()
    ])  # fmt: skip
    section("Execution steps", ("kind", "step", ">cycles", ">times", ">tiles"), [
        (s["kind"], s["name"], s["cycles"], s["times"], s["tiles"]) for s in profile["steps"]
    ])  # fmt: skip


def _by(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes))


def _histogram(bytes_by_tile: Sequence[int]) -> list[tuple[int, int, str]]:
    width = -(-max(bytes_by_tile) // _HISTOGRAM_BINS)
    counts = np.bincount(-(-np.array(bytes_by_tile) // width)).tolist()  # bin 0: unused tiles
    return [
        (position * width, count, "#" * -(-_BAR_WIDTH * count // max(counts)))
        for position, count in enumerate(counts)
        if count
    ]
