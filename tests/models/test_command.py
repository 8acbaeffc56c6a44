"""The command's verdicts, reports and refusals."""

import shlex
import sys
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

import onnx
from onnx import TensorProto
from onnx.helper import make_function, make_node, make_opsetid

from tests.support.onnx_files import ROWS, STEPS, WIDTH, X, cell, random, save, value, weights
from tests.support.paths import ROOT

FAULTY = "tests.support.onnx_runtimes"
SEQUENCE = random(STEPS, ROWS, WIDTH)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def beside_a_plain_one(path, node):
    return save(path, [cell(outputs="a", name="plain"), node], outputs=["a", "y"])


def test_a_worker_gets_the_files_own_node(cli, path):
    beside_a_plain_one(path, cell(direction="forward"))
    result = cli(f"model --json - --kernel {FAULTY}:misreads_forward", path)
    assert [case["verdict"] for case in result.json["cases"]] == ["pass", "fail"]
    assert result.code == 1 and "Diagnosis: matches if" in result.err


def test_a_failure_repeats_by_its_command_and_its_dump(model, cli, path, tmp_path):
    beside_a_plain_one(path, cell(direction="forward", name="--[red]<b> 'x'\x1b[0m\n"))
    page, junit, dump = (tmp_path / name for name in ("r.html", "r.xml", "d.npz"))
    kernel = f"{FAULTY}:misreads_forward"
    result = model(path, "--kernel", kernel, "--seed", 3, "--html", page, "--junit", junit)
    failed = result.json["cases"][1]
    assert failed["name"] in result.err and "\x1b" not in result.err
    assert "<b>" not in page.read_text() and "&lt;b&gt;" in page.read_text()
    counts = ElementTree.parse(junit).getroot().attrib
    assert (counts["tests"], counts["failures"]) == ("2", "1")
    (again,) = model(*shlex.split(failed["command"])[2:], "--dump", dump).json["cases"]
    assert again["tensors"] == failed["tensors"]
    loaded = cli("lstm --json - --load", dump)
    assert loaded.code == 1 and loaded.json["diagnosis"] == failed["diagnosis"]


@pytest.mark.usefixtures("no_diagnosis")
def test_a_node_without_y_is_run_as_it_is_too(model, path):
    assert (
        model(save(path, [cell(outputs="- y")]), "--kernel", f"{FAULTY}:wrong_without_y").code == 1
    )


def test_another_kernel_gets_the_layer(model, path, tmp_path):
    kernel = tmp_path / "by_layer.py"
    kernel.write_text("def run(layer, inputs): raise ValueError(layer.cell, inputs['w_x'].shape)")
    result = model(save(path, [cell()]), "--kernel", f"{kernel}:run")
    assert result.code == 1 and "('lstm', (3, 16))" in result.err
    assert model(path, "--kernel", f"{ROOT}/examples/numpy_kernel.py:run").code == 0


@pytest.mark.parametrize(
    ("node", "blamed"),
    [
        (cell(activations=["Sigmoid", "Tanh", "Softsign"]), "activations, Sigmoid, Tanh, Softsign"),
        (cell(layout=1), "the kernel refuses this node"),
        (cell("AttnLSTM", domain="com.microsoft"), "AttnLSTM operator"),
        (cell("GatedDeltaNet", domain="com.microsoft"), "GatedDeltaNet operator"),
        (cell("Mamba2Verify", domain="com.microsoft"), "Mamba2Verify operator"),
        (cell(hidden_size=5), "do not suit the operator"),
        (cell(inputs="x W"), "do not suit the operator"),
        (cell(inputs="x W R B - - - - B"), "more than 8 inputs"),
    ],
)
def test_a_node_without_a_verdict_keeps_the_file_from_passing(node, blamed, model, path, tmp_path):
    result = model(beside_a_plain_one(path, node), "--junit", tmp_path / "r.xml")
    assert (result.code, result.json["counts"]) == (3, {"pass": 1, "inconclusive": 1})
    assert blamed in result.json["cases"][1]["message"] and blamed in result.err
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"W": weights()["W"] * 0}, "could not judge h"),
        ({"lengths": [0, 0]}, "no row takes a step"),
        ({"x": SEQUENCE[:0]}, "no row takes a step"),
        ({"x": SEQUENCE * 0}, "could not judge h"),
    ],
)
def test_no_pass_rests_on_values_that_any_kernel_would_pass(arrays, words, model, path):
    w = weights()["W"]
    declared = [X, value("W", w.shape), value("lengths", None, TensorProto.INT32)]
    save(path, [cell(inputs="x W R - lengths")], declared, {"R": weights()["R"]})
    usual = {"x": SEQUENCE, "W": w, "lengths": [STEPS] * 2}
    np.savez(given := path.with_name("in.npz"), **usual | arrays)
    result = model(path, "--inputs", given)
    assert (result.code, result.json["cases"][0]["node"]["rests_on"]) == (0, ["drawn"])
    assert words in result.err


def test_stored_weights_that_are_nan_earn_no_pass(model, path):
    save(path, [cell()], stored=weights() | {"W": weights()["W"] * np.nan})
    result = model(path, "--kernel", f"{FAULTY}:only_nan")
    assert result.code == 3 and "NaN or infinity in w_x" in result.err


@pytest.mark.parametrize(
    ("weight", "x"),
    [
        ("W", SEQUENCE * 0),
        ("R", SEQUENCE[:1]),
        ("R", np.concatenate([SEQUENCE[:1], SEQUENCE * np.nan])),
    ],
)
def test_inputs_hide_no_fault(weight, x, model, path):
    np.savez(given := path.with_name("in.npz"), x=x)
    kernel = f"tests.models.faulty:{'ignores_w' if weight == 'W' else 'ignores_r'}"
    result = model(save(path, [cell()]), "--inputs", given, "--kernel", kernel)
    (case,) = result.json["cases"]
    assert (result.code, case["node"]["rests_on"]) == (1, ["drawn"])
    assert case["first_failure"]["data"] == "drawn"


@pytest.mark.usefixtures("no_diagnosis")
def test_drawn_inputs_are_as_large_as_the_real_ones(model, path):
    np.savez(given := path.with_name("in.npz"), x=np.zeros((50, ROWS, WIDTH), np.float32))
    file = save(path, [cell()])
    assert (
        model(file, "--inputs", given, "--kernel", "tests.models.faulty:ignores_late_x").code == 1
    )


def test_drawn_inputs_do_not_make_up_for_a_crash(model, path):
    np.savez(given := path.with_name("in.npz"), x=SEQUENCE)
    kernel = "tests.models.faulty:crashes_on_five_steps"
    result = model(save(path, [cell()]), "--inputs", given, "--kernel", kernel)
    assert result.code == 3 and "an illegal memory access" in result.err


def test_a_diagnosis_has_to_hold_on_drawn_inputs_too(model, path):
    """In one step, nothing tells an unread h0 from an unread w_h."""
    save(path, [cell(inputs="x W R B - h0")], [X, value("h0")])
    np.savez(given := path.with_name("in.npz"), x=random(1, 32, WIDTH), h0=random(1, 32, 4))
    result = model(path, "--inputs", given, "--kernel", "tests.models.faulty:ignores_r")
    (case,) = result.json["cases"]
    assert (case["node"]["rests_on"], case["diagnosis"]) == (
        ["real"],
        ["matches if w_h is ignored"],
    )


def test_a_pass_names_its_data(model, path):
    junit = path.with_name("r.xml")
    np.savez(given := path.with_name("in.npz"), x=SEQUENCE)
    result = model(save(path, [cell()]), "--inputs", given, "--seed", 1, "--junit", junit)
    assert "judged on: real, drawn" in junit.read_text()
    (case,) = result.json["cases"]
    assert case["node"]["rests_on"] == ["real", "drawn"] and "real, drawn" in result.err
    assert {t["data"] for t in case["tensors"] if t["verdict"] == "pass"} == {"real", "drawn"}


@pytest.mark.parametrize("outputs", ["- - y", "- y", "y last"])
def test_each_output_of_a_node_is_judged(outputs, model, path):
    result = model(save(path, [cell(outputs=outputs)]), "--kernel", "tests.models.faulty:only_h")
    absent = "c_last" if outputs == "- - y" else "h_last"
    assert result.code == 3 and f"have the kernel return {absent}" in result.err
    assert model(save(path, [cell()]), "--kernel", "tests.models.faulty:only_h").code == 0


@pytest.mark.parametrize(
    ("declared", "attributes", "words"),
    [
        ([value("x", [5, 2, 7]), value("h0")], {}, "x has shape (5, 2, 7)"),
        ([value("x", [5, 3]), value("h0")], {}, "x has shape (5, 3)"),
        ([value("x", [5, 2, 3]), value("h0", [1, 3, 4])], {}, "need (1, 2, 4)"),
        ([value("x", [5, 2, 3], TensorProto.FLOAT16), value("h0")], {}, "inconsistent type"),
        ([X, value("h0")], {"layout": 0}, "layout"),
    ],
)
def test_a_node_that_no_runtime_can_run_does_not_pass(declared, attributes, words, model, path):
    save(path, [cell(inputs="x W R B - h0", **attributes)], declared, opset=13)
    result = model(path, "--kernel", f"{ROOT}/examples/numpy_kernel.py:run", "--batch-size", 3)
    assert result.code == 3 and words in result.err


def test_operators_that_only_cache_are_mentioned(model, path):
    other = make_node("CausalConvWithState", ["x"], ["y"], domain="com.microsoft")
    result = model(beside_a_plain_one(path, other))
    assert result.code == 0 and "1 CausalConvWithState" in result.json["warnings"][0]


def test_one_step_from_zero_is_warned_of(model, path):
    save(path, [cell()])
    assert "the recurrence went untried" in model(path, "--sequence-size", 1).err
    assert "untried" not in model(path, "--sequence-size", 2).err


def test_weights_for_a_direction_that_the_node_lacks_are_not_dropped(model, path):
    save(path, [cell()], stored=weights(sides=2))
    result = model(path, "--kernel", f"{ROOT}/examples/numpy_kernel.py:run")
    assert result.code == 3 and "does not suit its direction" in result.err


def test_compile_only(model, path):
    fits = model(save(path, [cell()]), "--compile-only")
    assert (fits.code, fits.json["verdict"]) == (0, "compiled")
    assert fits.json["cases"][0]["device"]["fit"] == "fits"
    full = model(path, "--compile-only", "--tiles-per-ipu", 1, "--bytes-per-tile", 100)
    assert full.code == 4 and "--shards" in full.json["cases"][0]["fitting"]["tried"]
    assert "Those are flags of `rnn-harness lstm`" in full.err


def test_advice_on_a_full_tile_names_only_what_a_node_can_change(model, path, tmp_path):
    tight = "--compile-only", "--tiles-per-ipu", 1, "--bytes-per-tile", 100
    (drawn,) = model(save(path, [cell()]), *tight).json["cases"]
    assert drawn["message"].endswith("or lower --sequence-size or --batch-size")
    np.savez(tmp_path / "in.npz", x=SEQUENCE)
    (real,) = model(path, "--inputs", tmp_path / "in.npz", *tight).json["cases"]
    assert real["message"].endswith("or lower the steps or the rows of --inputs")


def test_a_refusal_does_not_ask_to_drop_a_flag(model, path):
    pytest.importorskip("torch")
    (case,) = model(save(path, [cell(clip=0.5)]), "--kernel", "torch").json["cases"]
    assert "drop it" not in case["message"] and case["message"].endswith("try another --kernel")


def test_a_declaration_reaches_the_layer(model, path):
    (case,) = model(save(path, [cell()]), "--activation-error", 0.001).json["cases"]
    assert case["node"]["layer"]["activation_error"] == 0.001
    assert "--activation-error 0.001" in case["command"]
    assert "--partials-type has no effect" in model(path, "--partials-type", "half").err


def assert_refused(result, words):
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), result.err
    assert words in result.err


def test_files_that_are_no_whole_model(model, path):
    assert_refused(model(path), "No such file")
    whole = save(path, [cell()]).read_bytes()
    for content in (b"", whole[:200], whole[:-6], b"PK\x03\x04 a checkpoint", b'{"a": 1}'):
        path.write_bytes(content)
        assert_refused(model(path), "not a whole ONNX model")
    result = model(save(path, [make_node("Tanh", ["x"], ["y"])]))
    assert_refused(result, "it has 1 Tanh. Nor does it carry a state")


def test_external_data_that_is_cut_or_missing(model, path):
    save(path, [cell()], save_as_external_data=True, location="data", size_threshold=0)
    data = path.with_name("data")
    assert_refused(model(path, "--html", data), "--html")
    data.write_bytes(data.read_bytes()[:-1])
    assert_refused(model(path), "external data, data, is cut short")
    whole = onnx.load(path, load_external_data=False)
    whole.graph.initializer[0].external_data[1].value = "1" * 5000
    path.with_name("far.onnx").write_bytes(whole.SerializeToString())
    assert_refused(model(path.with_name("far.onnx")), "no valid offset")
    data.unlink()
    assert_refused(model(path), "needs its external data, data")


def test_a_link_may_not_leave_the_models_folder(model, tmp_path):
    (tmp_path / "own").mkdir()
    how = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    path = save(tmp_path / "own/m.onnx", [cell()], **how)
    path.with_name("data").symlink_to(path.with_name("data").rename(tmp_path / "other"))
    assert_refused(model(path), "a link that leaves the model's folder")


@pytest.mark.parametrize(("first", "words"), [("Neg", "100,000 nodes"), ("F29", "call themselves")])
def test_functions_that_stand_for_too_much(first, words, model, path):
    opsets = [make_opsetid("", 17), make_opsetid("own", 1)]
    names = [first, *(f"F{n}" for n in range(30))]
    functions = [
        make_function(
            "own",
            outer,
            "x",
            "y",
            [make_node(inner, *e, domain="own") for e in ("xa", "ay")],
            opsets,
        )
        for inner, outer in pairwise(names)
    ]
    save(path, [make_node("F29", "x", "y", domain="own")], functions=functions)
    assert_refused(model(path), words)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"X": SEQUENCE}, "lacks x (float32, shape (steps, rows, 3)), and has h0, X"),
        ({"x": SEQUENCE[0]}, "x has shape (2, 3)"),
        ({"x": SEQUENCE[..., :2]}, "x has shape (5, 2, 2)"),
        ({"x": SEQUENCE[:, :1]}, "h0 has shape (2, 4), not (1, 4)"),
        ({"x": SEQUENCE.astype(complex)}, "x has type complex128"),
        ({"x": SEQUENCE.astype(float) * 1e300}, "cannot hold"),
        ({"x": SEQUENCE.astype(object)}, "plain arrays"),
    ],
)
def test_bad_inputs(arrays, words, model, path, tmp_path):
    save(path, [cell(inputs="x W R B - h0")], [X, value("h0")])
    np.savez(tmp_path / "in.npz", h0=random(1, ROWS, 4), **arrays)
    assert_refused(model(path, "--inputs", tmp_path / "in.npz"), words)


def test_inputs_are_not_blamed_for_an_unknown_operator(model, path):
    save(path, [make_node("Own", ["x"], ["a"], domain="own"), cell(inputs="a W R B")])
    np.savez(given := path.with_name("in.npz"), x=SEQUENCE)
    assert_refused(model(path, "--inputs", given), "no runtime here opens it")
    assert model(path).code == 0


def test_inputs_are_kept_and_none_is_dropped_in_silence(model, path, tmp_path):
    np.savez(given := tmp_path / "in.npz", x=SEQUENCE, spare=1)
    result = model(save(path, [cell()]), "--inputs", given)
    assert result.code == 0 and "did not use spare" in result.json["warnings"][0]
    assert_refused(model(path, "--inputs", given, "--dump", given), "--dump")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--node other", "the file has plain, cell"),
        ("--dump d.npz", "choose it with --node"),
        ("--inputs absent.npz", "No such file"),
        ("--inputs in.npz --compile-only --batch-size 1", "--batch-size is for drawn inputs"),
        ("--ipus 2", "add --compile-only"),
        ("--compile-only --kernel torch", "not your own kernel"),
        ("--compile-only --repeat 2", "runs no kernel"),
    ],
)
def test_flags_that_cannot_be_met(flags, words, model, path):
    assert_refused(model(beside_a_plain_one(path, cell()), *flags.split()), words)


def test_a_missing_package_or_word_names_the_next_step(cli, monkeypatch):
    assert_refused(cli("m.onnx"), "rnn-harness model m.onnx")
    assert_refused(cli("model"), "give a model file")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert_refused(cli("model m.onnx"), "pip install '.[onnxruntime]'")
