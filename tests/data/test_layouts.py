"""A kernel sees each layout as its name says, in this process or in its own."""

import numpy as np
import pytest

from rnn_harness import Layer
from rnn_harness.data.datasets import generate
from rnn_harness.data.layouts import strides_of
from rnn_harness.kernels.interface import guarded_call
from rnn_harness.spec.case import LAYOUTS

LAYER = Layer("lstm", 5, 3, 7, 9, "float", phase="all", variable_time_steps=(4, 5, 2))


def seen(layout):
    inputs, found = generate(LAYER, "scaled", 0, [layout]), {}
    guarded_call(lambda layer, given: found.update(given) or {}, LAYER, inputs, strides_of(inputs))
    return found


@pytest.mark.parametrize(
    ("layout", "x", "w_h", "h0", "dy"),
    [
        ("strided", (2, 10, 30), (2, 18), (2, 6), (2, 10, 30)),
        ("pitched", (30, 10, 1), (39, 1), (12, 1), (36, 12, 1)),
        ("transposed", (7, 35, 1), (1, 9), (1, 3), (9, 45, 1)),
        ("broadcast", (21, 7, 1), (36, 1), (0, 1), (0, 0, 0)),
        ("broadcast-operands", (21, 0, 1), (0, 1), (9, 1), (27, 9, 1)),
    ],
)
def test_strides_in_elements(layout, x, w_h, h0, dy):
    inputs = seen(layout)
    found = [tuple(s // 4 for s in inputs[name].strides) for name in ("x", "w_h", "h0", "dy")]
    assert found == [x, w_h, h0, dy]


@pytest.mark.parametrize("layout", LAYOUTS[:4])
def test_the_values_stay(layout):
    plain = generate(LAYER, "scaled", 0)
    assert all(np.array_equal(array, plain[name]) for name, array in seen(layout).items())
