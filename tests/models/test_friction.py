"""What stands between a user's file or kernel and a verdict is named, with the next step."""

import gzip
import io
import zipfile

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from onnx.helper import make_node

from tests.support.conversions import converted, operands, state_dict
from tests.support.onnx_files import ROWS, STEPS, WIDTH, X, cell, random, save, value, weights

FORMS = "tests.models.fixed_forms"
PYTORCHS = "--cell-order", "input,forget,cell,output", "--cell-order", "reset,update,cell"
IR = b'<?xml version="1.0"?>\n<net name="m" version="11">\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return buffer.getvalue()


FILES = {
    ".ort format": b"\x14\0\0\0ORTM\x0c\0",
    "torch.export.load": zipped("m/data/weights/weight_0", "m/archive_format"),
    "torch.jit.load": zipped("m/data.pkl", "m/constants.pkl"),
    "PyTorch checkpoint": zipped("m/data.pkl"),
    "Keras model": zipped("config.json", "model.weights.h5"),
    "HDF5": b"\x89HDF\r\n\x1a\n\0",
    "OpenVINO": IR,
    "safetensors": b'\x48\0\0\0\0\0\0\0{"w":{"dtype":"F32"',
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "--graphdef": b"\n\x20\n\x01x\x12\x0bPlaceholder*\x0b\n\x05dtype",
    "web page": b"\n<!DOCTYPE html>",
    "unpack it": gzip.compress(b"a model"),
}


@pytest.mark.parametrize("words", FILES)
def test_another_format_is_named_by_its_content(words, model, path):
    path.write_bytes(FILES[words])
    result = model(path)
    assert result.code == 2 and words in result.err and "cut short" not in result.err


def test_openvinos_weights_are_known_by_the_graph_beside_them(model, tmp_path):
    (tmp_path / "m.bin").write_bytes(random(64).tobytes())
    assert "OpenVINO" not in model(tmp_path / "m.bin").err
    (tmp_path / "m.xml").write_bytes(IR)
    assert "OpenVINO" in model(tmp_path / "m.bin").err


@pytest.mark.parametrize(
    ("operator", "operand", "x", "words"),
    [
        ("Add", np.array([7]), X, "the file itself is at fault"),
        ("MatMul", random(5, 3), X, "the file itself is at fault"),
        ("Gather", np.array([9]), value("x", [STEPS, ROWS, WIDTH]), "the file itself is broken"),
        ("Gather", np.array([9]), X, "either the file is broken, or it needs other sizes"),
    ],
)
def test_a_broken_file_is_not_blamed_on_its_inputs(operator, operand, x, words, model, path):
    nodes = [make_node(operator, ["x", "k"], ["a"]), cell(inputs="a W R B")]
    np.savez(given := path.with_name("in.npz"), x=random(STEPS, ROWS, WIDTH))
    result = model(save(path, nodes, [x], weights() | {"k": operand}), "--inputs", given)
    assert result.code == 2 and words in result.err


def test_nor_is_a_broken_stream(model, path):
    nodes = [make_node("MatMul", pair, [out]) for pair, out in (("xk", "a"), ("hr", "b"))]
    nodes += [make_node("Add", "ab", "z"), make_node("Tanh", "z", "y")]
    inputs, stored = (
        [value("x", [2, 3]), value("h", [2, 4])],
        {"k": random(5, 4), "r": random(4, 4)},
    )
    np.savez(given := path.with_name("in.npz"), x=random(2, 3))
    save(path, nodes, inputs, stored, outputs=[value("y", [2, 4])])
    result = model(path, "--inputs", given)
    assert result.code == 3 and "the file itself is probably broken" in result.err


def test_nodes_with_one_cause_share_a_block(model, path):
    nodes = [cell(outputs=f"y{n}", name=f"wrong{n}", direction="forward") for n in range(7)]
    nodes += [cell(outputs=f"z{n}", name=f"refused{n}", layout=1) for n in range(3)]
    save(path, nodes, outputs=[node.output[0] for node in nodes])
    kernel = "tests.support.onnx_runtimes:misreads_forward"
    result = model(path, "--kernel", kernel, "--sequence-size", 4, "--partials-type", "half")
    assert result.json["counts"] == {"fail": 7, "inconclusive": 3}
    assert [result.err.count(w) for w in ("Diagnosis:", "Inconclusive:", "warning:")] == [1, 1, 1]
    assert "wrong4 and 2 more" in result.err and "refused0, refused1, refused2" in result.err


def test_nodes_with_two_causes_do_not(model, path):
    state = state_dict("GRU")
    right, wrong = operands("GRU", state), operands("GRU", state, order=[0, 1, 2])
    first = converted("GRU", right, y="a", name="first", linear_before_reset=0)
    second = converted("GRU", wrong)
    np.savez(original := path.with_name("c.npz"), **state)
    save(path, first[0] + second[0], stored=first[1] | second[1])
    assert model(path, "--original", original).err.count("Diagnosis:") == 2


def test_a_files_quantisers_are_said_to_be_unjudged(model, path):
    there = make_node("QuantizeLinear", ["x", "scale"], ["q"])
    back = make_node("DequantizeLinear", ["q", "scale"], ["a"])
    save(path, [there, back, cell(inputs="a W R B")], stored=weights() | {"scale": np.float32(0.1)})
    for flags in ([], ["--node", "cell"]):
        (warning,) = (result := model(path, *flags)).json["warnings"]
        assert result.code == 0 and "1 QuantizeLinear, 1 DequantizeLinear" in warning
    assert not model(save(path, [cell()])).json["warnings"]


@pytest.mark.parametrize("operator", ["LSTM", "GRU"])
def test_a_kernel_may_have_one_gate_order_and_one_bias(operator, model, path):
    save(path, [cell(operator, direction="bidirectional")], stored=weights(operator, sides=2))
    assumes = "--sequence-size", 4, "--kernel", f"{FORMS}:assumes"
    assert model(path, *assumes, *PYTORCHS, "--one-bias").code == 0
    wrong = model(path, *assumes, *PYTORCHS)
    assert wrong.code == 1 and "say so with --one-bias" in wrong.err
    assert "--cell-order" in wrong.json["cases"][0]["command"]
    assert "say so with --cell-order" in model(path, *assumes, "--one-bias").err
    assert model(path, "--kernel", f"{FORMS}:refuses").code == 0
    assert model(path, "--kernel", f"{FORMS}:refuses_and_errs").code == 1


def test_a_form_is_never_ignored(model, path):
    save(path, [cell("GRU", linear_before_reset=1)], stored=weights("GRU"))
    numpy = "--kernel", "examples.numpy_kernel:run"
    idle = model(path, *numpy, *PYTORCHS[:2], "--one-bias")
    assert idle.code == 0 and idle.err.count("has no effect") == 2
    assert "gets the file's own node" in model(path, "--one-bias").err
    assert "names each gate once" in model(path, *numpy, "--cell-order", "reset,update").err
    assert "twice" in model(path, *numpy, *PYTORCHS, "--cell-order", "cell,reset,update").err
