"""Compares the device's cycles and memory with Poplar's own estimates: `make cost-model`.

It exits with 1 if a target is missed. docs/measurements.md explains the method.
"""

import argparse
import csv
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple
from unittest import mock

from rnn_harness.cli.syntax import read_flags
from rnn_harness.device.autodiff.gradients import gradients
from rnn_harness.device.compiler import costs
from rnn_harness.device.compiler.lowering import CompileOptions, compile_graph
from rnn_harness.device.compiler.memory import Memory
from rnn_harness.device.compiler.planner import plan_matmul
from rnn_harness.device.compiler.targets import TARGETS
from rnn_harness.device.ir.builder import Builder
from rnn_harness.device.ir.formats import FORMATS
from rnn_harness.device.ir.graph import Graph
from rnn_harness.device.models.training import sgd
from rnn_harness.device.passes import PASSES
from rnn_harness.kernels.simulated import SimulatedDevice, summarise
from rnn_harness.poplibs.tools import upstream_flags
from rnn_harness.spec.command import case_flags, case_from

MK2 = TARGETS["IpuModel2"]
GEMM, FULLY_CONNECTED = "general_matrix_multiply", "fully_connected_layer"
LAYERS = {"lstm_layer": "lstm", "gru_layer": "gru"}  # the cell that each of these tools runs

MEDIAN_CYCLE_ERROR = 0.10
LAYER_CYCLE_ERROR = 0.25
LAYER_MEMORY_FACTOR = 1.5
MEDIAN_MEMORY_FACTOR = 1.3

# The fitted constants of device/compiler/costs.py: to which quantity, and from which values.
FITTED = {
    "EXCHANGE_SETUP_CYCLES": ("cycles", range(0, 1201, 20)),
    "RESERVED_BYTES": ("memory", range(0, 1201, 20)),
}


class Cost(NamedTuple):
    cycles: float
    memory: float


class Row(NamedTuple):
    name: str
    tool: str
    args: str
    data_type: str
    groups: int
    shape: tuple[int, int, int]  # batch, input and output; or m, k and n
    recorded: Cost


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return [
            Row(
                line["name"],
                line["tool"],
                line["args"],
                line["data_type"],
                int(line["groups"]),
                (int(line["m_batch"]), int(line["k_input"]), int(line["n_output"])),
                Cost(int(line["cycles"]), int(line["total_memory_bytes"])),
            )
            for line in csv.DictReader(file)
        ]


def split(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Matmul rows go to the two halves in turn, in the file's order.

    Training multiplies along each of a layer's three sizes. Layers whose sizes differ only in
    order therefore do the same work, and stay together so that none is held out in name only.
    """
    turns: dict[object, int] = {}
    halves: tuple[list[Row], list[Row]] = [], []
    for row in rows:
        if row.tool not in LAYERS:
            sizes = tuple(sorted(row.shape)) if row.tool == FULLY_CONNECTED else row.shape
            work = row.tool, row.data_type, row.groups, sizes
            halves[turns.setdefault(work, len(turns)) % 2].append(row)
    layers = [row for row in rows if row.tool in LAYERS]
    return {"fitted": halves[0], "held out": halves[1], "layers": layers}


def matmul_graph(row: Row) -> Graph:
    """What the row's tool runs for one group: C + A·B, or a training step without a bias."""
    g, (m, k, n), type = Builder(), row.shape, FORMATS[row.data_type]
    x, w = g.input("x", (m, k), type), g.input("w", (k, n), type)
    y = g.matmul(x, w)
    if row.tool == GEMM:
        return g.finish([g.add(y, g.input("c", (m, n), type))])
    dx, dw = gradients(g, {y: g.input("dy", (m, n), type)}, [x, w])
    return g.finish([y, dx, *sgd(g, [w], [dw], rate=0.5)])


def predict(row: Row) -> Cost:
    if cell := LAYERS.get(row.tool):
        case = case_from(cell, read_flags(row.args.split(), case_flags(cell), upstream_flags(cell)))
        _, program, memory = SimulatedDevice(case).compiled
    else:
        # The device has no grouped matmul. Groups share nothing, so each gets its own tiles.
        target = MK2._replace(tiles_per_ipu=MK2.tiles // row.groups)
        program = compile_graph(matmul_graph(row), target, CompileOptions(passes=PASSES))
        memory = Memory(program)
    report = summarise(program, memory)
    # A report covers the tiles that a program uses. Poplar's total covers the whole chip.
    idle_bytes = (MK2.tiles - row.groups * report.tiles_used) * costs.RESERVED_BYTES
    return Cost(report.cycles, row.groups * report.total_bytes + idle_bytes)


def ratio(row: Row) -> Cost:
    predicted = predict(row)
    return Cost(predicted.cycles / row.recorded.cycles, predicted.memory / row.recorded.memory)


@contextmanager
def using(constants: Mapping[str, int]) -> Iterator[None]:
    plan_matmul.cache_clear()  # the best plan depends on the constants
    try:
        with mock.patch.multiple(costs, **constants):
            yield
    finally:
        plan_matmul.cache_clear()


def fit(rows: Sequence[Row]) -> dict[str, int]:
    """For each constant in turn, the value with the least mean |log(predicted / recorded)|.

    One round is enough: the reserve changes no plan and no cycle.
    """
    best: dict[str, int] = {}
    for name, (quantity, values) in FITTED.items():
        errors = {}
        for value in values:
            with using({**best, name: value}):
                errors[value] = fmean(abs(math.log(getattr(ratio(r), quantity))) for r in rows)
        best[name] = min(errors, key=errors.__getitem__)
    return best


def summary(ratios: Sequence[Cost]) -> Cost:
    """The median error of the cycles, and the median factor by which memory is out either way."""
    return Cost(
        median(abs(each.cycles - 1) for each in ratios),
        median(max(each.memory, 1 / each.memory) for each in ratios),
    )


def misses(ratios: Mapping[str, Sequence[Cost]]) -> list[str]:
    unseen = summary([*ratios["held out"], *ratios["layers"]])
    layers = [summary([each]) for each in ratios["layers"]]
    figures = [
        ("median cycle error, all rows not fitted", unseen.cycles, MEDIAN_CYCLE_ERROR),
        ("worst cycle error, layers", max(each.cycles for each in layers), LAYER_CYCLE_ERROR),
        ("worst memory factor, layers", max(each.memory for each in layers), LAYER_MEMORY_FACTOR),
        ("median memory factor, all rows not fitted", unseen.memory, MEDIAN_MEMORY_FACTOR),
    ]
    return [
        f"{name}: {figure:.3f}, and the target is {target}"
        for name, figure, target in figures
        if figure >= target
    ]


def _spread(values: Sequence[float]) -> str:
    return f"{min(values):.2f}, {median(values):.2f}, {max(values):.2f}"


def show(parts: Mapping[str, Sequence[Row]], ratios: Mapping[str, Sequence[Cost]]) -> None:
    for part, rows in parts.items():
        print(f"{part:34}{'Poplar cycles':>14}{'ours/Poplar':>13}{'Poplar bytes':>14}  ours/Poplar")
        for row, each in zip(rows, ratios[part], strict=True):
            cycles, memory = row.recorded
            print(f"{row.name:34}{cycles:14,}{each.cycles:13.2f}{memory:14,}{each.memory:13.2f}")
        print()
    print("ours/Poplar as least, median, most")
    print(f"{'':8}  rows  {'cycles':16}  median error  {'memory':16}  median factor")
    for part, found in ratios.items():
        cycles_spread, memory_spread = map(_spread, zip(*found, strict=True))
        error, factor = summary(found)
        print(
            f"{part:8}{len(found):6}  {cycles_spread}{error:14.1%}  {memory_spread}{factor:15.2f}"
        )


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost_model", description=__doc__)
    parser.add_argument("csv", type=Path, help="cycles.csv, which is not in this repository")
    parser.add_argument("--fit", action="store_true", help="print the best constants instead")
    options = parser.parse_args(words)
    try:
        parts = split(read_rows(options.csv))
    except OSError as error:
        return _refuse(f"cannot read {options.csv}: {error.strerror}; give the path of cycles.csv")
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        return _refuse(f"{options.csv} is not a table of Poplar's estimates ({error!r})")
    if not all(parts.values()):
        return _refuse(f"{options.csv} needs an LSTM or GRU row and two different matmul rows")
    if options.fit:
        for name, value in fit(parts["fitted"]).items():
            print(f"{name} = {value}  # device/compiler/costs.py has {getattr(costs, name)}")
        return 0
    ratios = {part: [ratio(row) for row in rows] for part, rows in parts.items()}
    show(parts, ratios)
    missed = misses(ratios)
    print("", *([f"MISSED {miss}" for miss in missed] or ["Every target is met."]), sep="\n")
    return 1 if missed else 0


def _refuse(problem: str) -> int:
    print(f"error: {problem}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
