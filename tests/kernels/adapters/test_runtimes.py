"""The adapters for PyTorch and ONNX, and what the built-in suite finds in them."""

import pytest

from rnn_harness import Layer, verify
from rnn_harness.kernels.lookup import find_kernel
from tests.support.sweeps import sample_or_sweep

pytestmark = pytest.mark.usefixtures("one_job_here")


def runtime(name):
    pytest.importorskip(name)
    return find_kernel(name)


@pytest.mark.parametrize("name", ["torch", "onnxruntime"])
@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"cell": "gru", "reset_after": True, "with_attention": True}, "--with-attention false"),
        ({"cell": "lstm", "activation": "swish"}, "--activation"),
        ({"cell": "rnn", "activation": "gelu_erf"}, "--nonlinearity-type"),
    ],
)
def test_a_missing_option_names_the_flag_to_change(name, settings, remedy):
    report = verify(runtime(name), Layer(**settings))
    assert report.verdict == "inconclusive"
    assert remedy in report.message


def layer(cell, **settings):
    sizes = {"batch_size": 3, "input_size": 5, "output_size": 6, "data_type": "float"}
    return Layer(cell, **sizes | {"activation": "tanh"} | settings)


RAGGED = {"variable_time_steps": (4, 0, 2)}
DEEP = {"num_layers": 2, "bidirectional": True}
BACKWARD = {"phase": "all", "final_state_gradients": True}
SIXTH = {"recurrent_activation": "hard_sigmoid", "hard_sigmoid_slope": 1 / 6}


@pytest.mark.parametrize(
    ("name", "cell", "settings"),
    [
        ("torch", "lstm", {"projection_size": 4, **DEEP, **RAGGED, **BACKWARD}),
        ("torch", "lstm", {"projection_size": 4, "omit": ("h0",), "recurrent_bias": True}),
        ("torch", "rnn", {"recurrent_bias": True, "batch_first": True, **DEEP, **BACKWARD}),
        ("torch", "lstm", {"batch_first": True, "reverse": True, **RAGGED, **BACKWARD}),
        ("torch", "gru", {"reset_after": True, "batch_first": True, "packed": True, **RAGGED}),
        ("onnxruntime", "lstm", {"peepholes": True, "clip": 0.5, **DEEP, **RAGGED}),
        ("onnxruntime", "lstm", {"coupled_gate": "forget", "recurrent_bias": True, **SIXTH}),
        ("onnxruntime", "lstm", {"empty_rows": "zero", **DEEP, **RAGGED}),
        ("onnxruntime", "gru", {"clip": 0.5, "recurrent_bias": True, **SIXTH}),
        ("onnxruntime", "gru", {"clip": 0.5, "reset_after": True}),
        ("onnxruntime", "rnn", {"clip": 0.5, "recurrent_bias": True}),
        ("onnx.reference", "lstm", {"batch_first": True, "peepholes": True, **DEEP}),
    ],
)
def test_the_reference_agrees_with_the_runtimes_on_their_options(name, cell, settings):
    assert verify(runtime(name), layer(cell, **settings)).verdict == "pass"


def test_each_adapter_declares_the_options_of_its_support():
    shared = {"recurrent-bias", "batch-first"}
    assert set(runtime("torch").options) == {"projection-size", *shared}
    own = {"peepholes", "clip", "coupled-gate", "hard-sigmoid-slope"}
    assert set(runtime("onnxruntime").options) == own | shared


def test_torch_gets_batch_first_data_and_its_own_flag(monkeypatch):
    torch = pytest.importorskip("torch")
    forward, seen = torch.nn.LSTM.forward, set()

    def spy(module, x, states):
        seen.add((module.batch_first, tuple(x.shape)))
        return forward(module, x, states)

    monkeypatch.setattr(torch.nn.LSTM, "forward", spy)
    verify(runtime("torch"), layer("lstm", batch_first=True))
    assert seen == {(True, (3, 4, 5))}


@pytest.mark.parametrize(
    ("name", "cell", "settings", "reason"),
    [
        ("torch", "lstm", {"empty_rows": "zero", **RAGGED}, "refuses a row of length 0"),
        ("torch", "lstm", {"projection_size": 6}, "below --output-size"),
        ("torch", "lstm", {"clip": 1}, "has no --clip"),
        ("onnxruntime", "lstm", {"forget_bias": 1}, "has no --forget-bias"),
        ("onnxruntime", "lstm", {"coupled_gate": "input"}, "needs --coupled-gate forget"),
        ("onnxruntime", "lstm", {"batch_first": True}, "layout"),
        ("onnx.reference", "rnn", {"activation": "sigmoid"}, "Sigmoid"),
    ],
)
def test_no_adapter_makes_up_for_an_option_of_the_runtime(name, cell, settings, reason):
    report = verify(runtime(name), layer(cell, **settings))
    assert (report.unsupported, reason in report.message) == (True, True)


@pytest.mark.parametrize("settings", [{"clip": 0.5}, {"activation": "relu"}])
def test_onnx_reference_fails_where_it_ignores_an_attribute(settings):
    assert verify(runtime("onnx.reference"), layer("gru", **settings)).verdict == "fail"


def test_a_device_that_torch_lacks_is_a_usage_error(cli):
    pytest.importorskip("torch")
    result = cli("lstm --sequence-size 2 --kernel torch:abacus")
    assert result.code == 2
    assert "cannot use that device" in result.err


@pytest.mark.parametrize(
    "share",
    [
        "--cell lstm --shard 1/61 --jobs 1",
        pytest.param("--name mix --shard 1/12", marks=pytest.mark.sweep),
        pytest.param("--exclude mix --shard 1/4", marks=pytest.mark.sweep),
    ],
)
def test_torch_passes_the_built_in_suite(cli, share):
    pytest.importorskip("torch")
    result = cli(f"suite --kernel torch {share} --json -")
    assert result.code == 0 and result.json["counts"]["pass"] > 10


def test_torch_passes_every_plain_case(cli):
    pytest.importorskip("torch")
    report = cli("suite --kernel torch --name */plain --jobs 1 --json -").json
    assert report["verdict"] == "pass"
    ran = {tuple(c["name"].split("/")[:3]) for c in report["cases"] if c["verdict"] == "pass"}
    assert len(ran) == 3 * 3 * 4  # every cell, type and phase


@sample_or_sweep("share, passes", ("--cell lstm --data-type float --phase fwd", 60), ("", 300))
def test_the_suite_finds_only_the_nan_that_onnx_runtime_swallows(cli, share, passes):
    pytest.importorskip("onnxruntime")
    report = cli(f"suite --kernel onnxruntime --exclude mix {share} --jobs 1 --json -").json
    failed = [case["name"] for case in report["cases"] if case["verdict"] == "fail"]
    assert failed
    assert all(name.endswith("/nan") for name in failed)
    assert "NaN" in report["causes"][0]["diagnosis"][0]
    assert report["counts"]["pass"] > passes


def test_the_suite_finds_that_onnx_reference_ignores_lengths(cli):
    pytest.importorskip("onnxruntime")
    flags = "--cell lstm --data-type float --phase fwd --name lengths --exclude mix"
    report = cli(f"suite --kernel onnx.reference {flags} --json -").json
    assert "matches if the lengths are ignored" in report["causes"][0]["diagnosis"]
