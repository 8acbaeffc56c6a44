"""The speed benchmark's yardstick does all the work that it claims to."""

import numpy as np
import pytest

from benchmarks.yardstick import YARDSTICKS
from rnn_harness import Layer
from rnn_harness.data.datasets import generate
from rnn_harness.reference.stepwise.network import free_running
from rnn_harness.verdict.expected import equations_of
from tests.support.cases import widened


@pytest.mark.parametrize("cell", YARDSTICKS)
def test_it_matches_the_reference(cell):
    layer = Layer(cell, 5, 3, 7, 6, phase="all")
    inputs = widened(generate(layer, "scaled", 0))
    exact, found = free_running(equations_of(layer), inputs), YARDSTICKS[cell](inputs)
    for name in ("h", "dx", "dw_x", "dw_h", "db"):
        np.testing.assert_allclose(found[name], exact[name], atol=1e-12)
