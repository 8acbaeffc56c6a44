"""The data sets of our own."""

import numpy as np
import pytest

from rnn_harness import Cell, Layer, suite_cases, verify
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


def test_sparse_gradients_arrive_at_the_ends_of_rows_and_at_an_edge():
    more = {"final_state_gradients": True, "variable_time_steps": (1025, 1, 1, 65, 0, 1, 1, 1, 2)}
    inputs = generate(Layer("gru", 1025, 9, phase="all", **more), "sparse", 1)
    steps = [np.flatnonzero(inputs["dy"][:n, row, 0]) for row, n in enumerate(inputs["lengths"])]
    found = {row: list(own) for row, own in enumerate(steps) if len(own)}
    assert found == {0: [0, 511, 512, 1024], 3: [0, 31, 32, 64], 5: [0], 8: [0, 1]}
    assert list(np.flatnonzero(inputs["dh_last"][:, 0])) == list(found)


def test_sparse_is_not_ignored_in_silence(cli):
    assert "sparse thins gradients" in cli("rnn --sequence-size 2 --data-set sparse").err
    assert (
        "does not apply to train" in cli("train --cell rnn --sequence-size 2 --data-set sparse").err
    )


def _scan(x, h, dt, rate):
    size = Cell.activation("softplus")(dt)
    return {"h": np.exp(-size * rate) * h + size * x}


SCAN = {"states": {"h": "I"}, "inputs": {"dt": "1", "rate": "I"}}
free_x = Cell(_scan, **SCAN, ranges={"rate": (0.1, 0.999)})
ranged_x = Cell(_scan, **SCAN, ranges={"rate": (0.1, 0.999), "x": (-1, 1)})


@pytest.mark.parametrize("cell", [free_x, ranged_x])
@pytest.mark.parametrize("data_type", ["half", "float", "bfloat16"])
@pytest.mark.usefixtures("no_diagnosis")
def test_extreme_strains_each_input_of_a_users_cell_within_its_range(cell, data_type):
    def kernel(softplus):
        @np.errstate(all="ignore")
        def run(layer, inputs):
            x, dt, rate, h = (inputs[n].astype(np.float32) for n in ("x", "dt", "rate", "h0"))
            steps = zip(x, softplus(dt), rate, strict=True)
            return {"h": np.stack([h := np.exp(-s * r) * h + s * now for now, s, r in steps])}

        return run

    (case,) = suite_cases(cell=cell, name=f"/{data_type}/fwd/all-data")
    assert verify(kernel(lambda dt: np.logaddexp(0, dt)), case).verdict == "pass"
    report = verify(kernel(lambda dt: np.log1p(np.exp(dt))), case)
    assert {tensor.data for tensor in report.tensors if tensor.verdict == "fail"} == {"extreme"}
    rate = generate(Layer(cell, 3, 2, 7, data_type=data_type), "extreme", 1)["rate"].astype(float)
    assert 0.1 <= rate.min() < 0.102 and 0.99 < rate.max() <= 0.999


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


@pytest.mark.parametrize("decay", ["head", "key"])
def test_extreme_data_strain_a_decay_once(decay):
    layer = Layer("linear-attention", 12, 3, decay=decay)
    ordinary, extreme = (generate(layer, data, 1)["g"].min() for data in ("scaled", "extreme"))
    assert 100 < extreme / ordinary < 400
