"""The fully integer LSTM from end to end: what passes, what fails, and what is left open."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.integer_kernels import correct, showing
from rnn_harness import verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import generate
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.spec.case import Case
from tests.support.integer import drawn, integer_layer, report_on
from tests.support.judging import changed, gate
from tests.support.paths import EXAMPLES

LAYER = integer_layer()
LINE = "lstm --sequence-size 8 --int8 full"
KERNEL = "--kernel benchmarks.integer_kernels:showing"


def test_no_element_of_h_can_be_three_steps_off():
    layer = integer_layer(4, 2, 8, 8)
    inputs = drawn(layer)
    h = correct(layer, inputs)["h"].astype(int)
    assert report_on(correct, layer, inputs).verdict == "pass"
    for at in np.ndindex(h.shape):
        wrong = h.copy()
        wrong[at] += 3 if sum(at) % 2 else -3
        assert report_on(lambda *_, h=wrong: {"h": h}, layer, inputs).first_failure.index == at


def test_one_element_that_could_be_leaves_the_run_open():
    """A wide projection adds up the doubt about a hidden c."""
    layer = integer_layer(8, 3, 16, 512, projection_size=128)
    report = report_on(correct, layer, drawn(layer))
    assert 0.99 < report.tensors[0].checked < 1 and report.verdict == "inconclusive"
    assert "have the kernel return c" in report.message
    assert report_on(showing, layer, drawn(layer)).verdict == "pass"


@pytest.mark.parametrize("name", ["w_x_scale", "w_h_scale"])
@pytest.mark.parametrize("block", range(4))
def test_one_gates_scale_cannot_be_one_percent_off(name, block):
    def kernel(layer, inputs):
        factors = np.float32(1.01) ** (np.arange(4) == block)
        return correct(layer, inputs | {name: inputs[name] * factors})

    assert check_kernel(Case(LAYER), kernel, diagnose=False).findings.first_failure


@pytest.mark.parametrize("name", ["h_last", "c_last"])
def test_a_final_state_is_exactly_the_last_steps(name):
    kernel = changed(showing, **{name: lambda state: state ^ 1})
    assert report_on(kernel, LAYER, drawn(LAYER)).first_failure.tensor == name


def test_a_wider_type_is_accepted_but_not_wrapped():
    for offset, verdict in ((0, "pass"), (256, "fail")):
        kernel = changed(correct, h=lambda h, offset=offset: h.astype(np.int32) + offset)
        assert report_on(kernel, LAYER, drawn(LAYER)).verdict == verdict


def test_an_h_of_floats_is_refused():
    report = verify(changed(correct, h=np.float32), LAYER)
    assert (report.verdict, "expected int8" in report.message) == ("fail", True)


@pytest.mark.parametrize("seed", range(20, 24))
def test_extreme_data_saturate_a_c_that_starts_from_zero(seed):
    layer = integer_layer(6, 4, 7, 9, omit=("h0", "c0"))
    assert np.abs(showing(layer, drawn(layer, "extreme", seed))["c"].astype(int)).max() >= 32767


def test_saturated_gates_earn_no_pass():
    inputs = drawn(LAYER, b=2**28)
    inputs["w_h_scale"] /= 100
    report = report_on(showing, LAYER, inputs)
    assert report.verdict == "inconclusive"
    assert "a scale of w_x or w_h that is off by 1/128 would pass" in report.message
    assert "return c" in report_on(correct, LAYER, inputs).message
    assert "return c" not in report.message


def test_an_x_of_zero_says_nothing_of_its_weights_though_the_bias_shows_their_scale():
    inputs = drawn(LAYER, x=0, x_zero_point=0)
    assert "a scale of w_x" in report_on(showing, LAYER, inputs).message


def test_an_h_near_its_zero_point_earns_no_pass():
    inputs = drawn(LAYER, h_zero_point=-100)
    gate(LAYER, inputs["b"], "output")[:] = -6 / (inputs["x_scale"] * inputs["w_x_scale"][3])
    gate(LAYER, inputs["w_h"], "output")[:] = 0
    report = report_on(showing, LAYER, inputs)
    assert (report.verdict, "within about 2 steps" in report.message) == ("inconclusive", True)


def test_a_budget_of_many_steps_checks_nothing_however_large_h_is():
    layer = integer_layer(activation_error=0.02)
    report = report_on(showing, layer, drawn(layer))
    assert {t.name: t.verdict for t in report.tensors}["h"] == "inconclusive"
    assert "lower --activation-error" in report.message and "sequence" not in report.message


def test_the_distance_from_float_has_the_part_that_is_saturation():
    mild = report_on(correct, LAYER, drawn(LAYER, h_scale=0.01, w_h_scale=0.002)).from_float
    assert mild.saturation < 1e-9 and 0.4 < mild.kernel / mild.step < 2
    assert mild.step == pytest.approx(0.01)
    harsh = report_on(correct, LAYER, drawn(LAYER, "extreme")).from_float
    assert harsh.saturation > 20 * harsh.step
    assert harsh.kernel == pytest.approx(harsh.saturation, rel=0.2)


@pytest.mark.parametrize(
    "flag",
    [
        *("--clip 1.5", "--num-layers 2", "--bidirectional", "--activation relu", "--packed"),
        *("--forget-bias 1", "--recurrent-bias", "--weight-type uint8", "--reduce-range"),
        *("--variable-time-steps 3", "--output-all-sequence false", "--rounding stochastic"),
        *("--data-set cancelling", "--no-input-weights"),
    ],
)
def test_what_the_scheme_lacks_is_refused_by_name(cli, flag):
    result = cli(f"{LINE} {KERNEL} {flag}")
    assert result.code == 2 and flag.split()[0] in result.err


def test_the_gru_and_the_device_say_that_they_lack_it(cli):
    assert "--int8 must be" in cli("gru --sequence-size 8 --int8 full").err
    assert "the simulated device has no --int8" in cli(LINE).err


def test_onnx_runtime_declines_it():
    pytest.importorskip("onnxruntime")
    assert verify(find_kernel("onnxruntime"), LAYER).unsupported


@pytest.fixture
def saved(tmp_path):
    """Saves a run with no description of its layer. A change of None drops an array."""

    def save(**changes):
        inputs = drawn(LAYER)
        arrays = inputs | correct(LAYER, inputs) | changes
        np.savez(tmp_path / "run.npz", **{n: a for n, a in arrays.items() if a is not None})
        return tmp_path / "run.npz"

    return save


def test_a_dump_has_integers_and_loads_with_no_flag(cli, tmp_path):
    path, flags = tmp_path / "dump.npz", "--batch-size 3 --batch-first --peepholes --cell-clip 10"
    assert cli(f"{LINE} {flags} --projection-size 20 {KERNEL} --dump", path).code == 0
    arrays = dict(np.load(path))
    assert [arrays[n].dtype for n in ("h", "c", "b")] == [np.int8, np.int16, np.int32]
    result = cli("lstm --load", path)
    assert result.code == 0 and "Saturation alone gives" in result.out
    arrays["h"][1, 0, 5] ^= 8
    np.savez(path, **arrays)
    assert cli("lstm --json - --load", path).json["first_failure"]["index"] == [1, 0, 5]


def test_bare_arrays_load_by_their_scales(cli, saved):
    assert cli("lstm --load", saved()).code == 0
    assert "--int8 full" in cli("lstm --int8 torch --load", saved()).err


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"c_scale": np.array([0.001])}, "c_scale must be a power of two"),
        ({"w_h_scale": np.array([1, 1, 0, 1.0])}, "w_h_scale must be from"),
        ({"h_scale": np.array([np.nan])}, "h_scale must be from"),
        ({"x_zero_point": np.array([128])}, "x_zero_point must be from -128 to 127"),
        ({"x": np.full((8, 3, 12), 0.5)}, "x must hold int8 integers"),
        ({"c0": np.full((3, 16), 40000)}, "c0 must hold int16 integers"),
        ({"h": np.zeros((8, 3, 16))}, "expected int8"),
        ({"h_zero_point": None}, "it has no h_zero_point"),
    ],
)
def test_a_file_with_impossible_values_is_refused(cli, saved, changes, words):
    result = cli("lstm --load", saved(**changes))
    assert result.code == 2 and words in result.err


def test_inputs_are_drawn_to_suit_loaded_weights(cli, saved):
    coarse = {"x_scale": np.float32([0.6]), "b": None}  # over all of int8, x would saturate them
    path = saved(x=None, h=None, h0=None, c0=None, **coarse)
    assert cli(f"lstm --sequence-size 8 --batch-size 3 {KERNEL} --load", path).code == 0
    given = dict(np.load(path))
    x = generate(integer_layer(omit=("b",)), "scaled", 1, parameters=given)["x"]
    assert 1 <= np.abs(x - given["x_zero_point"]).max() <= 3


def test_the_c_example_passes(cli, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    program, source = tmp_path / "lstm", EXAMPLES / "integer_lstm.c"
    subprocess.run(["cc", "-O2", "-Wall", "-Werror", "-o", program, source, "-lm"], check=True)
    like_a_file = "--batch-first --cell-clip 10 --cell-order input,forget,cell,output"
    for flags, code in ((like_a_file, 0), ("--reverse --omit h0 --omit b", 0), ("--peepholes", 3)):
        line = f"{LINE} --batch-size 3 {flags} --kernel-command"
        assert cli(line, shlex.quote(str(program))).code == code


@pytest.mark.parametrize(
    "options", [{"projection_size": 5}, {"peepholes": True, "coupled_gate": "input"}]
)
def test_litert_passes_with_the_options_that_only_it_has(options):
    pytest.importorskip("ai_edge_litert")
    assert verify(find_kernel("litert"), integer_layer(**options)).verdict == "pass"


def test_the_kernel_like_litert_has_its_bits():
    """That is what ties the activations' bounds to the library."""
    pytest.importorskip("ai_edge_litert")
    layer = integer_layer(16, 8, 12, 64)
    for data, seed in [("scaled", n) for n in range(3)] + [("extreme", n) for n in range(4)]:
        inputs = drawn(layer, data, seed)
        ours, theirs = showing(layer, inputs), find_kernel("litert")(layer, inputs)
        assert all(np.array_equal(ours[name], theirs[name]) for name in "hc")
