"""How a user declares a cell, and what each slip earns."""

import re
import subprocess
import sys

import numpy as np
import pytest

from rnn_harness import BadInput, Cell, Layer, assert_correct, verify
from rnn_harness.data.datasets import generate
from rnn_harness.spec.case import VARIANTS
from rnn_harness.spec.tensors import inputs_of, outputs_of
from tests.support.paths import ROOT

sigmoid = Cell.activation("sigmoid")

SOURCE = """\
import numpy as np
from rnn_harness import Cell

def step(x, h, w):
    return {"h": np.tanh(x @ w + h)}

cell = Cell(step, states={"h": "O"}, parameters={"w": "I, O"})

def kernel(layer, inputs):
    h, steps = inputs["h0"], []
    for x in inputs["x"].astype(float):
        steps.append(h := step(x, h, inputs["w"])["h"])
    return {"h": np.stack(steps)}
"""


def leaky(x, h, dt, w, rate):
    return {"h": np.exp(dt * rate) * h + sigmoid(x @ w.T)}


def leaky_kernel(layer, inputs):
    h, steps = inputs["h0"], []
    for x, dt in zip(inputs["x"].astype(float), inputs["dt"].astype(float), strict=True):
        steps.append(h := leaky(x, h, dt, inputs["w"], inputs["rate"])["h"])
    return {"h": np.stack(steps)}


LEAKY = Cell(
    leaky,
    states={"h": "O"},
    inputs={"dt": "1"},
    parameters={"w": "O, I", "rate": "O"},
    ranges={"dt": (0.1, 1), "rate": (-2, -1)},
)


def test_the_same_step_runs_on_plain_arrays():
    layer = Layer(LEAKY, 6, 3, 5, 7)
    assert layer.cell == f"{__file__}:LEAKY" and layer == Layer(LEAKY, 6, 3, 5, 7)
    assert_correct(leaky_kernel, layer)
    assert sigmoid(np.zeros(2, np.float32)).dtype == np.float32
    assert sigmoid(0) == 0.5


def test_an_ignored_further_input_is_named():
    def kernel(layer, inputs):
        return leaky_kernel(layer, inputs | {"dt": 0 * inputs["dt"]})

    assert "matches if dt is ignored" in verify(kernel, Layer(LEAKY, 6, 3, 5, 7)).diagnosis


def test_data_keep_to_the_ranges_and_the_fan_in():
    layer = Layer(LEAKY, 6, 2, 300, 7, data_type="float", variable_time_steps=(6, 2))
    assert 0.09 < np.abs(generate(layer, "scaled", 1)["w"]).max() <= 0.1
    assert (generate(layer, "cancelling", 1)["w"][:, 0] == 16).all()
    for variant in VARIANTS:
        inputs = generate(layer, "extreme", 1, [variant])
        assert -2 <= inputs["rate"].min() <= inputs["rate"].max() <= -1, variant
        assert 0.1 <= inputs["dt"].min() <= inputs["dt"].max() <= 1, variant


def test_shapes_follow_the_sizes_at_every_level():
    def step(x, h, w):
        return {"h": np.tanh(np.concatenate([x, h], axis=-1) @ w)}

    cell = Cell(step, states={"h": "2*O"}, parameters={"w": "I + 2 * O, 2*O"})
    layer = Layer(cell, 4, 3, 5, 7, num_layers=2, bidirectional=True)
    assert (inputs_of(layer)["w"].shape, inputs_of(layer)["w_l1"].shape) == ((19, 14), (42, 14))
    assert outputs_of(layer)["h"].shape == (4, 3, 28)


def test_a_redefined_cell_is_not_taken_for_the_old_one():
    names = {}  # as in a notebook, there is no file
    exec(SOURCE, names)
    old, kernel = Layer(names["cell"]), names["kernel"]
    assert "FILE.py:cell" in assert_correct(kernel, old).command
    others = {}
    exec(SOURCE.replace("+ h", "- h"), others)
    assert verify(kernel, Layer(others["cell"])).verdict == "fail"
    assert_correct(kernel, old)


def test_a_relative_path_follows_the_folder(tmp_path, monkeypatch):
    for folder, shape in (("a", "I, O"), ("b", "I, 2*O")):
        (tmp_path / folder).mkdir()
        source = SOURCE.replace("I, O", shape).replace('"O"', repr(shape[3:]))
        (tmp_path / folder / "moving.py").write_text(source)
        monkeypatch.chdir(tmp_path / folder)
        width = inputs_of(Layer("moving.py:cell"))["w"].shape[1]
        assert width == (32 if folder == "a" else 64)


def test_a_scripts_cell_reaches_a_worker_that_does_not_import_it(tmp_path):
    (tmp_path / "kernel.py").write_text(SOURCE)
    ending = """
from rnn_harness import Layer, assert_correct
open("imports", "a").write("once")
if __name__ == "__main__":
    assert_correct(kernel, Layer(cell))
    assert_correct("kernel.py:kernel", Layer(cell))
"""
    (tmp_path / "script.py").write_text(SOURCE + ending)
    command = [sys.executable, "script.py"]
    subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, check=True)
    assert (tmp_path / "imports").read_text() == "once"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("np.tanh", "np.sin", 5, "cannot use np.sin"),
        ("x @ w + h", "x @ w + h.cumsum(-1)", 5, "cannot use .cumsum"),
        ("x @ w + h", "x @ v + h", 5, "NameError"),
        ('"I, O"', '"O, I"', 5, r"cannot multiply .* w \(3, 7\)"),
        ('"I, O"', '"I, N"', 7, "w has the shape 'I, N'"),
        ('"I, O"', "(3, 4)", 7, "in one string"),
        ('{"h": np', '{"g": np', 7, "must return h"),
        ('{"h": np.tanh(x @ w + h)}', "x @ w + h", 7, "must return a dict"),
        ("+ h)}", "+ h)[:, 1:]}", 7, "turns h, declared as 'O'"),
        ("+ h)}", '+ h), "z": "text"}', 7, "returns a str as z"),
        ("+ h)}", '+ h), "w": x}', 7, "returns w, which names another"),
        ("x @ w + h", "x.sum(-1, keepdims=True) + h", 7, "w has no bearing"),
        ("x, h, w)", "x, h)", 7, "must take x, h, w"),
        ("x, h, w)", "x, h, w=None)", 5, "cannot use None"),
        ("x, h, w)", "x, h, w=0)", 5, "cannot use @"),
        ("x @ w + h", "x @ w + h / len(h)", 7, "another h on plain arrays"),
        ("x @ w + h", "x @ w + h * np.random.rand()", 7, "another h on plain arrays"),
        ("x @ w + h", "x @ w + h.reshape(1, -1)", 5, "on plain arrays of 5 rows"),
        ("x @ w + h", "x @ w + h[:, 3:].mean(1, keepdims=True)", 5, "nothing to take the mean"),
        ('{"h": "O"}', "{}", 7, "needs a state"),
        ('{"h": "O"}', '["h"]', 7, "must be a dict"),
        ('{"h": "O"}', '{"h": "O, 2"}', 7, "one axis"),
        ('{"w":', '{"dx":', 7, "dx would be both the gradient of x and the parameter dx"),
        ('{"w":', '{"y":', 7, "dy would be both"),
        ('{"w":', '{"h0":', 7, "h0 would be both"),
        ('{"w":', '{"lengths":', 7, "lengths would be both"),
        ('{"w":', '{"w_l1":', 7, "spelt like a level"),
        ('{"w":', '{"w/x":', 7, "cannot name a tensor"),
        ("(step,", '(step, output={"y": "O"},', 7, "must return y"),
        ("(step,", '(lambda x, h, w: step(x, h, w) | {"y": x}, output={"y": "O"},', 7, "y is decl"),
        ("(step,", '(step, ranges={"v": (0, 1)},', 7, "none of x, h, w"),
        ("(step,", '(step, ranges={"w": (1, 0)},', 7, "least, greatest"),
        ("(step,", "(step, shape=1,", 7, "cannot import .*unexpected keyword"),
        ("np.tanh", 'Cell.activation("sigmod")', 5, "no activation is named 'sigmod'"),
        ("import numpy as np", "import nonesuch", 1, "cannot import .*nonesuch"),
        ("def step", "def step step", 4, "cannot import .*SyntaxError"),
    ],
)
def test_a_slip_gets_one_line_that_says_where(cli, tmp_path, old, new, line, words):
    (path := tmp_path / "slip.py").write_text(SOURCE.replace(old, new, 1))
    sizes = "--sequence-size 2 --input-size 7 --output-size 3"
    code, _, err = cli(f"{path}:cell {sizes} --kernel {path}:kernel")
    assert (code, err.count("\n")) == (2, 1)
    assert f"slip.py, line {line}" in err and re.search(words, err)


@pytest.mark.parametrize(
    ("new", "sizes", "code", "words"),
    [
        ("x @ w + h / max(1, len(h) // 4)", "--batch-size 8", 2, "plain arrays of 8 rows"),
        ("x @ w + h / len(h) ** (h.shape[1] == 4)", "--batch-size 2 --output-size 4", 2, "2 rows"),
        ("x.reshape(len(x), 5, 8)[:, ::-1].reshape(x.shape) @ w + h", "--input-size 40", 0, ""),
        ("x.reshape(len(x), 4, -1).reshape(x.shape) @ w + h", "--input-size 30", 2, r"x \(1, 30\)"),
        ("x @ w + h + x", "--input-size 6 --output-size 6", 0, ""),
        ("x @ w + h + h[:, : h.shape[1] // 8].sum(1, keepdims=True)", "--output-size 4", 0, ""),
    ],
)
def test_a_step_is_vetted_at_the_sizes_of_the_run(cli, tmp_path, new, sizes, code, words):
    (path := tmp_path / "sized.py").write_text(SOURCE.replace("x @ w + h", new))
    result = cli(f"{path}:cell --sequence-size 2 {sizes} --kernel {path}:kernel")
    assert result.code == code and re.search(words, result.err)


def test_weights_are_found_in_a_step_that_runs_at_one_size_only():
    def step(x, h, w):
        return {"h": np.tanh((x * np.arange(300)) @ w + h)}

    layer = Layer(Cell(step, states={"h": "O"}, parameters={"w": "I, O"}), input_size=300)
    assert inputs_of(layer)["w"].fan_in == 300


def test_a_value_may_be_reused_any_number_of_times():
    def step(x, h, w):
        for _ in range(400):
            w = 0.5 * (w + w)
        return {"h": np.tanh(x @ w.T + h)}

    layer = Layer(Cell(step, states={"h": "O"}, parameters={"w": "O, I"}), 2, 1, 3, 5)
    assert inputs_of(layer)["w"].fan_in == 3


def test_what_a_step_prints_stays_out_of_the_report(cli, tmp_path):
    source = SOURCE.replace("    return {", "    print(h.shape)\n    return {", 1)
    (path := tmp_path / "talking.py").write_text(source)
    line = f"{path}:cell --sequence-size 2 --kernel {path}:kernel --json -"
    assert cli(line).json["verdict"] == "pass"


def test_a_flag_that_it_lacks_is_not_taken_for_a_misspelling(cli):
    code, _, err = cli(f"{__file__}:LEAKY --sequence-size 2 --activation relu")
    assert code == 2 and "does not apply" in err and "--activation-error" not in err


def test_a_name_that_leads_to_no_cell_is_refused(tmp_path):
    (path := tmp_path / "own.py").write_text(SOURCE)
    for cell, words in (
        (f"{path}:step", "no Cell named step; it has cell"),
        (f"{path}:", "file.py:name"),
        ("absent.py:cell", "no file absent.py"),
        ("absent_module:cell", "cannot import"),
        (leaky, "--cell must be"),
    ):
        with pytest.raises(BadInput, match=words):
            Layer(cell)


@pytest.mark.parametrize(
    ("field", "value"),
    [("activation", "relu"), ("recurrent_activation", "relu"), ("no_input_weights", True)],
)
def test_an_option_that_it_lacks_is_refused_by_name(field, value):
    with pytest.raises(BadInput, match=f"--{field.replace('_', '-')} is not an option"):
        Layer(LEAKY, **{field: value})
