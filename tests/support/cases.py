"""Builds cases from command lines, for tests that look inside a run."""

import shlex

import numpy as np

from rnn_harness.checking.check import check_kernel
from rnn_harness.cli.syntax import read_flags
from rnn_harness.data.datasets import generate
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.poplibs.tools import upstream_flags
from rnn_harness.spec.command import case_flags, case_from


def case_of(line):
    """The line starts with the cell's name."""
    cell, *words = shlex.split(line)
    return case_from(cell, read_flags(words, case_flags(cell), upstream_flags(cell)))


def device_outputs(line, data="scaled"):
    case = case_of(line)
    return SimulatedDevice(case)(case.layer, generate(case.layer, data, case.data_seed))


def is_caught(kernel, cases):
    return any(check_kernel(c, kernel, diagnose=False).findings.verdict == "fail" for c in cases)


def tensors_that_differ(first, second):
    """Among those that both have, bit for bit."""
    shared = first.keys() & second.keys()
    assert shared
    return {name for name in shared if first[name].tobytes() != second[name].tobytes()}


def widened(inputs):
    """Floating-point inputs as float64."""
    return {
        name: array.astype(np.float64) if array.dtype.kind == "f" else array
        for name, array in inputs.items()
    }
