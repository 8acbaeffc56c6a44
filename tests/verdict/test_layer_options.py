"""The options that runtimes add to a layer: their equations, and every way to run them."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import Narrow
from examples.numpy_kernel import run
from rnn_harness import BadInput, Layer, verify
from rnn_harness.data.datasets import generate
from rnn_harness.verdict.expected import exact_results
from tests.support.correct_kernels import OffBy, with_traces
from tests.support.judging import assert_passes, inputs_for, judged, small_layer

SIZES = "--sequence-size 3 --batch-size 4 --input-size 5 --output-size 8"
EVERYTHING = (
    f"{SIZES} --peepholes --projection-size 6 --clip 1.5 --cell-clip 0.7 --coupled-gate input "
    "--forget-bias 1 --recurrent-bias --batch-first --recurrent-activation hard_sigmoid "
    "--hard-sigmoid-slope 1/6 --empty-rows zero --variable-time-steps 3,0,2,3"
)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def test_one_step_by_hand():
    options = {"clip": 1.25, "cell_clip": 0.5, "forget_bias": 0.75, "projection_size": 3}
    layer = small_layer("lstm", peepholes=True, recurrent_bias=True, **options)
    inputs = generate(layer, "scaled", 1)
    x, w_x, w_h, b, b_h, (p_i, p_f, p_o), w_p, h, c = map(np.float64, inputs.values())
    f, i, g, o = np.split(x[0] @ w_x + h @ w_h + b + b_h, 4, axis=-1)
    f, i, g = np.clip([f + p_f * c + 0.75, i + p_i * c, g], -1.25, 1.25)
    c = np.clip(sigmoid(f) * c + sigmoid(i) * np.tanh(g), -0.5, 0.5)
    h = (sigmoid(np.clip(o + p_o * c, -1.25, 1.25)) * np.tanh(c)) @ w_p
    exact = exact_results(layer, inputs)
    np.testing.assert_allclose(exact["c_last"], c, atol=1e-12)
    np.testing.assert_allclose(exact["h_last"], h, atol=1e-12)


@pytest.mark.parametrize("gate", ["forget", "input"])
def test_a_coupled_gate_is_one_minus_the_other_and_its_weights_get_no_gradient(gate):
    layer = small_layer("lstm", coupled_gate=gate, phase="all")
    exact = exact_results(layer, generate(layer, "scaled", 1))
    forget, input, *_ = np.split(exact["gates"], 4, axis=-1)
    np.testing.assert_allclose(forget + input, 1)
    used = [block.any() for block in np.split(exact["dw_h"], 4, axis=-1)]
    assert used == [name != gate for name in layer.cell_order]


def test_a_nan_may_or_may_not_reach_the_gradients_of_a_coupled_gate():
    layer = small_layer("lstm", coupled_gate="forget", peepholes=True, phase="all", sequence_size=3)

    def skipping(layer, inputs):
        outputs = run(layer, inputs)
        for name in ("dw_x", "dw_h"):
            outputs[name][:, : layer.output_size] = 0
        return outputs

    inputs = inputs_for(layer)
    inputs["x"][0, 0, 0] = np.nan
    for report in (judged(kernel, layer, inputs) for kernel in (run, skipping)):
        assert (report.verdict != "fail", report["dx"]) == (True, "pass")


@pytest.mark.parametrize("packed", ["", "--packed"])
def test_a_dump_keeps_every_option(cli, tmp_path, packed):
    dump = tmp_path / "run.npz"
    assert cli(f"lstm {EVERYTHING} --phase all {packed} --dump", dump).code == 0
    assert cli("lstm --load", dump).code == 0
    assert cli("lstm --kernel-command true --load", dump).code == 1  # which returns nothing
    arrays = dict(np.load(dump))
    assert arrays["h"].shape == ((8, 6) if packed else (4, 3, 6))
    assert not arrays["c_last"][1].any()


def test_the_repeat_command_has_every_option(cli):
    first = cli(f"lstm {EVERYTHING} --json -").json
    again = cli(first["command"].removeprefix("rnn-harness"), "--json", "-").json
    assert again["tensors"] == first["tensors"]


def test_bare_arrays_give_their_options(cli, tmp_path):
    layer = Layer("lstm", peepholes=True, projection_size=5, recurrent_bias=True, batch_size=2)
    inputs = generate(replace(layer, batch_first=True), "scaled", 1)
    np.savez(tmp_path / "a.npz", **inputs, **run(replace(layer, batch_first=True), inputs))
    assert cli("lstm --batch-first --load", tmp_path / "a.npz").code == 0
    assert cli("lstm --load", tmp_path / "a.npz").code == 2


def test_a_projected_state_dict_loads(cli, tmp_path):
    torch = pytest.importorskip("torch")
    module, x = torch.nn.LSTM(5, 8, proj_size=3, batch_first=True), torch.randn(2, 4, 5)
    tensors = module.state_dict() | {"x": x, "h": module(x)[0].detach()}
    np.savez(tmp_path / "a.npz", **{name: each.numpy() for name, each in tensors.items()})
    flags = "--batch-first --recurrent-bias --data-type float"
    assert cli(f"lstm {flags} --load", tmp_path / "a.npz").code == 0


def test_training_and_a_dry_run_take_every_option(cli):
    assert cli(f"train --cell lstm {EVERYTHING} --data-type float --steps 2").code == 0
    with_all, plain = (
        cli(f"lstm {flags} --phase all --compile-only --json -").json["device"]["cycles"]
        for flags in (EVERYTHING, SIZES)
    )
    assert with_all > plain


def test_a_failure_is_placed_in_the_batch_first_array():
    def one_wrong(layer, inputs):
        outputs = run(layer, inputs)
        outputs["h"][1, 3, 5] += 1
        return outputs

    failure = verify(one_wrong, Layer("lstm", batch_size=2, batch_first=True)).first_failure
    assert (failure.step, failure.index) == (3, (1, 3, 5))


@pytest.mark.parametrize("option", [{"clip": 3}, {"cell_clip": 10}])
def test_the_data_reach_a_clip(option):
    layer = Layer("lstm", input_size=2, **option)
    assert verify(run, layer, data_sets="scaled").verdict == "pass"
    ignoring = verify(lambda _, inputs: run(Layer("lstm"), inputs), layer, data_sets="scaled")
    assert ignoring.verdict == "fail"


@pytest.mark.parametrize("command", ["lstm", "train --cell lstm"])
def test_a_clip_that_changes_nothing_earns_no_pass(cli, command):
    result = cli(f"{command} {SIZES} --clip 50 --json -")
    assert result.code == 3
    assert "--clip 50 changes no result" in result.json["message"]


def test_loaded_data_that_miss_the_clip_pass_with_a_warning():
    report = judged(run, small_layer("lstm", clip=9), inputs_for(small_layer("lstm")))
    assert report.verdict == "pass"
    assert any("--clip 9 changes no result" in warning for warning in report.warnings)


def test_another_option_that_changes_nothing_earns_a_warning():
    layer = small_layer("lstm", forget_bias=1.0)
    assert not verify(run, layer).warnings
    (warning,) = verify(run, replace(layer, omit=("c0",))).warnings
    assert "--forget-bias 1 changes no result" in warning


def test_a_cell_clip_that_half_rounds_inwards_still_stops_the_gradient():
    layer = small_layer("lstm", cell_clip=0.4, phase="all", sequence_size=3)
    assert float(np.float16(layer.cell_clip)) < layer.cell_clip
    assert_passes(with_traces(Narrow()), layer, inputs_for(layer))


def test_a_clip_has_no_share_in_the_declared_activation_error():
    layer = small_layer(activation="tanh", clip=1, data_type="float", activation_error=1e-3)
    assert verify(OffBy(1.4), layer, data_sets="scaled").verdict == "fail"


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("lstm --hard-sigmoid-slope 0.25", "no activation is hard_sigmoid"),
        ("lstm --forget-bias 1 --coupled-gate forget", "that gate is coupled"),
        ("gru --recurrent-bias --reset-after true", "has b_h already"),
        ("gru --batch-first --packed", "no batch axis"),
        ("rnn --empty-rows zero", "no row has a length of 0"),
    ],
)
def test_an_option_without_effect_earns_a_warning(cli, flags, reason):
    warnings = cli(f"{flags} --sequence-size 2 --json -").json["warnings"]
    assert any(reason in warning for warning in warnings)


@pytest.mark.parametrize(
    "settings",
    [
        {"cell": "gru", "peepholes": True},
        {"cell": "rnn", "hard_sigmoid_slope": 0.25},
        {"cell": "lstm", "clip": -1},
        {"cell": "lstm", "hard_sigmoid_slope": 0},
        {"cell": "lstm", "coupled_gate": "output"},
        {"cell": "lstm", "omit": ("b_h",)},
    ],
)
def test_a_wrong_option_is_refused(settings):
    with pytest.raises(BadInput):
        Layer(**settings)


@pytest.mark.parametrize("form", ["--batch-first", "--packed --variable-time-steps '{5,2,4}'"])
def test_a_clip_is_seen_in_a_backward_phase_whatever_the_form_of_the_sequences(cli, form):
    flags = "--sequence-size 5 --batch-size 3 --phase all --data-type float --clip 0.75 --reverse"
    assert cli(f"lstm {flags} {form}").code == 0


@pytest.mark.parametrize("field", ["clip", "forget_bias", "hard_sigmoid_slope", "activation_error"])
@pytest.mark.parametrize("value", [None, "0.5"])
def test_a_number_of_the_wrong_type_is_bad_input(field, value):
    with pytest.raises(BadInput, match=f"--{field.replace('_', '-')} must be"):
        Layer("lstm", **{field: value})
