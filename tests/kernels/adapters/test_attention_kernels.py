"""Linear attention on ONNX runtimes and in the examples, and LinearAttention nodes as layers."""

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from examples import linear_attention
from rnn_harness import Layer, onnx_kernel, verify
from tests.support.judging import inputs_for, judged
from tests.support.paths import ROOT

onnx = pytest.importorskip("onnx")

from rnn_harness.kernels.adapters.onnx_attention import model_of  # noqa: E402
from rnn_harness.kernels.adapters.onnx_runtimes import reference, runtime  # noqa: E402
from rnn_harness.kernels.adapters.onnx_to_layer import read_node, read_outputs  # noqa: E402

RAGGED = {"variable_time_steps": (9, 0, 4)}


def small(**settings):
    usual = {"key_size": 4, "value_size": 6, "data_type": "float"}
    return Layer("linear-attention", 9, 3, **usual | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"value_heads": 4, "packed": True, **RAGGED},
        {"decay": "key", "query_heads": 4, "batch_first": True, "empty_rows": "zero", **RAGGED},
        {"update_rule": "gated", "decay": "key", "data_type": "half"},
        {"update_rule": "delta", **RAGGED},
        {"update_rule": "linear", "omit": ("s0",)},
    ],
)
def test_the_numpy_example_passes_over_three_chunks(settings):
    layer = small(phase="all", final_state_gradients=True, chunk_size=4, **settings)
    assert verify(linear_attention.run, layer).verdict == "pass"


@pytest.mark.parametrize("name", ["reference", "runtime", "contrib"])
@pytest.mark.parametrize(
    "settings",
    [
        {"query_heads": 4, "decay": "key", "data_type": "half"},
        {"update_rule": "linear", "omit": ("s0",), "batch_first": True},
    ],
)
def test_onnx_runtimes_pass(name, settings):
    if name != "reference":
        pytest.importorskip("onnxruntime")
    kernel = {"reference": reference, "runtime": runtime}.get(name) or contributed()
    report = verify(kernel, small(**settings))
    assert {t.name: t.verdict for t in report.tensors} == {"y": "pass", "s_last": "pass"}


def contributed():
    pytest.importorskip("onnxruntime")
    return import_module("examples.runtimes.onnxruntime_contrib_kernel").run


def test_value_heads_reach_both_domains():
    for kernel in reference, contributed():
        assert verify(kernel, small(value_heads=4)).verdict == "pass"


def test_a_state_that_onnx_must_round_is_judged():
    report = verify(reference, small(data_type="half", omit=("s0",)))
    assert {t.name: t.verdict for t in report.tensors} == {"y": "pass", "s_last": "pass"}


@pytest.mark.parametrize(
    ("settings", "flag"),
    [(RAGGED, "--variable-time-steps"), ({"packed": True}, "--packed"), ({"phase": "all"}, "fwd")],
)
def test_what_the_operator_lacks_is_not_made_up_for(settings, flag):
    report = verify(onnx_kernel(lambda model, feeds: []), small(**settings))
    assert report.unsupported and flag in report.message


def test_pytorch_has_no_linear_attention():
    pytest.importorskip("torch")
    from rnn_harness.kernels.adapters.pytorch import on_device

    assert "PyTorch has no linear-attention" in verify(on_device("cpu"), small()).message


def test_the_expected_outputs_of_onnxs_node_tests_pass():
    import_module("onnx.backend.test.case.node.linear_attention")  # which registers them
    verdicts = {}
    for test in import_module("onnx.backend.test.case.node")._NodeTestCases:
        graph, node = test.model.graph, test.model.graph.node[0]
        if node.op_type != "LinearAttention":
            continue
        ((given, expected),) = test.data_sets
        names = [each.name for each in (*graph.input, *graph.output)]
        values = dict(zip(names, [*given, *expected], strict=True))
        try:
            layer, inputs = read_node(node, values)
        except NotImplementedError as problem:
            assert str(problem).endswith("not 0")  # steps
            continue
        outputs = read_outputs(layer, node, values)
        verdicts[test.name] = judged(lambda *_, o=outputs: o, layer, inputs).verdict
    assert len(verdicts) >= 16
    assert verdicts == dict.fromkeys(verdicts, "pass")


def written(layer, **attributes):
    inputs = inputs_for(layer)
    model, feeds = model_of(layer, inputs)
    node = model.graph.node[0]
    node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in attributes.items())
    return node, feeds, inputs


@pytest.mark.parametrize(
    "settings",
    [
        {"value_heads": 4, "decay": "key", "data_type": "bfloat16", "chunk_size": 16},
        {"query_heads": 4, "update_rule": "delta", "omit": ("s0",)},
    ],
)
def test_a_written_node_reads_back_as_it_was(settings):
    layer = small(batch_first=True, **settings)
    node, feeds, inputs = written(layer)
    read, arrays = read_node(node, feeds)
    assert read == layer
    np.testing.assert_equal(arrays, inputs)


def test_in_microsofts_domain_the_keys_may_have_fewer_heads_than_kv_num_heads():
    layer = small(batch_first=True, value_heads=4)
    standard, feeds, _ = written(layer)
    heads = {"q_num_heads": 2, "kv_num_heads": 4}
    node = onnx.helper.make_node(
        standard.op_type, standard.input, standard.output, domain="com.microsoft", **heads
    )
    assert read_node(node, feeds)[0] == layer


def test_a_scale_moves_into_q_unless_it_overflows():
    node, feeds, inputs = written(small(batch_first=True, data_type="half"), scale=2.0)
    np.testing.assert_equal(read_node(node, feeds)[1]["q"], 4 * inputs["q"])
    feeds["query"][0, 0, 0] = 60000
    with pytest.raises(NotImplementedError, match="scale, 2"):
        read_node(node, feeds)


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"scale": np.inf}, "scale, inf"),
        ({"state_window": 2}, "attribute state_window"),
        ({"update_rule": "delta"}, "do not suit update_rule delta"),
        ({"chunk_size": 4096}, "chunk-size"),
    ],
)
def test_what_no_layer_expresses_is_named(attributes, named):
    node, feeds, _ = written(small(batch_first=True), **attributes)
    with pytest.raises(NotImplementedError, match=named):
        read_node(node, feeds)


@pytest.mark.parametrize("name", ["fla", "transformers"])
def test_a_real_kernel_passes_where_it_is_installed(name):
    if not find_spec(name) or (name == "fla" and not find_spec("triton")):
        pytest.skip(f"{name} is not installed")
    flags = "--sequence-size 5 --phase all --key-size 16 --value-size 16 --timeout 600 --kernel"
    command = [sys.executable, "-m", "rnn_harness", "linear-attention", *flags.split()]
    kernel = f"examples/runtimes/{name}_kernel.py:run"
    assert subprocess.run([*command, kernel], cwd=ROOT, check=False).returncode == 0


def test_an_onnx_from_before_the_operator_is_no_failure_of_the_kernel(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 24)
    report = verify(reference, small())
    assert (report.verdict, report.unsupported) == ("inconclusive", True)
    assert "needs opset 27" in report.message
