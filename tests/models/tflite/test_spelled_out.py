"""Cells that a TFLite file spells out in plain operators."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.tflite_files import (
    INPUTS,
    UNITS,
    Builder,
    Graph,
    edited,
    flatbuffer,
    fused,
    loop,
    one_step,
    saved,
    schema,
    stateful,
)

# isort: split
from rnn_harness.kernels.adapters.litert_graph import quantized

FAULTY = "tests.support.faulty_litert"


def first(graph, kind):
    return next(operator for operator, _, _ in graph.walk() if operator.kind == kind)


@pytest.mark.parametrize("build", [one_step, loop, stateful, lambda: stateful(start=0.5)])
def test_a_cell_passes_and_a_wrong_weight_is_traced_to_its_operator(model, path, build):
    assert model(saved(path, build())).code == 0
    result = model(path, "--kernel", f"{FAULTY}:larger_weights")
    assert result.code == 1
    assert "(FULLY_CONNECTED)" in result.out and "--data-type" not in result.out


def test_a_runtime_that_loses_its_variables_fails(model, path):
    assert model(saved(path, stateful()), "--kernel", f"{FAULTY}:no_assignments").code == 1


def test_every_turn_of_a_loop_is_shown(model, path):
    graph = loop()
    state = first(graph, "WHILE").graphs[1].outputs[2].name
    (case,) = model(saved(path, graph), "--kernel", "litert:reference").json["cases"]
    assert (state, "pass") in {(each["name"], each["verdict"]) for each in case["tensors"]}


def test_a_fused_activation_counts(model, path):
    graph = one_step()
    first(graph, "FULLY_CONNECTED").options.fusedActivationFunction = 1
    assert model(saved(path, graph)).code == 0


def test_states_are_paired_in_any_order_of_the_inputs(model, path):
    graph = one_step()
    graph.inputs = graph.inputs[::-1]
    graph.outputs[0].name, graph.outputs[1].name = "output_0", "output_1"
    assert model(saved(path, graph)).json["states"] == {"output_0": "h", "output_1": "c"}


@pytest.mark.parametrize("name", ["x", "frame"])
def test_a_recording_may_use_the_tensors_name_or_the_signatures(model, path, tmp_path, name):
    def sign(record):
        record.signatureDefs = [schema.SignatureDefT([schema.TensorMapT(b"frame", 0)], [], b"key")]

    path.write_bytes(edited(flatbuffer(stateful()), sign))
    frames = np.random.default_rng(0).uniform(-1, 1, (6, 1, INPUTS))
    np.savez(inputs := tmp_path / "in.npz", **{name: frames})
    (case,) = model(path, "--inputs", inputs).json["cases"]
    assert (case["verdict"], case["node"]["calls"]) == ("pass", 6)


def _unknown(graph):
    first(graph, "TANH").kind = "SIN"


def _hybrid(graph):
    weights = first(graph, "FULLY_CONNECTED").inputs[1]
    weights.data = np.ones(weights.shape, np.int8).ravel().view(np.uint8)
    weights.type, weights.quantization = "int8", quantized(0.1)


def _custom(graph):
    vars(first(graph, "TANH")).update(kind="CUSTOM", custom="FlexSoftsign")


@pytest.mark.parametrize("build", [one_step, loop])
@pytest.mark.parametrize(
    ("change", "words"),
    [(_unknown, "SIN"), (_hybrid, "hybrid int8 FULLY_CONNECTED"), (_custom, "FlexSoftsign")],
)
def test_an_operator_that_we_lack_is_named(model, path, build, change, words):
    change(graph := build())
    result = model(saved(path, graph))
    assert result.code == 3
    assert words in result.json["cases"][0]["message"]


def test_a_loop_that_takes_a_fused_lstms_output_is_named(model, path):
    lstm, cell, b = fused(6, batch_first=False, projection_size=INPUTS), loop(), Builder()
    cell.inputs[0].name = "between"
    b.add("TANH", lstm.outputs, cell.inputs)
    graph = Graph(lstm.inputs, [*lstm.operators, *b.operators, *cell.operators], cell.outputs)
    cases = model(saved(path, graph)).json["cases"]
    assert [each["verdict"] for each in cases] == ["inconclusive", "pass"]
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in cases[0]["message"]


def test_a_loop_that_starts_from_a_fused_lstms_variable_is_named(model, path):
    """The converter writes this for a Keras 2 LSTM before a GRU of the same size."""
    lstm, cell = fused(), loop()
    cell.operators[0].inputs[1] = lstm.operators[0].inputs[18]
    graph = Graph([*lstm.inputs, *cell.inputs], [*lstm.operators, *cell.operators], cell.outputs)
    result = model(saved(path, graph))
    assert result.code == 3
    assert "it reads h, a variable tensor" in result.json["cases"][-1]["message"]


def test_a_quantised_cell_is_named(model, path):
    b = Builder()
    x, h = (b.tensor(1, UNITS, type="int8", name=name) for name in "xh")
    new = b.each("TANH", b.each("MUL", x, h))
    graph = Graph([x, h], b.operators, [new])
    for tensor in graph.tensors:
        tensor.quantization = quantized(1 / 128)
    result = model(saved(path, graph))
    assert result.code == 3
    assert "int8 MUL" in result.json["cases"][0]["message"]


@pytest.mark.parametrize("build", [one_step, loop, stateful])
def test_a_cell_in_a_further_signature_is_named(model, path, build):
    def append(record):
        """A call of the graph is the short way to have it written."""
        record.subgraphs[0].operators.pop()

    graph, b = fused(), Builder()
    b.add("CALL_ONCE", [], [], schema.CallOnceOptionsT(), called={"initSubgraphIndex": [build()]})
    both = replace(graph, operators=[*graph.operators, *b.operators])
    path.write_bytes(edited(flatbuffer(both), append))
    result = model(path)
    assert (result.code, result.json["cases"][0]["verdict"]) == (3, "pass")
    assert "first signature" in result.json["cases"][1]["message"]
