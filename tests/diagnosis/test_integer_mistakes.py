"""Each planted fault of an integer LSTM fails, and is named rightly or not at all."""

import numpy as np
import pytest

from benchmarks.integer_kernels import FAULTS, Kernel, correct, showing, streaming
from rnn_harness import verify
from tests.support.integer import integer_layer

LAYERS = [
    integer_layer(),
    integer_layer(peepholes=True, reverse=True, cell_clip=1.3, omit=("h0",), batch_first=True),
    integer_layer(units=32, projection_size=12),
]


# A fault with no name costs the whole search, so one of them is a sample.
SWEPT = [name for name, fault in FAULTS.items() if not fault.diagnosis and name != "w_h-scale-1%"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.sweep] if n in SWEPT else []) for n in FAULTS]
)
def test_a_planted_fault(name):
    fault = FAULTS[name]
    report = verify(Kernel(fault=name), next(filter(fault.needs, LAYERS)))
    assert report.first_failure
    (line,) = report.diagnosis
    assert (fault.diagnosis or "miss the allowed integers by at most") in line


def test_the_pattern_says_how_far_off_the_worst_element_is():
    def kernel(layer, inputs):
        results = showing(layer, inputs)
        return results | {"h_last": results["h_last"].astype(int) + 5 * np.eye(3, 16, dtype=int)}

    assert verify(kernel, LAYERS[0]).diagnosis[0].endswith("by at most 5")


def test_a_stream_whose_h_is_wiped_to_bytes_of_zero():
    def kernel(layer, inputs):
        return showing(layer, {"h0": np.zeros((layer.batch_size, 16), np.int8)} | inputs)

    layer = integer_layer(cuts=(3, 0, 1))
    assert verify(streaming(kernel), layer).verdict == "pass"
    (line,) = verify(streaming(kernel, saves="c"), layer).diagnosis
    assert line == "matches if the state (h) is lost between calls: later blocks start from zero"


def test_calls_of_one_step_that_each_start_afresh():
    def kernel(layer, inputs):
        later = {name: array for name, array in inputs.items() if name not in ("h0", "c0")}
        calls = [(later if t else inputs) | {"x": x[None]} for t, x in enumerate(inputs["x"])]
        one_step = integer_layer(1)
        return {"h": np.concatenate([correct(one_step, call)["h"] for call in calls])}

    (line,) = verify(kernel, LAYERS[0]).diagnosis
    assert "the state (h, c) is wiped after every step" in line
