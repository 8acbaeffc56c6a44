"""A compiled program's profile, as plain data, and its trace for Perfetto."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..ir.ops import Kind, kind_of
from .memory import Memory
from .program import Program, Repeat, Step

PROFILE_FORMAT = 1
_FULLEST_TILES = 5
_TRACED_ITERATIONS = 8  # of each loop; the rest appear as one slice


def _flatten(steps: Sequence[Step | Repeat], times: int = 1) -> Iterator[tuple[Step, int]]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from _flatten(step.steps, times * step.times)
        else:
            yield step, times


def profile(program: Program, memory: Memory) -> dict[str, Any]:
    target, nodes = program.target, list(program.graph.walk())
    steps = list(_flatten(program.steps))
    cycles = dict.fromkeys(("compute", "exchange", "sync"), 0)
    for step, times in steps:
        cycles[step.kind] += step.cycles * times
    fullest = [int(tile) for tile in np.argsort(-memory.peaks, stable=True)[:_FULLEST_TILES]]
    return {
        "format": PROFILE_FORMAT,
        "target": {
            "name": target.name,
            "ipus": target.ipus,
            "tiles_per_ipu": target.tiles_per_ipu,
            "bytes_per_tile": target.bytes_per_tile,
            "clock_hz": target.clock_hz,
        },
        "graph": {
            "operations": sum(kind_of(node) not in (Kind.VIEW, Kind.EMIT) for node in nodes),
            "variables": len(program.mappings),
            "compute_sets": sum(step.kind == "compute" for step, _ in steps),
            "matmuls": [
                {
                    "name": node.name,
                    "shape": list(plan.matmul[:3]),
                    "splits": list(plan.splits),
                    "passes": plan.passes,
                    "partials": plan.matmul.partials.name,
                    "result": node.output.type.name,
                }
                for node, plan in program.plans.items()
            ],
            "text": str(program.graph),
        },
        "memory": {
            "fit": memory.fit,
            "total_bytes": sum(memory.peaks.tolist()),
            "bytes_by_tile": memory.peaks.tolist(),
            "fullest_tiles": [
                {"tile": tile, "bytes": int(memory.peaks[tile]), "contents": memory.contents(tile)}
                for tile in fullest
                if memory.peaks[tile]
            ],
        },
        "cycles": {"total": program.cycles, **cycles},
        "compute_cycles_by_tile": _compute_cycles_by_tile(steps, target.tiles),
        "steps": [{**step._asdict(), "times": times} for step, times in steps],
    }


def _compute_cycles_by_tile(steps: list[tuple[Step, int]], tiles: int) -> list[float]:
    """Every step runs on the first so-many tiles, each taken to be busy throughout."""
    busy = np.zeros(tiles)
    for step, times in steps:
        if step.kind == "compute":
            busy[: step.tiles] += float(step.cycles * times)
    return [float(cycles) for cycles in busy]


def _microseconds(nanoseconds: int) -> float:
    """Rounds up a little, as Perfetto multiplies by 1000 and truncates 1.001 to 1000 ns."""
    time = nanoseconds / 1000
    return time + 2 * math.ulp(time) if nanoseconds else time


def trace(program: Program) -> dict[str, Any]:
    """The steps in Chrome's trace event format, with each loop as a slice around its steps."""
    microseconds = 1e6 / program.target.clock_hz
    events: list[dict[str, Any]] = []

    def add(name: str, category: str, start: int, cycles: int, **details: int) -> None:
        # Viewers keep whole nanoseconds; rounding both ends first keeps the slices nested.
        begin, end = (round(time * microseconds * 1000) for time in (start, start + cycles))
        times = {"ts": _microseconds(begin), "dur": _microseconds(end - begin)}
        place = {"ph": "X", "pid": 0, "tid": 0, **times}
        events.append(
            {"name": name, "cat": category, **place, "args": {"cycles": cycles, **details}}
        )

    def play(steps: Sequence[Step | Repeat], now: int) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                add(step.name, "loop", now, step.cycles, times=step.times)
                each, shown = step.cycles // step.times, min(step.times, _TRACED_ITERATIONS)
                for iteration in range(shown):
                    play(step.steps, now + iteration * each)
                if rest := step.times - shown:
                    add(f"{rest} more iterations", "loop", now + shown * each, rest * each)
            else:
                add(f"{step.kind} {step.name}", step.kind, now, step.cycles, tiles=step.tiles)
            now += step.cycles

    play(program.steps, 0)
    return {"traceEvents": events, "displayTimeUnit": "ns", "metadata": {"format": PROFILE_FORMAT}}
