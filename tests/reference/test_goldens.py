"""The data stream and the reference against the results of poplibs' own host code."""

import numpy as np
import pytest

from rnn_harness.data.datasets import generate, to_data_type
from rnn_harness.poplibs.stream import Stream
from rnn_harness.reference.stepwise.network import free_running
from rnn_harness.verdict.expected import equations_of
from tests.support.cases import case_of

INPUTS = {
    "prevAct": "x",
    "prevLayerAct": "x",
    "feedFwdWeights": "w_x",
    "weightsInput": "w_x",
    "feedbackWeights": "w_h",
    "weightsOutput": "w_h",
    "biases": "b",
    "recurrantBiases": "b_h",
    "initAct": "h0",
    "outputInit": "h0",
    "cellStateInit": "c0",
    "nextLayerGrads": "dy",
    "outputGradInit": "dh_last",
    "cellStateGradInit": "dc_last",
    "attScores": "attention",
    "timeSteps": "lengths",
    "realTimeSteps": "lengths",
}
RESULTS = {
    "feedFwdOutput": "xw",
    "nextAct": "h",
    "nextLayerAct": "h",
    "lastOutput": "h_last",
    "lastCellState": "c_last",
    "gradientSum": "dz",
    "prevLayerGrads": "dx",
    "attScoresGrads": "dattention",
    "lastGradLayerOut": "dh0",
    "lastGradCellState": "dc0",
    "feedFwdWeightsDeltasAcc": "dw_x",
    "weightsInputDeltas": "dw_x",
    "feedbackWeightsDeltasAcc": "dw_h",
    "weightsOutputDeltas": "dw_h",
    "biasesDeltasAcc": "db",
    "biasDeltas": "db",
    "recurrantBiasDeltas": "db_h",
}


def in_our_layout(layer, name, array):
    if name.endswith("attention"):
        return array.T
    if name == "lengths":
        return np.broadcast_to(array, layer.batch_size).astype(int)
    if layer.cell != "rnn" and name.removeprefix("d") in ("w_x", "w_h", "b", "b_h"):
        return np.concatenate(list(array), axis=-1)
    return array


def inputs_that_count(layer, inputs):
    """Upstream draws some arrays that its loss then leaves out."""
    if layer.cell == "rnn" and layer.no_input_weights:
        inputs["x"] = np.zeros((layer.sequence_size, layer.batch_size, layer.output_size))
    if layer.phase == "fwd":
        inputs.pop("dy", None)
    if layer.variable_time_steps or layer.legacy_bwd_api:
        inputs.pop("dh_last", None)
    if layer.variable_time_steps:
        inputs.pop("dc_last", None)
    if not layer.output_all_sequence:
        inputs["dh_last"] = inputs.get("dh_last", 0) + inputs.pop("dy")[0]
    return inputs


@pytest.fixture(params=["rnn", "lstm", "gru"])
def goldens(request, poplibs):
    found = []
    for path in sorted((poplibs / "golden").glob(f"{request.param}_*.npz")):
        with np.load(path) as file:
            arrays = dict(file)
        case = case_of(f"{request.param} {arrays.pop('command')}")
        assert arrays.keys() <= INPUTS.keys() | RESULTS.keys()
        inputs, results = (
            {names[n]: in_our_layout(case.layer, names[n], arrays[n]) for n in arrays if n in names}
            for names in (INPUTS, RESULTS)
        )
        found.append((path.stem, case, inputs_that_count(case.layer, inputs), results))
    assert len(found) >= 6
    return found


def test_poplibs_data_is_upstreams_bit_for_bit(goldens):
    for title, case, inputs, _ in goldens:
        ours = generate(case.layer, "poplibs", case.data_seed)
        assert ours.keys() == inputs.keys(), title
        for name, array in inputs.items():
            rounded = array if name == "lengths" else to_data_type(array, case.layer.data_type)
            np.testing.assert_array_equal(ours[name], rounded, err_msg=f"{title} {name}")


def test_the_reference_gives_upstreams_results(goldens):
    for title, case, inputs, results in goldens:
        layer = case.layer
        ours = free_running(equations_of(layer), inputs)
        # Upstream takes these two slopes at the activation's output, so its gradients are wrong.
        wrong_slope = {"gelu_erf", "hard_sigmoid"} & {layer.activation, layer.recurrent_activation}
        left_out = {name for name in results if wrong_slope and name.startswith("d")}
        left_out |= {"xw"} if layer.no_input_weights else set()
        left_out |= {"dx"} if layer.ignore_input_gradient else set()
        for name in results.keys() - left_out:
            np.testing.assert_allclose(
                ours[name], results[name], rtol=1e-12, atol=1e-12, err_msg=f"{title} {name}"
            )


@pytest.mark.parametrize(
    ("seed", "draws"), [(5489, [3499211612, 581869302]), (1002, [554000487, 183843265])]
)
def test_the_stream_is_mt19937(seed, draws):
    assert Stream(seed).uniform((2,), 0, 2**32).tolist() == draws
