"""The data sets of our own."""

import numpy as np
import pytest

from rnn_harness.data.datasets import generate
from rnn_harness.spec.case import DATA_SETS
from tests.support.cases import case_of

LSTM = "lstm --sequence-size 6 --batch-size 4 --input-size 12 --output-size 27 --phase all"


def inputs_of(data, flags="", seed=1):
    return generate(case_of(f"{LSTM} {flags}").layer, data, seed)


@pytest.mark.parametrize("data", DATA_SETS)
def test_the_seed_decides_the_data(data):
    assert np.array_equal(inputs_of(data)["x"], inputs_of(data)["x"])
    assert not np.array_equal(inputs_of(data)["x"], inputs_of(data, seed=2)["x"])


def test_scaled_weights_follow_their_fan_in():
    limits = {"w_x": 1 / 2, "w_h": 1 / 3, "x": 1, "b": 1, "h0": 1, "c0": 1, "dy": 1}
    largest = {name: np.abs(array).max() for name, array in inputs_of("scaled").items()}
    assert largest == pytest.approx(limits, rel=0.05)


def test_cancelling_has_two_large_terms_of_opposite_sign():
    inputs = inputs_of("cancelling")
    assert (inputs["x"][..., :1] * inputs["w_x"][0] == 128).all()
    assert (inputs["x"][..., -1:] * inputs["w_x"][-1] == -128).all()


def test_extreme_reaches_pre_activations_of_100_and_passes(cli):
    inputs = inputs_of("extreme")
    z = inputs["x"] @ inputs["w_x"]
    assert z.min() < -100 and z.max() > 100
    assert cli(f"{LSTM} --data-set extreme --data-set scaled").code == 0


def test_inputs_arrive_rounded_to_their_type():
    half, single, bfloat = (
        inputs_of("scaled", f"--data-type {name}")["x"] for name in ("half", "float", "bfloat16")
    )
    assert (half.dtype, single.dtype, bfloat.dtype) == (np.float16, np.float32, np.float32)
    assert (single.view(np.uint32) & 0xFFFF).any()
    assert not (bfloat.view(np.uint32) & 0xFFFF).any()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"poplibs", "scaled"}),
        ("--verdict tolerance", {"poplibs"}),
        ("--abs-tolerance 1", {"poplibs"}),
        ("--rel-tolerance 1 --data-set scaled", {"scaled"}),
        ("--data-set extreme --data-set cancelling", {"extreme", "cancelling"}),
    ],
)
def test_which_data_sets_run(cli, flags, expected):
    assert {t["data"] for t in cli(f"{LSTM} {flags} --json -").json["tensors"]} == expected
