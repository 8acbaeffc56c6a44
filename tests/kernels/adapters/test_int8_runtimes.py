"""The real dynamic int8 kernels. Each test holds with and without VNNI."""

import numpy as np
import pytest

from benchmarks.int8_kernels import Kernel
from rnn_harness import Layer, onnx_kernel, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.spec.case import Case
from tests.support.judging import inputs_for

RAGGED = {"bidirectional": True, "variable_time_steps": (4, 2, 0, 3, 1)}
FORMS = [
    {"weight_scales": "channel", "reduce_range": True, "num_layers": 2, **RAGGED},
    {"weight_type": "uint8", "output_all_sequence": False},
]


def layer_of(cell="lstm", int8="onnxruntime", **options):
    return Layer(cell, 5, 5, 13, 8, "float", int8=int8, reset_after=cell == "gru", **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [("lstm", "onnxruntime"), ("lstm", "torch"), ("gru", "torch")])
def test_each_runtime_passes_with_its_own_quantiser(kind, form):
    runtime = pytest.importorskip(kind[1])
    if kind[1] == "torch" and runtime.backends.quantized.engine not in ("x86", "fbgemm"):
        pytest.skip("--int8 torch is its quantiser on x86")
    case = Case(layer_of(*kind, **form), data_set=("scaled",), data_variant=("junk-padding",))
    assert verify(find_kernel(kind[1]), case).verdict == "pass"


def test_onnx_runtime_is_named_for_saturating_if_and_only_if_it_does():
    pytest.importorskip("onnxruntime")
    kernel, layer = find_kernel("onnxruntime"), layer_of(weight_scales="channel")
    inputs = inputs_for(layer)
    saturates = np.abs(kernel(layer, inputs)["h"] - Kernel()(layer, inputs)["h"]).max() > 0.01
    report = verify(kernel, layer, data_sets="scaled")
    assert report.verdict == ("fail" if saturates else "pass")
    assert ["reduce_range=True" in line for line in report.diagnosis] == [True] * int(saturates)


def test_two_threads_give_each_half_of_the_batch_a_range():
    runtime = pytest.importorskip("onnxruntime")

    def evaluate(model, feeds):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return runtime.InferenceSession(model.SerializeToString(), options).run(None, feeds)

    kernel = onnx_kernel(evaluate)
    (diagnosis,) = verify(kernel, layer_of(reduce_range=True), data_sets="scaled").diagnosis
    assert "(--range-rows 3)" in diagnosis
    assert verify(kernel, layer_of(reduce_range=True, range_rows=3)).verdict == "pass"


@pytest.mark.parametrize(
    "form",
    [
        {"weight_scales": "channel", "reduce_range": True, "peepholes": True, **RAGGED},
        {"weight_type": "uint8", "reverse": True, "clip": 0.75},
    ],
)
def test_a_node_is_read_back_as_a_layer_that_passes(form):
    pytest.importorskip("onnxruntime")
    from onnx.numpy_helper import to_array

    from rnn_harness.kernels.adapters.onnx_models import model_of
    from rnn_harness.kernels.adapters.onnx_to_layer import read_node, read_outputs

    written = layer_of(empty_rows="zero", **form)
    model, feeds = model_of(written, inputs_for(written), 0)
    (node,) = model.graph.node
    layer, inputs = read_node(node, feeds | {w.name: to_array(w) for w in model.graph.initializer})
    assert (layer.int8, layer.weight_type) == ("onnxruntime", written.weight_type)
    results = find_kernel("onnxruntime").run_model(model, feeds)
    outputs = read_outputs(layer, node, dict(zip(node.output, results, strict=True)))
    outputs = {"h": outputs["h"]}  # ONNX does not say where an empty row ends
    assert check_kernel(Case(layer), lambda *_: outputs, loaded=inputs).findings.verdict == "pass"
