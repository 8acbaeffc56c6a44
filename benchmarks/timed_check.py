"""Times one whole check, and its yardstick, in a fresh process: speed.py runs this.

The check runs once, so that no cache is warm. The yardstick gets the best of several runs.
"""

import sys
import time
from timeit import repeat

import numpy as np

from benchmarks.yardstick import YARDSTICKS
from rnn_harness import Layer
from rnn_harness.checking.check import check_device
from rnn_harness.data.datasets import generate
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.spec.case import Case


def main(cell: str, *sizes: int) -> None:
    layer = Layer(cell, *sizes, phase="all")
    case = Case(layer, data_set=("scaled",))
    tensors = {n: array.astype(np.float64) for n, array in generate(layer, "scaled", 0).items()}
    yardstick = min(repeat(lambda: YARDSTICKS[cell](tensors), number=1, repeat=5))
    start = time.perf_counter()
    report = check_device(case, SimulatedDevice(case)).findings
    assert report.verdict == "pass", report
    print(time.perf_counter() - start, yardstick)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
