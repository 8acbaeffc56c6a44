"""Nodes are found wherever they lie, with their real weights and the values that reach them."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from rnn_harness.models.onnx.source import open_source
from rnn_harness.models.recording import read_recording
from rnn_harness.models.subject import DrawingFlags, Setup
from rnn_harness.reports.wording import TIES
from tests.support.onnx_files import (
    FLAG,
    ROWS,
    STEPS,
    UNITS,
    WIDTH,
    X,
    branches,
    cell,
    graph,
    random,
    save,
    value,
    weights,
)
from tests.support.paths import EXAMPLES

FAULTY = "tests.support.onnx_runtimes"
SEQUENCE = random(STEPS, ROWS, WIDTH)
W = weights()["W"]
OTHERS = {name: weights()[name] for name in "RB"}


def plain(path):
    return save(path, [cell()])


def old_opset(path):
    """Its initializers are inputs too."""
    return save(path, [cell()], [X, *(value(n, a.shape) for n, a in weights().items())], opset=7)


def computed_weights(path):
    turned = W.transpose(0, 2, 1).astype(np.float64)
    nodes = [
        make_node("Constant", [], ["head"], value=numpy_helper.from_array(turned[:, :1])),
        make_node("Slice", ["all", "one", "end", "one"], ["tail"]),
        make_node("Concat", ["head", "tail"], ["whole"], axis=1),
        make_node("Transpose", ["whole"], ["wide"], perm=[0, 2, 1]),
        make_node("Cast", ["wide"], ["narrow"], to=TensorProto.FLOAT),
        make_node("CastLike", ["narrow", "x"], ["W"]),
        cell(),
    ]
    return save(path, nodes, stored=OTHERS | {"all": turned, "one": [1], "end": [WIDTH]})


def external(path):
    """One tensor is large enough to stay on disk."""
    large = np.concatenate([W] * 30)
    nodes = [make_node("Slice", ["all", "zero", "one"], ["W"]), cell()]
    stored = OTHERS | {"all": large, "zero": [0], "one": [1]}
    how = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    return save(path, nodes, stored=stored, **how)


def linked(path):
    """As in Hugging Face's cache."""
    blobs, snapshot = path.with_name("blobs"), path.with_name("snapshot")
    blobs.mkdir()
    snapshot.mkdir()
    external(path)
    for name in (path.name, "data"):
        path.with_name(name).rename(blobs / f"hash of {name}")
        (snapshot / name).symlink_to(f"../blobs/hash of {name}")
    return snapshot / path.name


def in_if(path):
    return save(path, [branches(cell(outputs="a"), make_node("Neg", ["x"], ["b"]))], [X, FLAG])


def in_function(path, opset=17):
    inner = cell(inputs="a w r b", outputs="out")
    inner.ClearField("attribute")
    inner.attribute.append(helper.make_attribute_ref("hidden_size", 2))
    inner.attribute[0].ref_attr_name = "units"
    opsets = [helper.make_opsetid("", opset)]
    function = helper.make_function("own", "Layer", "awrb", ["out"], [inner], opsets, ["units"])
    call = make_node("Layer", "xWRB", ["y"], domain="own", units=UNITS)
    return save(path, [call], functions=[function])


def in_older_function(path):
    return in_function(path, opset=14)


def loop(nodes, result):
    """Its body counts in `i`, and may use `part`: the first i + 1 steps of x."""
    head = [
        make_node("Add", ["i", "one"], ["end"]),
        make_node("Slice", ["x", "zero", "end"], ["part"]),
        make_node("Identity", ["go"], ["again"]),
    ]
    tail = make_node("ReduceSum", [result], ["total"], keepdims=0)
    go, again = (value(name, [], TensorProto.BOOL) for name in ("go", "again"))
    counter = value("i", [], TensorProto.INT64)
    body = graph([*head, *nodes, tail], [counter, go], [again, "total"])
    return make_node("Loop", ["three", ""], ["y"], body=body)


COUNTING = weights() | {"zero": [0], "one": [1], "three": 3}


def in_loop(path):
    return save(path, [loop([cell(inputs="part W R B", outputs="a")], "a")], stored=COUNTING)


def in_if_in_loop(path):
    """The second turn skips it."""
    test = [make_node("Equal", ["end", "two"], ["flag"])]
    choice = branches(make_node("Neg", ["x"], ["b"]), cell(inputs="part W R B", outputs="a"), "c")
    return save(path, [loop([*test, choice], "c")], stored=COUNTING | {"two": [2]})


def in_scan(path):
    nodes = [make_node("Unsqueeze", ["step", "zero"], ["a"]), cell(inputs="a W R B", outputs="b")]
    body = graph(nodes, [value("step")], ["b"])
    scan = make_node("Scan", ["x"], ["y"], body=body, num_scan_inputs=1, scan_output_axes=[1])
    return save(path, [scan], stored=weights() | {"zero": [0]})


def after_others(path):
    return save(path, [make_node("Neg", ["x"], ["a"]), cell(inputs="a W R B")])


WHOLE = plain, old_opset, computed_weights, external, linked, in_if, in_function
WHOLE += (in_older_function,)
REACHING = {form: [SEQUENCE] for form in WHOLE} | {
    in_loop: [SEQUENCE[:1], SEQUENCE[:2], SEQUENCE[:3]],
    in_if_in_loop: [SEQUENCE[:1], SEQUENCE[:3]],
    in_scan: list(SEQUENCE[:, None]),
    after_others: [-SEQUENCE],
}


@pytest.fixture
def inputs(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "inputs.npz", **arrays)
        return tmp_path / "inputs.npz"

    return write


@pytest.mark.parametrize("form", REACHING)
def test_each_form_passes_on_its_real_weights(form, model, tmp_path):
    result = model(form(tmp_path / "m.onnx"), "--dump", tmp_path / "dump.npz")
    assert (result.code, result.json["counts"]) == (0, {"pass": 1}), result.err
    with np.load(tmp_path / "dump.npz") as dump:
        np.testing.assert_array_equal(dump["w_x"], W[0].T)


@pytest.mark.parametrize("form", REACHING)
def test_the_values_that_reach_a_node_are_judged(form, model, inputs, tmp_path):
    path, given = form(tmp_path / "m.onnx"), inputs(x=SEQUENCE, flag=True)
    source = open_source(str(path))
    real, _ = read_recording(given, source.graph, {}, source.fitted)
    (subject,) = source.subjects(source.nodes, Setup(None, {}, None, str), real, DrawingFlags())
    for call, expected in zip(subject.real, REACHING[form], strict=True):
        np.testing.assert_array_equal(call[subject.site.node.input[0]], expected)
    (case,) = model(path, "--inputs", given).json["cases"]
    assert (case["verdict"], case["node"]["calls"]) == ("pass", len(REACHING[form]))


def test_a_functions_default_attribute_reaches_its_node(model, tmp_path):
    whole = onnx.load(path := in_function(tmp_path / "m.onnx"))
    (function,) = whole.functions
    function.attribute_proto.append(helper.make_attribute("way", "reverse"))
    function.node[0].attribute.add(name="direction", ref_attr_name="way", type="STRING")
    onnx.save(whole, path)
    (case,) = model(path).json["cases"]
    assert (case["verdict"], case["node"]["layer"]["reverse"]) == ("pass", True)


@pytest.mark.parametrize(("given", "reverse"), [({}, True), ({"way": "forward"}, False)])
def test_an_attribute_that_is_passed_on_but_absent_has_its_default(given, reverse, model, tmp_path):
    whole = onnx.load(path := in_function(tmp_path / "m.onnx"))
    (inner,) = whole.functions
    inner.attribute_proto.append(helper.make_attribute("way", "reverse"))
    inner.node[0].attribute.add(name="direction", ref_attr_name="way", type="STRING")
    passing = make_node("Layer", "xWRB", ["y"], domain="own", units=UNITS)
    passing.attribute.add(name="way", ref_attr_name="way", type="STRING")
    outer = helper.make_function(
        "own", "Outer", "xWRB", "y", [passing], whole.opset_import, ["way"]
    )
    whole.functions.append(outer)
    whole.graph.node[0].CopyFrom(make_node("Outer", "xWRB", ["y"], domain="own", **given))
    onnx.save(whole, path)
    (case,) = model(path).json["cases"]
    assert (case["verdict"], case["node"]["layer"]["reverse"]) == ("pass", reverse)


def test_a_branch_that_is_not_taken_is_judged_on_drawn_inputs(model, inputs, tmp_path):
    both = branches(cell(outputs="a", direction="forward"), cell(outputs="b"))
    words = save(tmp_path / "m.onnx", [both], [X, FLAG]), "--inputs", inputs(x=SEQUENCE, flag=False)
    result = model(*words)
    rests_on = {case["name"]: case["node"]["rests_on"] for case in result.json["cases"]}
    assert (result.code, rests_on) == (0, {"cell": ["real", "drawn"], "cell#2": ["drawn"]})
    assert "never reach it" in result.err
    assert model(*words, "--kernel", f"{FAULTY}:misreads_forward").code == 1


@pytest.mark.parametrize(
    ("opset", "attributes", "kernel"),
    [
        (17, {"clip": np.inf}, "onnxruntime"),
        (17, {"activation_alpha": [0.5], "activation_beta": [0.1, 0.2]}, "onnxruntime"),
        (6, {"output_sequence": 1}, f"{EXAMPLES}/numpy_kernel.py:run"),
    ],
)
def test_attributes_that_change_nothing(opset, attributes, kernel, model, tmp_path):
    path = save(tmp_path / "m.onnx", [cell(**attributes)], opset=opset)
    assert model(path, "--kernel", kernel).json["counts"] == {"pass": 1}


def test_bfloat16_in_external_data(model, inputs, tmp_path):
    kind = TensorProto.BFLOAT16
    stored = weights() | {"W": random(1, 4 * UNITS, 100) / 8}
    stored = {n: a.astype(helper.tensor_dtype_to_np_dtype(kind)) for n, a in stored.items()}
    how = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    x, y = value("x", [3, 2, 100], kind), value("y", None, kind)
    path = save(tmp_path / "m.onnx", [cell()], [x], stored, 22, outputs=[y], **how)
    result = model(path, "--inputs", inputs(x=random(3, 2, 100)), "--kernel", "onnx.reference")
    assert (result.code, result.json["cases"][0]["node"]["rests_on"]) == (0, ["real", "drawn"])


def test_a_fault_in_a_later_call_fails(model, inputs, tmp_path):
    path, kernel = in_loop(tmp_path / "m.onnx"), "tests.support.onnx_runtimes:wrong_at_two_steps"
    result = model(path, "--inputs", inputs(x=SEQUENCE), "--kernel", kernel)
    assert result.code == 1 and "call 2 of 3" in result.err


def test_weights_that_depend_on_the_inputs_need_them(model, inputs, tmp_path):
    nodes = [make_node("Mul", ["raw", "gain"], ["W"]), cell()]
    path = save(tmp_path / "m.onnx", nodes, [X, value("gain", [])], OTHERS | {"raw": W})
    drawn = model(path)
    assert drawn.code == 3 and "its W is known only when the model runs" in drawn.err
    dump = tmp_path / "dump.npz"
    assert model(path, "--inputs", inputs(x=SEQUENCE, gain=0.5), "--dump", dump).code == 0
    with np.load(dump) as saved:
        np.testing.assert_array_equal(saved["w_x"], W[0].T / 2)


def test_weights_that_are_inputs_are_drawn_with_a_warning(model, tmp_path):
    result = model(save(tmp_path / "m.onnx", [cell()], [X, value("W", W.shape)], OTHERS))
    assert result.code == 0 and "no values for W" in result.err


def test_an_input_may_override_an_initializer(model, inputs, tmp_path):
    path, dump = save(tmp_path / "m.onnx", [cell()], [X, value("W", W.shape)]), tmp_path / "d.npz"
    assert model(path, "--inputs", inputs(x=SEQUENCE, W=-W), "--dump", dump).code == 0
    with np.load(dump) as saved:
        np.testing.assert_array_equal(saved["w_x"], -W[0].T)


@pytest.mark.parametrize(
    ("operator", "outputs", "attributes"),
    [
        ("RNN", "y", {"activations": ["Relu"], "direction": "reverse"}),
        ("GRU", "- y", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("LSTM", "- - y", {"clip": 2.0, "input_forget": 1}),
    ],
)
def test_lengths_states_and_missing_outputs(operator, outputs, attributes, model, inputs, tmp_path):
    sides = 1 + (attributes.get("direction") == "bidirectional")
    node = cell(operator, "x W R B lengths h0", outputs, **attributes)
    declared = [X, value("lengths", ["rows"], TensorProto.INT32), value("h0")]
    path = save(tmp_path / "m.onnx", [node], declared, weights(operator, sides))
    assert model(path).code == 0
    given = inputs(x=SEQUENCE, lengths=[3, 0], h0=random(sides, ROWS, UNITS))
    assert model(path, "--inputs", given).code == 0


def test_a_constant_state_fixes_the_rows(model, tmp_path):
    stored = weights() | {"h0": random(1, 3, UNITS)}
    path = save(tmp_path / "m.onnx", [cell(inputs="x W R B - h0")], stored=stored)
    (case,) = model(path, "--batch-size", 7, "--sequence-size", 6).json["cases"]
    layer = case["node"]["layer"]
    assert (case["verdict"], layer["sequence_size"], layer["batch_size"]) == ("pass", 6, 3)
    assert "--batch-size has no effect" in case["warnings"][0]


def test_a_single_row_is_drawn_short_of_the_sequence(model, tmp_path):
    """Only the lengths say that there is one row."""
    declared = [X, value("lengths", [1], TensorProto.INT32)]
    path = save(tmp_path / "m.onnx", [cell(inputs="x W R B lengths")], declared)
    (case,) = model(path, "--kernel", "tests.support.onnx_runtimes:ignores_lengths").json["cases"]
    assert (case["verdict"], case["node"]["layer"]["batch_size"]) == ("fail", 1)


@pytest.mark.parametrize(
    ("clip", "activation", "gain"), [(1.0, "Tanh", 0.02), (900.0, "Relu", 0.3)]
)
def test_drawn_inputs_reach_a_clip(clip, activation, gain, model, tmp_path):
    stored = {name: gain * array for name, array in weights("RNN").items()}
    path = save(
        tmp_path / "m.onnx", [cell("RNN", clip=clip, activations=[activation])], stored=stored
    )
    assert model(path).code == 0
    assert model(path, "--kernel", "tests.models.faulty:ignores_clip").code == 1


def test_half(model, tmp_path):
    stored = {name: array.astype(np.float16) for name, array in weights().items()}
    x, y = value("x", [4, 1, WIDTH], TensorProto.FLOAT16), value("y", None, TensorProto.FLOAT16)
    (case,) = model(save(tmp_path / "m.onnx", [cell()], [x], stored, outputs=[y])).json["cases"]
    layer = case["node"]["layer"]
    assert (case["verdict"], layer["data_type"], layer["sequence_size"]) == ("pass", "half", 4)


def test_linear_attention(model, inputs, tmp_path):
    widths = {"q": 8, "k": 8, "v": 12, "g": 2, "beta": 1}
    declared = [value(name, ["rows", "steps", width]) for name, width in widths.items()]
    operands = ["q", "k", "v", "", "g", "beta"]
    node = make_node("LinearAttention", operands, ["y", "s"], q_num_heads=2, kv_num_heads=2)
    path = save(tmp_path / "m.onnx", [node], declared, {}, opset=27)
    given = {name: abs(random(ROWS, STEPS, width)) / 2 for name, width in widths.items()}
    for words in ([], ["--inputs", inputs(**given | {"g": -given["g"]})]):
        (case,) = model(path, "--kernel", "onnx.reference", *words).json["cases"]
        assert (case["verdict"], case["node"]["layer"]["value_size"]) == ("pass", 6)


def quantised(path, states="- - -", declared=(), outputs="y"):
    stored = {"B": OTHERS["B"], "scale": np.float32([1 / 63]), "zero": np.int8([0])}
    stored |= {n: np.int8(63 * weights()[n]).transpose(0, 2, 1) for n in "WR"}
    operands = f"x W R B {states} - scale zero scale zero"
    node = cell("DynamicQuantizeLSTM", operands, outputs, domain="com.microsoft")
    return save(path, [node], [X, *declared], stored)


def test_int8_passes_and_tells_its_distance_from_float(model, inputs, tmp_path):
    path = quantised(tmp_path / "m.onnx")
    for words in ([], ["--inputs", inputs(x=SEQUENCE)]):
        result = model(path, *words)
        distance = result.json["cases"][0]["from_float"]
        assert result.code == 0 and 0 < distance["kernel"] < 0.05
        assert f"{distance['kernel']:.2g} ({distance['quantiser']:.2g})" in result.err
        assert TIES not in result.err
    tie = np.resize(np.float32([0, 255, 100.5]) / 64, SEQUENCE.shape)
    assert TIES in model(path, "--inputs", inputs(x=tie)).err
    assert model(path, "--compile-only").code == 3
    assert model(path, "--kernel", f"{EXAMPLES}/numpy_kernel.py:run").code == 3


@pytest.mark.usefixtures("no_diagnosis")
def test_int8_without_y_keeps_ended_rows_in_its_range(model, inputs, tmp_path):
    lengths = value("lengths", [4], TensorProto.INT32)
    path = quantised(tmp_path / "m.onnx", "lengths - -", [lengths], "- y c")
    given = inputs(x=random(20, 4, WIDTH), lengths=[20, 2, 7, 3])
    result = model(path, "--inputs", given)
    assert (result.code, result.json["cases"][0]["node"]["rests_on"]) == (0, ["real", "drawn"])
    for fault in ("first_row_wrong_without_y", "last_row_wrong_without_y"):
        (case,) = model(path, "--inputs", given, "--kernel", f"tests.models.faulty:{fault}").json[
            "cases"
        ]
        assert (case["verdict"], case["node"]["rests_on"]) == ("fail", ["real"])


def test_an_int8_node_suits_the_example_and_its_dump_loads(model, cli, tmp_path):
    dump, states = tmp_path / "dump.npz", [value("h0"), value("c0")]
    path = quantised(tmp_path / "m.onnx", "- h0 c0", states)
    assert model(path, "--kernel", f"{EXAMPLES}/int8.py:correct", "--dump", dump).code == 0
    assert cli("lstm --load", dump).code == cli("lstm --kernel onnxruntime --load", dump).code == 0


@pytest.mark.skipif(not find_spec("silero_vad"), reason="pip install --no-deps silero-vad")
def test_silero_vad_passes_as_shipped(model, inputs):
    data = Path(find_spec("silero_vad").origin).with_name("data")
    time = np.arange(20 * 576) / 16_000
    voice = sum(np.sin(2 * np.pi * 120 * harmonic * time) / harmonic for harmonic in range(1, 20))
    state = np.zeros((1, 1, 128))
    for words in ([], ["--inputs", inputs(input=0.2 * voice.reshape(20, -1), h=state, c=state)]):
        (case,) = model(data / "silero_vad_16k_sequence.onnx", *words).json["cases"]
        assert (case["name"], case["verdict"]) == ("/recurrent/LSTM", "pass")
    spelled_out = model(data / "silero_vad.onnx", "--sequence-size", 4)
    assert (spelled_out.code, spelled_out.json["states"]) == (0, {"stateN": "state"})
