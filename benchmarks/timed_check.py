"""Times one whole check, and its yardstick, in a fresh process: speed.py runs this.

`python -m benchmarks.timed_check device|black-box CELL DATA_SET S B I O` prints both, in seconds
of processor time. The check runs once, so that no cache is warm. A black box returns no traces,
and its own time is left out. The yardstick gets the best of several runs.
"""

import sys
from time import process_time
from timeit import repeat

import numpy as np

from benchmarks.yardstick import YARDSTICKS
from examples.numpy_kernel import run
from rnn_harness import Layer, verify
from rnn_harness.checking.check import check_device
from rnn_harness.data.datasets import generate
from rnn_harness.host.threads import one_blas_thread
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.spec.case import Case


def seconds_of_check(kernel, case):
    """Without the kernel's own time. The device is part of the harness, so it counts."""
    excluded = process_time()

    def untimed(layer, inputs):
        nonlocal excluded
        start = process_time()
        outputs = kernel(layer, inputs)
        excluded += process_time() - start
        return outputs

    report = verify(untimed, case) if kernel else check_device(case, SimulatedDevice(case)).findings
    assert report.verdict != "fail", report
    return process_time() - excluded


def best_of(count, function):
    return min(repeat(function, timer=process_time, number=1, repeat=count))


@one_blas_thread()
def main(subject: str, cell: str, data: str, *sizes: str) -> None:
    layer = Layer(cell, *map(int, sizes), phase="all")
    tensors = {n: array.astype(np.float64) for n, array in generate(layer, "scaled", 0).items()}
    yardstick = best_of(3, lambda: YARDSTICKS[cell](tensors))
    kernel = {"device": None, "black-box": run}[subject]
    print(seconds_of_check(kernel, Case(layer, data_set=(data,))), yardstick)


if __name__ == "__main__":
    main(*sys.argv[1:])
