"""The fused LSTM of a TFLite file, float and fully integer."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.support.paths import ROOT
from tests.support.tflite_files import (
    INPUTS,
    UNITS,
    Builder,
    Graph,
    Tensor,
    constant,
    fused,
    saved,
    schema,
)

FAULTY = "tests.support.faulty_litert"
FULL = {"int8": "full"}


def only_case(result):
    (case,) = result.json["cases"]
    return case


def two_layers():
    """The second takes what the first and a TANH give."""
    first, b = fused(steps=1), Builder()
    (lstm,) = first.operators
    b.operators.append(lstm)
    weights = [constant(b.name(), b.weights(UNITS, UNITS)) for _ in range(4)]
    others = [each and replace(each, name=b.name()) for each in lstm.inputs[5:]]
    operands = [b.each("TANH", lstm.outputs[0]), *weights, *others]
    y = b.add(lstm.kind, operands, [b.tensor(1, 1, UNITS, name="second")], lstm.options)
    return Graph(first.inputs, b.operators, [y])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch_first": False, "rows": 2, "peepholes": True, "projection_size": 3},
        {"coupled_gate": "input", "activation": "relu", "steps": 1},
        {"steps": 1, **FULL},
        {"rows": 3, "coupled_gate": "input", "peepholes": True, **FULL},
    ],
)
def test_a_node_passes_with_the_options_that_the_file_gives_it(model, path, settings):
    result = model(saved(path, fused(**settings)))
    case = only_case(result)
    assert (result.code, case["warnings"]) == (0, [])
    stated = {n: v for n, v in settings.items() if n not in ("steps", "rows", "batch_first")}
    assert stated.items() <= case["node"]["layer"].items()
    assert {"h", "c", "c_last"} <= {t["name"] for t in case["tensors"] if t["verdict"] == "pass"}


@pytest.mark.parametrize("form", [{}, FULL], ids=["float", "integer"])
@pytest.mark.parametrize("fault", ["larger_weights", "no_clip"])
def test_a_fault_in_the_runtime_fails(model, path, form, fault):
    assert model(saved(path, fused(**form)), "--kernel", f"{FAULTY}:{fault}").code == 1


@pytest.mark.parametrize(
    ("form", "fault", "steps", "words"),
    [
        ({}, "wrong_in_long_calls", 1, "that was in calls of 32"),
        ({}, "wipes_between_calls", 16, "calls of 16 steps give other bits"),
        (FULL, "wipes_between_calls", 4, "calls of 4 or 32 steps give other bits"),
    ],
)
def test_a_fault_in_calls_of_some_lengths_fails(model, path, form, fault, steps, words):
    result = model(saved(path, fused(steps, **form)), "--kernel", f"{FAULTY}:{fault}")
    assert result.code == 1
    assert any(words in each for each in only_case(result)["warnings"])


def test_real_inputs_that_hide_the_weights_leave_it_to_the_drawn_ones(model, path, tmp_path):
    np.savez(inputs := tmp_path / "in.npz", x=np.zeros((1, 16, INPUTS)))
    result = model(saved(path, fused(**FULL)), "--inputs", inputs)
    assert (result.code, only_case(result)["node"]["rests_on"]) == (0, ["drawn"])


@pytest.mark.parametrize(
    ("form", "kernel"),
    [({}, "examples.numpy_kernel:run"), (FULL, "benchmarks.integer_kernels:correct")],
)
def test_any_other_kernel_gets_the_layer(model, path, form, kernel):
    assert model(saved(path, fused(**form)), "--kernel", kernel).code == 0


def test_a_dump_holds_the_files_weights_and_is_judged_again(model, cli, path, tmp_path):
    graph, dump = fused(**FULL), tmp_path / "node.npz"
    assert model(saved(path, graph), "--dump", dump).code == 0
    with np.load(dump) as arrays:
        assert arrays["h"].dtype == np.int8
        assert np.array_equal(arrays["w_x"][:, :UNITS].T, graph.operators[0].inputs[1].array)
    assert cli("lstm --load", dump).code == 0


@pytest.mark.parametrize("quantised", [False, True])
def test_a_recording_is_one_sequence(model, path, tmp_path, quantised):
    graph, inputs, dump = fused(steps=2, **FULL), tmp_path / "in.npz", tmp_path / "node.npz"
    (x,) = graph.inputs
    steps = np.random.default_rng(0).integers(-128, 128, (12, 1, 2, INPUTS), np.int8)
    np.savez(inputs, x=steps if quantised else (steps - x.zero_points) * x.scales)
    result = model(saved(path, graph), "--inputs", inputs, "--dump", dump)
    assert only_case(result)["node"]["rests_on"] == ["real", "drawn"]
    with np.load(dump) as arrays:
        assert np.array_equal(arrays["x"], steps.reshape(24, 1, INPUTS))


def test_real_inputs_reach_a_later_node_through_the_earlier_ones_state(model, path, tmp_path):
    inputs = tmp_path / "in.npz"
    np.savez(inputs, x=np.random.default_rng(0).uniform(-1, 1, (5, 1, 1, INPUTS)))
    saved(path, two_layers())
    for node in ("y", "second"):
        assert (
            model(path, "--inputs", inputs, "--node", node, "--dump", tmp_path / f"{node}.npz").code
            == 0
        )
    with np.load(tmp_path / "y.npz") as first, np.load(tmp_path / "second.npz") as second:
        assert np.allclose(second["x"], np.tanh(first["h"]), atol=1e-6)


def test_flags_resize_the_operator_and_its_variables(model, path):
    result = model(saved(path, fused()), "--sequence-size", 5, "--batch-size", 3)
    layer = only_case(result)["node"]["layer"]
    assert (result.code, layer["sequence_size"], layer["batch_size"]) == (0, 5, 3)


def test_compile_only_fits_one_call(model, path):
    result = model(saved(path, fused(steps=2)), "--compile-only")
    assert (result.code, only_case(result)["node"]["layer"]["sequence_size"]) == (0, 2)


def test_weights_that_are_stored_as_float16_are_folded(model, path):
    graph, b = fused(), Builder()
    (lstm,) = graph.operators
    lstm.inputs[1] = b.add(
        "DEQUANTIZE", [lstm.inputs[1].array.astype("f2")], [b.like(lstm.inputs[1])]
    )
    assert model(saved(path, replace(graph, operators=[*b.operators, lstm]))).code == 0


def _operands(places, make):
    def change(lstm):
        for at in places:
            lstm.inputs[at] = make(f"new {at}", lstm.inputs[at])

    return change


def _retyped(dtype):
    return lambda name, old: constant(name, old.array.astype(dtype))


def _vector(size):
    return lambda name, old: constant(name, np.ones(size, "f4"))


def _quantised(at, **fields):
    return lambda lstm: vars(lstm.inputs[at].quantization).update(fields)


@pytest.mark.parametrize(
    ("form", "change", "words"),
    [
        ({}, _operands(range(20, 24), _vector(UNITS)), "layer norm"),
        ({}, _operands(range(5, 9), _vector(UNITS)), "diagonal"),
        ({}, _operands(range(1, 9), _retyped("i1")), "hybrid"),
        ({"projection_size": 3}, _operands([17], _vector(3)), "a bias in its projection"),
        ({"projection_size": 3}, lambda op: setattr(op.options, "projClip", 1), "a clip in its"),
        ({}, lambda op: setattr(op.options, "fusedActivationFunction", 3), "RELU6"),
        (FULL, lambda op: setattr(op.inputs[0], "type", "int16"), "int16 x and int8 weights"),
        (FULL, _quantised(1, zeroPoint=[3]), "has a zero point"),
        (FULL, _quantised(1, scale=[0.1] * UNITS), "does not have one scale"),
        (FULL, _quantised(12, scale=[0.1]), "another scale"),
        (FULL, _quantised(18, zeroPoint=[0]), "another scale or zero point"),
        (FULL, _quantised(19, scale=[0.001]), "c_scale must be a power of two"),
        *(
            ({}, lambda op, kind=kind: vars(op).update(kind=kind, options=None), kind)
            for kind in ("LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "RNN", "SVDF")
        ),
        ({}, lambda op: vars(op).update(kind="CUSTOM", custom="Cell", options=None), "Cell"),
    ],
)
def test_any_other_form_is_named_and_does_not_pass(model, path, form, change, words):
    graph = fused(**form)
    change(graph.operators[0])
    result = model(saved(path, graph))
    assert result.code == 3
    assert words in only_case(result)["message"]


def test_custom_operators_are_named(model, path):
    graph, b = fused(), Builder()
    for name in ("FlexBlockLSTM", "Opaque"):
        b.add("CUSTOM", graph.outputs, [Tensor(name, "float32", (1,))], custom=name)
    result = model(saved(path, replace(graph, operators=[*graph.operators, *b.operators])))
    assert [each["verdict"] for each in result.json["cases"]] == ["pass", "inconclusive"]
    assert "1 Opaque" in result.json["warnings"][0]


def test_a_node_in_a_branch_is_found(model, path):
    inner, b = fused(), Builder()
    x, other = b.like(inner.inputs[0]), b.like(inner.inputs[0])
    nothing = Graph([other], [], [constant("zeros", np.zeros((1, 16, UNITS), "f4"))])
    called = {"thenSubgraphIndex": [inner], "elseSubgraphIndex": [nothing]}
    y = b.add(
        "IF", [np.array([True]), x], [b.tensor(1, 16, UNITS)], schema.IfOptionsT(), called=called
    )
    result = model(saved(path, Graph([x], b.operators, [y])))
    assert (result.code, only_case(result)["node"]["inside"]) == (0, ["IF"])


def test_a_crash_costs_one_case(cli, path):
    result = cli(
        "model --json -", saved(path, two_layers()), "--kernel", f"{FAULTY}:crashes_on_five_inputs"
    )
    assert [each["verdict"] for each in result.json["cases"]] == ["fail", "pass"]


def test_litert_stays_out_of_the_commands_process_and_off_its_screen(path, tmp_path):
    np.savez(inputs := tmp_path / "in.npz", x=np.ones((3, 1, 1, INPUTS)))
    program = (
        "import sys; from rnn_harness.cli.main import run; code = run(sys.argv[1:]); "
        "sys.exit(code or [name for name in sys.modules if 'pywrap' in name] or 0)"
    )
    words = [sys.executable, "-c", program, "model", saved(path, two_layers()), "--inputs", inputs]
    result = subprocess.run(words, capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stderr) == (0, "")


def test_half_partials_are_kept_with_a_declared_type(model, path):
    result = model(saved(path, fused()), "--data-type", "half", "--partials-type", "half")
    assert result.code == 0 and "no effect" not in result.out
