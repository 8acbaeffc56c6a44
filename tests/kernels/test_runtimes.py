"""The adapters for PyTorch and ONNX, and what the built-in suite finds in them."""

import pytest

from rnn_harness import Layer, verify
from rnn_harness.kernels.lookup import find_kernel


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


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"cell": "rnn", "activation": "sigmoid"}, "inconclusive"),
        ({"cell": "lstm", "activation": "relu"}, "inconclusive"),
        ({"cell": "gru", "recurrent_activation": "hard_sigmoid"}, "inconclusive"),
        *(({"cell": cell, "activation": "tanh"}, "pass") for cell in ("rnn", "lstm", "gru")),
    ],
)
def test_onnx_reference_declines_the_activations_that_it_lacks(settings, verdict):
    report = verify(runtime("onnx.reference"), Layer(data_type="float", **settings))
    assert (report.verdict, "onnx.reference needs" in report.message) == (
        verdict,
        verdict != "pass",
    )


def test_a_device_that_torch_lacks_is_a_usage_error(cli):
    pytest.importorskip("torch")
    result = cli("lstm --sequence-size 2 --kernel torch:abacus")
    assert result.code == 2
    assert "cannot use that device" in result.err


def test_torch_passes_the_built_in_suite(cli):
    pytest.importorskip("torch")
    assert cli("suite --kernel torch --name mix --shard 1/12").code == 0
    report = cli("suite --kernel torch --exclude mix --json -").json
    assert report["verdict"] == "pass"
    ran = {tuple(c["name"].split("/")[:3]) for c in report["cases"] if c["verdict"] == "pass"}
    assert len(ran) == 3 * 3 * 4  # every cell, type and phase


def test_the_suite_finds_only_the_nan_that_onnx_runtime_swallows(cli):
    pytest.importorskip("onnxruntime")
    report = cli("suite --kernel onnxruntime --exclude mix --json -").json
    failed = [case["name"] for case in report["cases"] if case["verdict"] == "fail"]
    assert failed
    assert all(name.endswith("/nan") for name in failed)
    assert "NaN" in report["causes"][0]["diagnosis"][0]
    assert report["counts"]["pass"] > 300


def test_the_suite_finds_that_onnx_reference_ignores_lengths(cli):
    pytest.importorskip("onnxruntime")
    flags = "--cell lstm --data-type float --phase fwd --name lengths --exclude mix"
    report = cli(f"suite --kernel onnx.reference {flags} --json -").json
    assert "matches if the lengths are ignored" in report["causes"][0]["diagnosis"]
