"""ONNX nodes as layers, and ONNX's own tests of its three recurrent operators."""

from importlib import import_module

import numpy as np
import pytest

from rnn_harness import Layer
from rnn_harness.data.conventions import ONNX_GATES
from tests.support.judging import inputs_for, judged

onnx = pytest.importorskip("onnx")

from rnn_harness.kernels.adapters.onnx_models import model_of  # noqa: E402
from rnn_harness.kernels.adapters.onnx_to_layer import read_node, read_outputs  # noqa: E402


def node_tests(cell):
    """Importing a module registers its tests. Collecting those of every operator takes long."""
    import_module(f"onnx.backend.test.case.node.{cell}")
    registered = import_module("onnx.backend.test.case.node")._NodeTestCases
    return [test for test in registered if test.model.graph.node[0].op_type == cell.upper()]


def by_name(infos, arrays):
    return {info.name: array for info, array in zip(infos, arrays, strict=True)}


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_the_expected_outputs_of_onnxs_node_tests_pass(cell):
    verdicts = {}
    for test in node_tests(cell):
        graph, ((given, expected),) = test.model.graph, test.data_sets
        layer, inputs = read_node(graph.node[0], by_name(graph.input, given))
        outputs = read_outputs(layer, graph.node[0], by_name(graph.output, expected))
        verdicts[test.name] = judged(lambda *_, o=outputs: o, layer, inputs).verdict
    assert len(verdicts) >= 4
    assert verdicts == dict.fromkeys(verdicts, "pass")


@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        ("rnn", {"activation": "relu", "reverse": True, "recurrent_bias": True, "clip": 0.5}),
        ("gru", {"reset_after": True, "omit": ("b", "b_h", "h0"), "data_type": "bfloat16"}),
        ("gru", {"recurrent_bias": True, "variable_time_steps": (4, 0, 2)}),
        (
            "lstm",
            {"recurrent_bias": True, "peepholes": True, "coupled_gate": "forget"}
            | {"activation": "identity", "recurrent_activation": "hard_sigmoid"}
            | {"hard_sigmoid_slope": 0.3, "bidirectional": True, "batch_first": True},
        ),
    ],
)
def test_a_written_node_reads_back_as_it_was(cell, settings):
    layer = Layer(cell, 4, 3, 5, 6, cell_order=ONNX_GATES[cell], **settings)
    inputs = inputs_for(layer)
    model, feeds = model_of(layer, inputs, 0)
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    read, arrays = read_node(model.graph.node[0], feeds | weights)
    assert read == layer
    np.testing.assert_equal(arrays, inputs)


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"activations": ["Sigmoid", "Tanh", "Relu"]}, "activations, Sigmoid, Tanh, Relu"),
        ({"activations": ["Elu", "Tanh", "Tanh"]}, "activations, Elu"),
        ({"activations": ["Sigmoid", "Tanh"]}, "activations"),
        ({"activations": ["HardSigmoid", "Tanh", "Tanh"], "activation_beta": [0.4]}, "_beta"),
        ({"activations": ["Affine", "Tanh", "Tanh"], "activation_alpha": [2.0]}, "_alpha"),
        ({"activations": ["Affine", "Tanh", "Tanh"]}, "activation_alpha"),
        ({"clip": 0.0}, "clip"),
        ({"direction": "sideways"}, "direction"),
        ({"forget_bias": 1.0}, "attribute forget_bias"),
    ],
)
def test_what_no_layer_expresses_is_named(attributes, named):
    node = onnx.helper.make_node("LSTM", ["x", "w", "r"], ["y"], **attributes)
    values = {"x": np.ones((1, 1, 1), "f")} | dict.fromkeys("wr", np.ones((1, 4, 1), "f"))
    with pytest.raises(NotImplementedError, match=named):
        read_node(node, values)
