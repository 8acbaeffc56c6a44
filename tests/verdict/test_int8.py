"""Dynamic int8, with numpy kernels that know nothing of the reference."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.int8_kernels import FAULTS, Kernel
from rnn_harness import Layer, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.spec.case import Case
from rnn_harness.verdict.expected import exact_results
from tests.support.judging import changed, inputs_for, judged, setting
from tests.support.paths import EXAMPLES

RAGGED = {"bidirectional": True, "variable_time_steps": (4, 2, 0)}
LINE = "lstm --sequence-size 4 --batch-size 2 --int8 onnxruntime"


def layer_of(cell="lstm", int8="onnxruntime", **options):
    return Layer(cell, 5, 3, 12, 8, "float", int8=int8, reset_after=cell == "gru", **options)


@pytest.mark.parametrize("kind", [("lstm", "onnxruntime"), ("gru", "torch")])
def test_a_correct_stack_passes_and_lies_as_far_from_float_as_the_quantiser_puts_it(kind):
    layer = layer_of(*kind, num_layers=2, weight_type="uint8", empty_rows="keep", **RAGGED)
    report = verify(Kernel(), layer, data_sets="scaled")
    assert (report.verdict, report.warnings) == ("pass", [])
    distance = report.to_json()["from_float"]
    assert 1e-4 < distance["kernel"] < 0.1
    assert distance["kernel"] == pytest.approx(distance["quantiser"], abs=1e-6)


def test_the_distance_from_float_is_the_kernels_own():
    distance = verify(Kernel("no-quantiser"), layer_of(), data_sets="scaled").from_float
    assert distance.kernel < 1e-6 < 1e-4 < distance.quantiser


@pytest.mark.parametrize("name", [name for name, fault in FAULTS.items() if fault.diagnosis])
def test_each_fault_fails_and_is_named(name):
    layer = layer_of(weight_scales="channel", **RAGGED)
    if not FAULTS[name].needs(layer):
        layer = replace(layer, weight_type="uint8")
    report = verify(Kernel(name), layer, data_sets="scaled")
    assert report.verdict == "fail"
    assert [FAULTS[name].diagnosis in line for line in report.diagnosis] == [True]


def test_a_range_for_each_row_can_be_declared():
    assert verify(Kernel("h-by-row"), layer_of(range_rows=1)).verdict == "pass"


def test_a_tiny_range_has_pytorchs_least_scale():
    layer = layer_of(int8="torch", omit=("b",))
    inputs = inputs_for(layer)
    inputs["x"] *= 1e-3
    assert judged(Kernel(), layer, inputs).verdict == "pass"


def test_a_tie_may_go_either_way_and_a_run_of_ties_has_no_verdict():
    layer = layer_of(int8="torch")
    inputs = inputs_for(layer)
    inputs["x"] = np.sign(inputs["x"])  # 63.5 steps either side of zero
    kernels = Kernel(), Kernel(in_float=True)
    assert np.abs(np.subtract(*(kernel(layer, inputs)["h"] for kernel in kernels))).max() > 1e-4
    for report in (judged(kernel, layer, inputs) for kernel in kernels):
        assert (report["h"], report.verdict) == ("pass", "inconclusive")
        assert "a scale of w_x that is off by 1/128 would pass too" in report.message


@pytest.mark.parametrize(
    ("int8", "weight_type", "weight_scales"),
    [
        ("onnxruntime", "int8", "tensor"),
        ("onnxruntime", "uint8", "channel"),
        ("torch", "int8", "tensor"),
        ("torch", "int8", "channel"),
    ],
)
def test_drawn_data_show_a_zero_point_that_is_ignored_or_anothers(int8, weight_type, weight_scales):
    layer = layer_of(int8=int8, weight_type=weight_type, weight_scales=weight_scales)

    def verdict(**misread):
        def kernel(layer, inputs):
            return Kernel()(layer, inputs | {n: read(inputs) for n, read in misread.items()})

        return verify(kernel, layer).verdict

    assert verdict() == "pass"
    assert verdict(w_x_zero_point=lambda inputs: 0 * inputs["w_x_zero_point"]) == "fail"
    assert verdict(w_h_zero_point=lambda inputs: inputs["w_x_zero_point"]) == "fail"


@pytest.mark.parametrize(
    ("hidden", "options"), [("h_l0", {"num_layers": 2}), ("h", {"output_all_sequence": False})]
)
def test_without_every_h_there_is_no_verdict(hidden, options):
    report = verify(changed(Kernel(), **{hidden: None}), layer_of(**options), data_sets="scaled")
    assert report.verdict == "inconclusive"
    assert report.message.endswith(f"have the kernel return {hidden}")
    assert report.tensors[0].note == f"the quantiser cannot be replayed without {hidden}"


def test_a_nan_of_the_kernels_own_fails():
    kernel = changed(Kernel(), h=setting((1, 0, 0), np.nan))
    found = check_kernel(Case(layer_of()), kernel, diagnose=False).findings
    assert found.first_failure.index == (1, 0, 0)


def test_a_gru_restarts_from_the_kernels_h():
    """So a slip in one step is one wrong element, if the kernel went on from it."""
    layer = layer_of("gru", "torch")
    inputs = inputs_for(layer, w_h=0)
    h = exact_results(layer, inputs)["h"]
    later = inputs | {"h0": (h[0] + 0.01).astype(np.float32), "x": np.roll(inputs["x"], -1, 0)}
    shown = np.concatenate([later["h0"][None], Kernel()(layer, later)["h"][:-1]])
    report = judged(lambda *_: {"h": shown}, layer, inputs)
    assert report.tensors["h"]["wrong"] == shown[0].size


def test_a_dump_repeats_a_failure_and_its_inputs_serve_another_kernel(cli, tmp_path):
    dump, example = tmp_path / "run.npz", EXAMPLES / "int8.py"
    first = cli(f"{LINE} --weight-scales channel --kernel {example}:one_scale --dump {dump}")
    again = cli(f"lstm --load {dump}")
    for result in (first, again):
        assert result.code == 1
        assert "takes the first channel's scale" in result.err
        assert "Apart from the verdict: h lies up to" in result.out
    assert cli(f"lstm --load {dump} --kernel {example}:correct").code == 0
    arrays = dict(np.load(dump))
    assert (arrays["w_x"].dtype, arrays["w_x_scale"].shape) == (np.int8, (128,))
    np.savez(dump, **arrays | {"w_x": arrays["w_x"] + 0.5})
    assert "must be int8 integers" in cli(f"lstm --load {dump}").err


def test_bare_arrays_need_only_their_quantiser(cli, tmp_path):
    path, kernel = tmp_path / "run.npz", f"{EXAMPLES / 'int8.py'}:correct"
    cli(f"{LINE} --weight-type uint8 --weight-scales channel --kernel {kernel} --dump {path}")
    arrays = dict(np.load(path))
    np.savez(path, **{n: a for n, a in arrays.items() if a.ndim and not n.startswith("ref_")})
    assert "add --int8 onnxruntime or torch" in cli(f"lstm --load {path}").err
    result = cli(f"lstm --load {path} --int8 onnxruntime --reduce-range")
    assert result.code == 0 and "--reduce-range has no effect" in result.err
    np.savez(path, **{name: arrays[name] for name in ("x", "w_x", "w_h")})
    assert "needs quantised weights" in cli(f"lstm --load {path} --int8 torch").err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "the simulated device has no --int8"),
        ("--phase bwd", "use --phase fwd"),
        ("--data-type half", "needs --data-type float"),
        ("--projection-size 3", "has no --projection-size"),
        ("--no-input-weights", "needs input weights"),
        ("--data-variant nan", "cannot quantise a NaN"),
    ],
)
def test_what_has_no_replay_is_refused(cli, flags, words):
    result = cli(f"{LINE} {flags}")
    assert result.code == 2
    assert words in result.err
