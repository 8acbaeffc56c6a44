"""The rules of the verdict, on a correct device's outputs with one thing changed."""

import numpy as np
import pytest

from rnn_harness.data.datasets import generate, to_data_type
from rnn_harness.data.packing import Run
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reference.stepwise.network import free_running
from rnn_harness.spec.findings import TensorVerdict
from rnn_harness.verdict.expected import equations_of
from rnn_harness.verdict.judge import judge, overall
from tests.support.cases import case_of, device_outputs, widened

pytestmark = pytest.mark.usefixtures("no_diagnosis")

SIZES = "--sequence-size 6 --batch-size 3 --input-size 20 --output-size 16 --tiles-per-ipu 4"
RNN = f"rnn {SIZES} --phase all --nonlinearity-type tanh"
LONG_TANH = "--sequence-size 200 --input-size 16 --output-size 96 --nonlinearity-type tanh --apply"


def correct_run(line, data="scaled"):
    case = case_of(line)
    return case, Run(data, generate(case.layer, data, case.data_seed), device_outputs(line, data))


def verdicts(case, run):
    return {tensor.name: tensor.verdict for tensor in judge(case, run).tensors}


@pytest.mark.parametrize("data_type", ["half", "float"])
def test_a_chaotic_layer_passes_where_upstreams_tolerance_rejects_it(cli, data_type):
    line = f"{LONG_TANH} --data-type {data_type}"
    report = cli(f"{line} --phase all --json -").json
    assert report["verdict"] == "pass"
    assert {t["verdict"] for t in report["tensors"] if t["name"] == "h"} == {"pass"}
    assert cli(f"{line} --verdict tolerance").code == 1


@pytest.mark.parametrize("device_type", ["IpuModel2", "Sim2"])
def test_relu_on_poplibs_data_reports_overflow_and_not_failure(cli, device_type):
    line = "--sequence-size 40 --nonlinearity-type relu --phase all --tiles-per-ipu 2"
    both = cli(f"{line} --device-type {device_type}")
    assert both.code == 0
    assert "poplibs: overflow from step" in both.out
    alone = cli(f"{line} --device-type {device_type} --data-set poplibs")
    assert alone.code == 3
    assert "add --data-set scaled" in alone.err


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru --reset-after 1 --with-attention 1"])
def test_one_wrong_element_of_any_output_is_found(cell):
    case, run = correct_run(f"{cell} {SIZES} --phase all")
    assert set(verdicts(case, run).values()) == {"pass"}
    for name, array in run.outputs.items():
        index, wrong = np.unravel_index(np.abs(array).argmax(), array.shape), array.copy()
        wrong[index] *= 1.05
        judgement = judge(case, run._replace(outputs=run.outputs | {name: wrong}))
        assert judgement.shares[name][index] > 1, name
        assert judgement.first_failure.tensor == name


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["h", "dx", "dw_h"])
def test_nan_and_infinity_fail(name, value):
    case, run = correct_run(RNN)
    run.outputs[name].flat[5] = value
    assert judge(case, run).first_failure.tensor == name


@pytest.mark.parametrize(
    ("flags", "name", "first"), [("", "h", 1), ("--reverse", "h", 4), ("", "dx", 4)]
)
def test_the_first_failure_is_the_earliest_computed(flags, name, first):
    case, run = correct_run(f"{RNN} {flags}")
    run.outputs[name][[1, 4], 0, 0] += 0.5
    failure = judge(case, run).first_failure
    assert (failure.tensor, failure.step) == (name, first)


def test_a_nan_in_the_input_must_reach_the_output():
    case, run = correct_run(f"rnn {SIZES} --apply")
    run.inputs["x"][2, 1, 0] = np.nan
    assert judge(case, run).first_failure.index == (2, 1, 0)
    assert verdicts(case, run._replace(outputs={"h": run.outputs["h"]}))["h"] == "fail"
    honest = SimulatedDevice(case)(case.layer, run.inputs)
    assert verdicts(case, run._replace(outputs=honest))["h"] == "pass"


def test_padding_is_held_to_zero():
    case, run = correct_run(f"{RNN} --variable-time-steps 1")
    assert verdicts(case, run)["h"] == "pass"
    run.outputs["h"][4, 0, 0] = 1e-6
    assert judge(case, run).first_failure.index == (4, 0, 0)


def test_a_vanished_gradient_is_inconclusive_but_can_fail():
    case, run = correct_run("rnn --sequence-size 40 --phase all --output-all-sequence false")
    assert verdicts(case, run)["dh0"] == "inconclusive"
    run.outputs["dh0"][0, 0] = 1e-3
    assert verdicts(case, run)["dh0"] == "fail"


def test_a_vanished_dh0_leaves_the_verdict_to_the_other_gradients(cli):
    line = "--sequence-size 40 --phase all --output-all-sequence false --ignore-input-gradient"
    report = cli(f"{line} --data-set scaled --json -").json
    assert {t["verdict"] for t in report["tensors"] if t["name"] == "dh0"} == {"inconclusive"}
    assert report["verdict"] == "pass"


def test_a_budget_too_wide_to_mean_anything_is_inconclusive(cli):
    result = cli(f"{RNN} --data-set cancelling --partials-type half")
    assert result.code == 3
    assert "the budget is too wide" in result.out
    assert "To get a verdict" in result.err


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("pass", "fail", "fail"),
        ("inconclusive", "pass", "pass"),
        ("inconclusive", "inconclusive", "inconclusive"),
        ("unchecked", "unchecked", "inconclusive"),
    ],
)
def test_a_required_tensor_must_pass_once_and_never_fail(first, second, expected):
    tensors = [TensorVerdict("h", "poplibs", first), TensorVerdict("h", "scaled", second)]
    assert overall(case_of("rnn --sequence-size 1").layer, tensors)[0] == expected


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_the_required_outputs_alone_pass_and_the_rest_are_unchecked(cell):
    case, run = correct_run(f"{cell} {SIZES} --phase all")
    required = {name: run.outputs[name] for name in ("h", "dx", "dw_x", "dw_h", "db")}
    found = verdicts(case, run._replace(outputs=required))
    assert {found[name] for name in required} == {"pass"}
    assert found["h_last"] == found["dh0"] == "unchecked"


def test_a_small_bias_is_a_warning():
    case, run = correct_run(f"gru {SIZES}")
    assert not judge(case, run).warnings
    exact = free_running(equations_of(case.layer), widened(run.inputs))["h"]
    judgement = judge(case, run._replace(outputs={"h": to_data_type(exact * 0.999, "half")}))
    assert judgement.first_failure is None
    assert judgement.warnings[0].details["way"] == "towards"


@pytest.mark.parametrize(
    ("cell", "claimed", "actual", "data"),
    [
        ("lstm", "", "--cell-order {input,forget,cell,output}", "scaled"),
        ("lstm", "", "--recurrent-activation hard_sigmoid", "scaled"),
        ("gru", "", "--origin-mode false", "scaled"),
        ("gru", "--reverse", "", "scaled"),
        ("gru", "--variable-time-steps 5", "", "scaled"),
        ("gru", "--data-type float", "--data-type half", "scaled"),
        ("gru", "", "--partials-type half", "cancelling"),
    ],
)
def test_another_layer_than_the_one_claimed_fails(cell, claimed, actual, data):
    case, run = correct_run(f"{cell} {SIZES} {claimed}", data)
    assert verdicts(case, run)["h"] == "pass"
    h = device_outputs(f"{cell} {SIZES} {actual}", data)["h"]
    assert verdicts(case, run._replace(outputs={"h": h}))["h"] == "fail"


def test_bfloat16_cannot_hide_inside_the_budget_of_half():
    case, run = correct_run(f"lstm {SIZES}")
    coarse = to_data_type(run.outputs["h"], "bfloat16")
    assert verdicts(case, run._replace(outputs={"h": coarse}))["h"] == "fail"


def test_a_long_sum_in_half_is_settled_by_float_accumulators(cli):
    line = "--sequence-size 4000 --batch-size 1 --input-size 8 --output-size 8 --phase all"
    line += " --data-set scaled --data-variant constant --tiles-per-ipu 16 --steps-per-wu 1"
    result = cli(line)
    assert result.code == 3
    assert "--accumulators-type float" in result.err
    assert cli(f"{line} --accumulators-type float").code == 0


def test_a_kernels_own_nan_excuses_nothing_after_it():
    case, run = correct_run(RNN)
    for name, array in run.outputs.items():
        array[2 if name == "h" else 0 :] = np.nan
    del run.outputs["xw"]
    assert set(verdicts(case, run).values()) == {"fail"}
    assert (judge(case, run).shares["h"] > 1).all(axis=(1, 2)).tolist() == [False] * 2 + [True] * 4
