"""--original: which exports pass, and what is said of the others."""

import argparse
import shlex
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx import TensorProto
from onnx.helper import make_node

from rnn_harness.data.datasets import to_data_type
from tests.support.conversions import converted, operands, state_dict
from tests.support.onnx_files import UNITS, WIDTH, X, random, save, value

BOTH = ("_l0", "_l0_reverse")
SQUARE = value("x", ["steps", "rows", UNITS])


@pytest.fixture
def compare(model, tmp_path):
    """Judges the pieces of a graph against a state dict."""

    def run(state, *pieces, flags=(), x=X, steps=5):
        nodes = [node for own, _ in pieces for node in own]
        stored = {name: array for _, own in pieces for name, array in own.items()}
        y = value("y", kind=x.type.tensor_type.elem_type)
        file = save(tmp_path / "m.onnx", nodes, [x], stored, outputs=[y])
        np.savez(tmp_path / "c.npz", **state)
        return model(file, "--original", tmp_path / "c.npz", "--sequence-size", steps, *flags)

    return run


def diagnosis(result, case=0):
    return " | ".join(result.json["cases"][case]["diagnosis"])


def verdicts(result):
    return {case["name"]: case["verdict"] for case in result.json["cases"]}


def partners(result):
    return [case["node"]["original"] for case in result.json["cases"]]


def merged(parts):
    return {"Wb": parts["Wb"] + parts["Rb"], "Rb": 0 * parts["Rb"]}


def merged_but_for_the_cell(parts):
    gates = np.arange(3 * UNITS) < 2 * UNITS
    return {"Wb": parts["Wb"] + parts["Rb"] * gates, "Rb": parts["Rb"] * ~gates}


def swapped(parts):
    return {"Wb": parts["Rb"], "Rb": parts["Wb"]}


def interleaved(parts):
    halves = np.split(np.stack([parts["Wb"], parts["Rb"]], -1).reshape(1, -1), 2, axis=1)
    return dict(zip(("Wb", "Rb"), halves, strict=True))


def transposed(parts):
    return {name: parts[name].swapaxes(1, 2).reshape(parts[name].shape) for name in "WR"}


def narrowed(parts):
    return {name: array.astype(np.float16).astype(np.float32) for name, array in parts.items()}


def quantised(axis):
    def change(parts):
        steps = {name: np.abs(parts[name]).max(axis, keepdims=True) / 127 for name in "WR"}
        return {name: (parts[name] / step).round() * step for name, step in steps.items()}

    return change


@pytest.mark.parametrize(
    ("operator", "change", "attributes"),
    [
        ("LSTM", dict, {}),
        ("LSTM", merged, {}),
        ("LSTM", swapped, {}),
        ("LSTM", dict, {"clip": 50.0}),
        ("GRU", dict, {}),
        ("GRU", merged_but_for_the_cell, {}),
        ("RNN", merged, {}),
    ],
)
def test_a_right_export_passes(operator, change, attributes, compare):
    parts = operands(operator, state := state_dict(operator))
    result = compare(state, converted(operator, parts | change(parts), **attributes))
    assert (result.code, partners(result)) == (0, [["rnn"]])
    assert "against itself" not in result.err


@pytest.mark.parametrize(
    ("operator", "change", "attributes", "words"),
    [
        ("GRU", dict, {"linear_before_reset": 0}, "the reset gate is on the wrong side"),
        ("LSTM", lambda p: {"Rb": 0 * p["Rb"]}, {}, "the bias bias_hh was lost"),
        ("RNN", lambda p: {"Wb": 0 * p["Wb"]}, {}, "the bias bias_ih was lost"),
        ("LSTM", lambda p: {"Wb": 0 * p["Wb"], "Rb": 0 * p["Rb"]}, {}, "both biases were lost"),
        ("GRU", lambda p: merged_but_for_the_cell(p) | {"Rb": 0 * p["Rb"]}, {}, "(gates: cell)"),
        ("GRU", merged, {}, "merged outside the reset gate"),
        ("GRU", swapped, {}, "bias_ih and bias_hh are swapped"),
        ("LSTM", lambda p: {"Wb": p["Wb"] + p["Rb"]}, {}, "bias_hh is added twice"),
        ("LSTM", interleaved, {}, "the biases are the layer's, but in other places"),
        ("GRU", transposed, {}, "weight_ih, weight_hh are the layer's, but in other places"),
        ("LSTM", narrowed, {}, "rounded to half"),
        ("LSTM", quantised(None), {}, "were quantised"),
        ("GRU", quantised(2), {}, "were quantised"),
        ("LSTM", lambda p: {"R": p["R"] + np.float32(1e-5)}, {}, "weight_hh differ"),
        ("LSTM", lambda p: {"W": 0 * p["W"]}, {}, "weight_ih differ"),
        ("LSTM", dict, {"direction": "reverse"}, "forward direction run backwards"),
        ("LSTM", dict, {"clip": 3.0}, "the node has --clip 3.0, where the layer has none"),
        ("LSTM", dict, {"input_forget": 1}, "--coupled-gate forget"),
        ("GRU", dict, {"activations": ["HardSigmoid", "Tanh"]}, "hard_sigmoid"),
        ("RNN", dict, {"activations": ["Sigmoid"]}, "sigmoid, where the layer has tanh"),
    ],
)
def test_a_wrong_export_fails_and_its_one_fault_is_named(
    operator, change, attributes, words, compare
):
    parts = operands(operator, state := state_dict(operator))
    result = compare(state, converted(operator, parts | change(parts), **attributes))
    (case,) = result.json["cases"]
    assert (result.code, len(case["diagnosis"])) == (1, 1) and words in diagnosis(result)
    assert case["message"].startswith("the export is wrong")


def test_peepholes_are_no_part_of_the_layer(compare):
    nodes, stored = converted("LSTM", operands("LSTM", state := state_dict("LSTM")))
    nodes[0].input.extend(["", "", "", "P"])
    assert "w_c" in diagnosis(compare(state, (nodes, stored | {"P": random(1, 3 * UNITS)})))
    assert compare(state, (nodes, stored | {"P": 0 * random(1, 3 * UNITS)})).code == 0


def test_pytorchs_gate_order_is_named_and_shown_in_the_outputs(compare, model, cli, tmp_path):
    parts = operands("LSTM", state := state_dict("LSTM"), order=[0, 1, 2, 3])
    (case,) = compare(state, converted("LSTM", parts)).json["cases"]
    assert case["diagnosis"] == [
        "wrong gate order in weight_ih, weight_hh, the biases: the gates lie as "
        "input,forget,cell,output, which is PyTorch's, but are read as input,output,forget,cell"
    ]
    assert case["first_failure"]["tensor"] == "h"
    again = model(*shlex.split(case["command"])[2:], "--dump", tmp_path / "d.npz")
    assert again.json["cases"][0]["diagnosis"] == case["diagnosis"]
    assert cli("lstm --load", tmp_path / "d.npz").code == 1


def test_several_faults_are_all_named(compare):
    parts = narrowed(operands("GRU", state := state_dict("GRU"), order=[0, 1, 2]))
    parts["Rb"] *= 0
    said = diagnosis(compare(state, converted("GRU", parts, linear_before_reset=0)))
    assert all(words in said for words in ("gate order", "bias_hh was lost", "wrong side"))


@pytest.mark.parametrize("spoilt", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_equals_no_other(spoilt, compare):
    piece = converted("GRU", operands("GRU", state := state_dict("GRU")))
    state["rnn.weight_ih_l0"][0, 0] = spoilt
    assert compare(state, piece).code == 1


def test_data_that_hide_a_fault_do_not_earn_a_pass(compare):
    """One step from a state of zero never meets weight_hh."""
    parts = operands("LSTM", state := state_dict("LSTM"))
    parts["R"] = operands("LSTM", state, order=[0, 1, 2, 3])["R"]
    result = compare(state, converted("LSTM", parts), steps=1)
    assert result.code == 1 and "wrong gate order in weight_hh:" in diagnosis(result)


def test_a_node_in_half_may_round_the_weights_but_not_change_them(compare):
    parts = operands("GRU", state := state_dict("GRU"))
    parts |= merged_but_for_the_cell(parts)
    piece = converted("GRU", {name: array.astype(np.float16) for name, array in parts.items()})
    x = value("x", ["steps", "rows", WIDTH], TensorProto.FLOAT16)
    assert compare(state, piece, x=x).code == 0
    later = {name: array + np.float32(2e-4) for name, array in state.items()}
    assert "another training step" in diagnosis(compare(later, piece, x=x))


@pytest.mark.parametrize("data_type", ["half", "bfloat16"])
def test_rounded_weights_pass_once_their_type_is_declared(data_type, compare):
    parts = operands("GRU", state := state_dict("GRU"))
    piece = converted("GRU", {n: to_data_type(a, data_type).astype("f4") for n, a in parts.items()})
    assert f"--data-type {data_type}" in diagnosis(compare(state, piece))
    assert compare(state, piece, flags=["--data-type", data_type]).code == 0


@pytest.mark.parametrize("data_type", ["half", "bfloat16"])
def test_the_checkpoint_may_be_the_rounded_one(data_type, compare):
    parts = operands("GRU", state := state_dict("GRU"))
    state = {name: to_data_type(array, data_type) for name, array in state.items()}
    result = compare(state, converted("GRU", parts))
    assert result.code == 0 and f"holds its weights in {data_type}" in result.err
    lost = compare(state, converted("GRU", parts | {"Rb": 0 * parts["Rb"]}))
    assert diagnosis(lost) == "the bias bias_hh was lost"
    moved = compare(state, converted("GRU", parts | {"R": parts["R"] * np.float32(1.02)}))
    assert moved.code == 1 and "of weight_hh differ" in diagnosis(moved)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_node_in_int8_may_quantise_them(per_channel, compare, model, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    state, verdicts = state_dict("LSTM", suffixes=BOTH), []
    for order in (None, [0, 1, 2, 3]):
        compare(state, converted("LSTM", operands("LSTM", state, suffixes=BOTH, order=order)))
        files = tmp_path / "m.onnx", tmp_path / "q.onnx"
        quantize_dynamic(*files, per_channel=per_channel, reduce_range=True)
        verdicts.append(model(files[1], "--original", tmp_path / "c.npz"))
    assert [each.code for each in verdicts] == [0, 1]
    assert "rounded to a step" in verdicts[0].err and "gate order" in diagnosis(verdicts[1])


def test_a_wrong_runtime_is_told_from_a_wrong_export(compare):
    state, flags = state_dict("LSTM"), ["--kernel", "tests.models.faulty:ignores_r"]
    right = compare(state, converted("LSTM", operands("LSTM", state)), flags=flags)
    assert right.code == 1 and "the export is right, so the fault is the runtime's" in right.err
    parts = operands("LSTM", state, order=[0, 1, 2, 3])
    both = compare(state, converted("LSTM", parts), flags=flags)
    assert "w_h is ignored" in diagnosis(both) and "wrong too: wrong gate order" in both.err


def test_a_wrong_export_fails_even_if_the_runtime_refuses_it(compare):
    parts = operands("GRU", state := state_dict("GRU"))
    assert compare(state, converted("GRU", parts, layout=1)).code == 3
    assert compare(state, converted("GRU", parts | merged(parts), layout=1)).code == 1


def test_an_rnns_nonlinearity_is_not_guessed_in_silence(compare):
    piece = converted("RNN", operands("RNN", state := state_dict("RNN")), activations=["Relu"])
    assert "tanh or relu, so that was not checked" in compare(state, piece).err
    stated = compare(state, piece, flags=["--nonlinearity-type", "relu"])
    assert stated.code == 0 and "not checked" not in stated.err
    assert compare(state, piece, flags=["--nonlinearity-type", "tanh"]).code == 1


def test_a_layer_without_biases_and_a_cell(compare):
    parts = operands("GRU", state := state_dict("GRU", suffixes=[""]), suffixes=[""])
    bare = {name: array for name, array in state.items() if "bias" not in name}
    without = converted("GRU", {name: parts[name] for name in "WR"})
    assert compare(state, converted("GRU", parts)).code == compare(bare, without).code == 0
    assert "both biases were lost" in diagnosis(compare(state, without))
    assert compare(bare, converted("GRU", parts)).code == 1


@pytest.mark.parametrize(
    ("suffixes", "code", "words"),
    [
        (BOTH, 0, "PASS"),
        (BOTH[::-1], 1, "the two directions are swapped"),
        (BOTH[:1] * 2, 1, "forward direction run backwards"),
        (BOTH[:1], 3, "the export lost a direction"),
        (BOTH[1:], 1, "reverse direction run forwards"),
    ],
)
def test_directions(suffixes, code, words, compare):
    state = state_dict("GRU", suffixes=BOTH)
    result = compare(state, converted("GRU", operands("GRU", state, suffixes=suffixes)))
    assert result.code == code and words in result.err


def test_a_direction_of_zeros_or_of_another_layer(compare):
    state = state_dict("GRU", suffixes=BOTH) | state_dict("GRU", "other.", BOTH, seed=1)
    own, other = (operands("GRU", state, prefix, BOTH) for prefix in ("rnn.", "other."))
    for second, words in (
        (other, "different layers"),
        ({n: 0 * a for n, a in own.items()}, "lost"),
    ):
        parts = {name: np.stack([own[name][0], second[name][1]]) for name in own}
        result = compare(state, converted("GRU", parts))
        assert result.code == 1 and words in diagnosis(result)


def test_directions_may_be_two_nodes(compare):
    state = state_dict("LSTM", suffixes=BOTH)
    ahead, back = (operands("LSTM", state, suffixes=[each]) for each in BOTH)
    first = converted("LSTM", ahead, y="a", name="ahead")
    result = compare(state, first, converted("LSTM", back, direction="reverse"))
    assert (result.code, partners(result)) == (0, [["rnn"], ["rnn reverse"]])


@pytest.mark.parametrize(("step", "code"), [(-1, 0), (1, 1)])
def test_the_reverse_direction_may_run_forwards_on_a_reversed_input(step, code, compare):
    state = state_dict("LSTM", suffixes=BOTH)
    ahead, back = (operands("LSTM", state, suffixes=[each]) for each in BOTH)
    span = {"from": [min(step, 0)], "to": [99 * step], "axis": [0], "step": [step]}
    flip = [make_node("Slice", ["x", *span], ["turned"])], span
    first = converted("LSTM", ahead, y="a", name="ahead")
    assert compare(state, first, flip, converted("LSTM", back, x="turned")).code == code


def chain(state, places):
    ends = ["x", *(f"after{at}" for at in range(len(places) - 1)), "y"]
    return [
        converted("GRU", operands("GRU", state, prefix, [suffix]), *ends[at : at + 2], f"n{at}")
        for at, (prefix, suffix) in enumerate(places)
    ]


@pytest.mark.parametrize(
    ("levels", "failing"), [("012", []), ("012012", []), ("102", ["n0"]), ("021", ["n1"])]
)
def test_the_order_of_a_stack(levels, failing, compare, model):
    state = state_dict("GRU", suffixes=["_l0", "_l1", "_l2"], width=UNITS)
    result = compare(state, *chain(state, [("rnn.", f"_l{n}") for n in levels]), x=SQUARE)
    assert partners(result) == [[f"rnn[{level}]"] for level in levels]
    failed = [case for case in result.json["cases"] if case["verdict"] != "pass"]
    assert [case["name"] for case in failed] == failing
    for case in failed:
        assert "the stack is in the wrong order" in case["diagnosis"][0]
        assert model(*shlex.split(case["command"])[2:]).code == 1


def test_layers_of_one_shape_are_told_apart_by_their_values(compare):
    state = state_dict("GRU", "a.", width=UNITS) | state_dict("GRU", "b.", width=UNITS, seed=1)
    state |= {f"c.{name[2:]}": a + np.float32(1e-4) for name, a in state.items() if name[0] == "a"}
    result = compare(state, *chain(state, [(f"{name}.", "_l0") for name in "cbab"]), x=SQUARE)
    assert (result.code, partners(result)) == (0, [["c"], ["b"], ["a"], ["b"]])


def test_equal_layers_need_a_node_each(compare):
    state = state_dict("GRU", "a.", width=UNITS) | state_dict("GRU", "b.", width=UNITS)
    two = compare(state, *chain(state, [("a.", "_l0")] * 2), x=SQUARE)
    assert (two.code, partners(two)) == (0, [["a"], ["b"]])
    one = compare(state, *chain(state, [("a.", "_l0")]), x=SQUARE)
    assert verdicts(one) == {"n0": "pass", "b": "inconclusive"}


def test_what_has_no_partner_is_listed_and_does_not_pass(compare, tmp_path):
    state = state_dict("GRU", "a.", width=UNITS) | state_dict("GRU", "b.", width=UNITS, seed=1)
    pieces = chain(state, [("a.", "_l0"), ("b.", "_l0")])
    state |= state_dict("GRU", "b.", width=UNITS, seed=2)
    result = compare(state, *pieces, x=SQUARE, flags=["--junit", tmp_path / "r.xml"])
    assert result.code == 3
    assert verdicts(result) == {"n0": "pass", "n1": "inconclusive", "b": "inconclusive"}
    assert all("no partner" in case["message"] for case in result.json["cases"][1:])
    assert "such as n1" in result.json["cases"][2]["message"]
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "2"
    assert compare(state, *pieces, x=SQUARE, flags=["--node", "n0"]).code == 0
    assert compare(state, *pieces, x=SQUARE, flags=["--node", "n1"]).code == 3


def test_a_part_of_the_checkpoint_can_be_chosen(compare):
    state = state_dict("GRU", "model.rnn.") | state_dict("GRU", "model_ema.rnn.", seed=1)
    piece = converted("GRU", operands("GRU", state, "model.rnn."))
    assert compare(state, piece).code == 3
    assert compare(state, piece, flags=["--module", "model"]).code == 0


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda state: {"fc.weight": random(2, 2)}, [], "It has fc.weight"),
        (lambda state: state | {"rnn.bias_hh_l0": random(24)}, [], "its shapes clash"),
        (lambda state: state | {"rnn.weight_hh_l1_orig": random(12, 4)}, [], "as the pieces of"),
        (dict, ["--module", "other"], "it has rnn"),
        (dict, ["--nonlinearity-type", "relu"], "--original has none"),
        (dict, ["--compile-only"], "drop it or --original"),
    ],
)
def test_bad_input(change, flags, words, compare):
    piece = converted("GRU", operands("GRU", state := state_dict("GRU")))
    result = compare(change(state), piece, flags=flags)
    assert (result.code, result.err.count("\n")) == (2, 1) and words in result.err


def test_without_an_original(compare, model, tmp_path):
    piece = converted("GRU", operands("GRU", state := state_dict("GRU")), linear_before_reset=0)
    assert compare(state, piece, flags=["--html", tmp_path / "c.npz"]).code == 2
    result = model(tmp_path / "m.onnx")
    assert result.code == 0 and result.err.count("judged against itself") == 1
    assert "give --original too" in model(tmp_path / "m.onnx", "--module", "rnn").err


def test_a_checkpoints_other_objects_are_skipped_and_never_run(compare, model, cli, tmp_path):
    torch = pytest.importorskip("torch")
    compare(state := state_dict("GRU"), converted("GRU", operands("GRU", state)))

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    saved = {"state_dict": {name: torch.tensor(array) for name, array in state.items()}}
    saved |= {"args": argparse.Namespace(data=tmp_path), "loss": np.float64(0.5), "trap": Trap()}
    torch.save(saved | {"random": np.random.RandomState(0).get_state()}, path := tmp_path / "c.pt")
    assert model(tmp_path / "m.onnx", "--original", path).code == 0
    assert "never loaded" in cli("gru --sequence-size 4 --load", path).err  # one may be a result
    assert not (tmp_path / "sprung").exists()
    torch.save({"model": torch.nn.GRU(2, 2)}, path)
    assert "model.state_dict()" in model(tmp_path / "m.onnx", "--original", path).err


@pytest.fixture
def exported(model, tmp_path):
    """Judges PyTorch's own export of a module against its checkpoint."""
    torch = pytest.importorskip("torch")

    def run(module, *inputs, dynamo=False):
        file, checkpoint = tmp_path / "m.onnx", tmp_path / "c.tar"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module.eval(), inputs, file, dynamo=dynamo)
        torch.save({"epoch": 3, "model": module.state_dict()}, checkpoint)
        return model(file, "--original", checkpoint)

    return run


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_pytorchs_exports_pass(dynamo, exported):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript" if dynamo else "onnx")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True)
            self.gru = self.alias = torch.nn.GRU(8, 8, bias=False)

        def forward(self, x):
            return self.gru(self.lstm(x)[0])[0]

    result = exported(Network(), torch.ones(2, 5, 3), dynamo=dynamo)
    assert (result.code, result.json["counts"]) == (0, {"pass": 3})


@pytest.fixture
def cells():
    torch = pytest.importorskip("torch")

    class Cells(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = torch.nn.LSTMCell(3, 4), torch.nn.GRUCell(4, 5)

        def forward(self, x, both, state):
            h, c = self.lstm(x, (both[0], both[1]))
            return torch.stack([h, c]), self.gru(h, state)

    return Cells(), torch.ones(2, 3), torch.ones(2, 2, 4), torch.ones(2, 5)


def test_cells_that_are_spelled_out_are_paired_by_their_results(cells, exported, model, tmp_path):
    result = exported(*cells)
    assert (result.code, partners(result)) == (0, [["model.lstm", "model.gru"]])
    state = {name: tensor.numpy() for name, tensor in cells[0].state_dict().items()}
    without_gru = {name: array for name, array in state.items() if "gru" not in name}
    later = state | {"lstm.weight_hh": state["lstm.weight_hh"] + np.float32(1e-4)}
    for other, left in ((without_gru, []), (later, ["lstm"])):
        np.savez(tmp_path / "c.npz", **other)
        result = model(tmp_path / "m.onnx", "--original", tmp_path / "c.npz")
        assert verdicts(result) == dict.fromkeys(["graph", *left], "inconclusive")


@pytest.mark.parametrize(("activation", "code"), [("Tanh", 0), ("Sigmoid", 3)])
def test_a_cell_that_is_spelled_out_needs_its_layers_equations(activation, code, model, tmp_path):
    state = state_dict("RNN", suffixes=[""])
    nodes = [
        make_node("Gemm", ["x", "rnn.weight_ih", "rnn.bias_ih"], ["a"], transB=1),
        make_node("Gemm", ["h", "rnn.weight_hh", "rnn.bias_hh"], ["b"], transB=1),
        make_node("Add", ["a", "b"], ["z"]),
        make_node(activation, ["z"], ["y"]),
    ]
    inputs = value("x", [2, WIDTH]), value("h", [2, UNITS])
    file = save(tmp_path / "m.onnx", nodes, inputs, state, outputs=[value("y", [2, UNITS])])
    np.savez(original := tmp_path / "c.npz", **state)
    assert model(file, "--original", original).code == code
    assert model(file, "--original", original, "--nonlinearity-type", "relu").code == 3


def test_a_stack_with_a_projection_may_be_spelled_out(exported):
    torch = pytest.importorskip("torch")

    class Step(torch.nn.LSTM):
        def forward(self, x, hs, cs):
            states = []
            for (w_ih, w_hh, b_ih, b_hh, w_hr), h, c in zip(self.all_weights, hs, cs, strict=True):
                i, f, g, o = (x @ w_ih.T + h @ w_hh.T + b_ih + b_hh).chunk(4, 1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                states.append((x := (o.sigmoid() * c.tanh()) @ w_hr.T, c))
            return tuple(map(torch.stack, zip(*states, strict=True)))

    inputs = torch.ones(2, 5), torch.ones(2, 2, 3), torch.ones(2, 2, 4)
    result = exported(Step(5, 4, 2, proj_size=3), *inputs)
    assert (result.code, partners(result)) == (0, [["model[0]", "model[1]"]])


def test_a_cache_needs_no_layer(model, tmp_path):
    nodes, stored = converted("GRU", operands("GRU", state := state_dict("GRU")), x="mixed")
    nodes[:0] = [
        make_node("Concat", ["cache", "x"], ["both"], axis=0),
        make_node("Slice", ["both", "one", "end"], ["kept"]),
        make_node("ReduceMean", ["both"], ["mixed"], axes=[0]),
    ]
    inputs = value("x", [1, 2, WIDTH]), value("cache", [3, 2, WIDTH])
    outputs = value("y", [1, 2, UNITS]), value("kept", [3, 2, WIDTH])
    file = save(
        tmp_path / "m.onnx", nodes, inputs, stored | {"one": [1], "end": [4]}, outputs=outputs
    )
    np.savez(original := tmp_path / "c.npz", **state)
    result = model(file, "--original", original)
    assert (result.code, partners(result)) == (0, [[], ["rnn"]])


@pytest.mark.parametrize(
    ("clip", "drawn", "real"), [(0.0, 0, 0), (0.25, 1, 1), (5.0, 3, 0), (10.0, 3, 0)]
)
def test_a_tflite_lstm_is_paired_too(clip, drawn, real, model, tmp_path):
    from tests.support.tflite_files import fused, saved

    order = ("input", "forget", "cell", "output")
    file = saved(tmp_path / "m.tflite", fused(cell_clip=clip, cell_order=order))
    model(file, "--dump", tmp_path / "d.npz")
    with np.load(tmp_path / "d.npz") as dump:
        state = {"weight_ih": dump["w_x"].T, "weight_hh": dump["w_h"].T, "bias_hh": dump["b"]}
        np.savez(inputs := tmp_path / "x.npz", x=dump["x"].swapaxes(0, 1))
    np.savez(original := tmp_path / "c.npz", **state)
    result = model(file, "--original", original)
    assert (result.code, partners(result)) == (drawn, [["LSTM"]])
    result = model(file, "--original", original, "--inputs", inputs)
    assert (result.code, "so it changes nothing" in result.err) == (real, clip > 1)


def test_a_projection_cannot_have_been_exported(compare):
    piece = converted("LSTM", operands("LSTM", state := state_dict("LSTM")))
    state |= {"rnn.weight_hr_l0": random(2, UNITS), "rnn.weight_hh_l0": random(4 * UNITS, 2)}
    result = compare(state, piece)
    assert result.code == 3 and "ONNX's LSTM has no projection" in result.err
