"""How errors and budgets become a verdict. Each test needs its rule, and sees only reports."""

import numpy as np
import pytest

from benchmarks.kernels import Narrow
from examples.numpy_kernel import NumpyKernel
from rnn_harness import verify
from tests.support import correct_kernels as kernels
from tests.support.correct_kernels import with_traces
from tests.support.judging import (
    assert_passes,
    bare_layer,
    changed,
    inputs_for,
    judged,
    setting,
    small_layer,
    uniform,
)

pytestmark = pytest.mark.usefixtures("no_diagnosis")

wide = NumpyKernel()  # in float, so far inside the budget of half


def tanh_of(x, activation_error, **settings):
    """A layer and inputs with h = tanh(x), whose budget is `activation_error`."""
    layer = bare_layer(
        activation="tanh", data_type="float", activation_error=activation_error, **settings
    )
    return layer, inputs_for(layer, x=x, w_h=0)


# Wrong elements


@pytest.mark.parametrize(("error", "verdict"), [(0.0025, "pass"), (0.003, "fail")])
def test_one_element_beyond_four_sigmas_fails(error, verdict):
    layer = bare_layer()  # two roundings of 1, so 4σ is 0.00276
    kernel = changed(wide, h=setting((0, 3, 5), 1 + error))
    assert judged(kernel, layer, inputs_for(layer, x=1, w_h=0)).verdict == verdict


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_or_infinity_from_nowhere_fails(value):
    kernel = changed(wide, h=setting((0, 3, 5), value))
    assert judged(kernel, *tanh_of(0.5, 0)).verdict == "fail"


def test_a_nan_in_the_input_has_to_arrive():
    layer, inputs = tanh_of(0.5, 0)
    inputs["x"][0, 3, 5] = np.nan
    assert judged(changed(wide, h=np.nan_to_num), layer, inputs)["h"] == "fail"


def test_a_nan_that_arrives_is_a_full_check():
    layer, inputs = tanh_of(0.5, 0)
    inputs["x"][:, :8] = np.nan
    assert_passes(wide, layer, inputs)


def test_the_padding_of_a_trace_is_not_judged():
    layer = small_layer("lstm", sequence_size=2, variable_time_steps=(1,))
    assert_passes(changed(with_traces(wide), c=setting(1, 7)), layer, inputs_for(layer))


# Checked elements


@pytest.mark.parametrize(("rows", "verdict"), [(2, "pass"), (3, "inconclusive")])
def test_nine_tenths_have_to_be_checked(rows, verdict):
    layer = small_layer(batch_size=20)
    inputs = inputs_for(layer, w_x=1, b=20)
    inputs["x"][:, :rows] = 10000
    report = judged(Narrow(), layer, inputs)
    assert report.verdict == verdict
    assert report.tensors["h"]["note"] == "overflow from step 0"


@pytest.mark.parametrize(("error", "verdict"), [(0.2, "pass"), (0.28, "inconclusive")])
def test_a_budget_has_to_be_below_half_of_the_value(error, verdict):
    assert judged(wide, *tanh_of(0.5, error)).verdict == verdict


def test_a_small_value_is_checked_against_the_size_of_its_step():
    assert_passes(wide, *tanh_of(np.arange(16) % 2, 0.04))


def test_a_large_value_is_checked_against_its_own_size():
    report = judged(wide, *tanh_of(np.arange(16) < 1, 0.2))
    assert report.tensors["h"]["checked"] == 1 / 16


def test_a_large_step_does_not_vouch_for_a_small_one():
    assert judged(wide, *tanh_of([[[1]], [[0.01]]], 0.04, sequence_size=2))["h"] == "inconclusive"


def test_padding_does_not_dilute_the_size_of_a_step():
    lengths = (1, *[0] * 15)
    assert_passes(wide, *tanh_of(np.arange(16) % 2, 0.12, variable_time_steps=lengths))


@pytest.mark.parametrize(("factor", "verdict"), [(1.03, "pass"), (1.1, "inconclusive")])
def test_close_agreement_checks_a_gradient_whose_budget_is_wide(factor, verdict):
    layer, inputs = tanh_of(2, 0.05, phase="bwd")
    assert judged(changed(wide, dx=lambda dx: factor * dx), layer, inputs)["dx"] == verdict


def test_agreement_elsewhere_does_not_check_an_element_that_is_far_off():
    layer, inputs = tanh_of(2, 0.05, phase="bwd", batch_size=256)
    inputs["dy"][:] = 1
    report = judged(changed(wide, dx=setting((0, 0, 0), 0)), layer, inputs)
    assert report.tensors["dx"]["checked"] == 1 - 1 / 4096


def test_agreement_does_not_check_what_could_overflow():
    layer = bare_layer(phase="bwd")
    inputs = inputs_for(layer, x=1, w_h=np.eye(16), h0=0)
    inputs["dy"][:, :8] = 65504
    assert judged(changed(wide, dx=setting(np.s_[:, :8], 0)), layer, inputs)["dx"] == "inconclusive"


# Vanished values


def fading(*sizes):
    layer = bare_layer(sequence_size=len(sizes))
    return layer, inputs_for(layer, x=np.reshape(sizes, (-1, 1, 1)), w_h=0)


def test_vanished_values_do_not_count():
    assert_passes(Narrow(), *fading(1, 2.0**-24))


def test_vanished_values_can_fail():
    kernel = changed(Narrow(), h=setting((1, 0, 0), 2.0**-15))
    assert judged(kernel, *fading(1, 2.0**-24))["h"] == "fail"


def test_vanished_values_alone_show_nothing():
    assert judged(Narrow(), *fading(2.0**-16)).verdict == "inconclusive"


def test_a_flushed_format_vanishes_well_above_its_smallest_number():
    layer = bare_layer(sequence_size=2, flush_subnormals=True)
    assert_passes(kernels.Flushing(), layer, inputs_for(layer, x=[[[1]], [[2.0**-13]]], w_h=0))


@pytest.mark.parametrize(("phase", "verdict"), [("all", "pass"), ("bwd", "inconclusive")])
def test_a_vanished_dh0_is_excused_if_another_gradient_passes(phase, verdict):
    layer = small_layer(activation="tanh", phase=phase, ignore_input_gradient=True)
    report = judged(Narrow(), layer, inputs_for(layer, w_h=2.0**-20))
    assert (report["dh0"], report.verdict) == ("inconclusive", verdict)


# The whole run


def test_a_trace_has_to_pass_since_the_rest_is_judged_from_it():
    layer = bare_layer(activation="tanh", phase="bwd", ignore_input_gradient=True)
    report = judged(with_traces(Narrow()), layer, inputs_for(layer, x=4, dy=100))
    assert (report["dz"], report["dh0"]) == ("inconclusive", "pass")
    assert report.verdict == "inconclusive"


def test_a_pass_on_one_data_set_is_enough():
    report = verify(Narrow(), small_layer(sequence_size=12))  # relu overflows on poplibs' data
    assert [t.verdict for t in report.tensors if t.name == "h"] == ["inconclusive", "pass"]
    assert report.verdict == "pass"


def test_a_failure_on_one_data_set_is_enough():
    report = verify(changed(Narrow(), h=lambda h: np.minimum(h, 6)), small_layer())
    assert [t.verdict for t in report.tensors if t.name == "h"] == ["fail", "pass"]
    assert report.verdict == "fail"


def test_an_optional_output_can_fail_the_run():
    layer = small_layer()
    assert judged(changed(Narrow(), h_last=np.negative), layer, inputs_for(layer)).verdict == "fail"


def test_an_optional_output_has_to_be_judged_too():
    layer, inputs = tanh_of(2, 0.05, phase="bwd")
    inputs["w_h"][...] = np.eye(16) / 64
    report = judged(changed(wide, dh0=lambda dh0: 1.1 * dh0), layer, inputs)
    assert (report["dx"], report["dh0"], report.verdict) == ("pass", *["inconclusive"] * 2)


def test_a_files_weight_gradients_are_not_passed_over_in_phase_bwd():
    layer = small_layer(phase="bwd")
    assert judged(wide, layer, inputs_for(layer)).verdict == "pass"
    assert judged(changed(wide, dw_h=np.negative), layer, inputs_for(layer))["dw_h"] == "fail"


def with_entry(name, make, withheld="c_last"):
    def kernel(layer, inputs):
        outputs = wide(layer, inputs)
        return outputs | {name: make(outputs["c_last"])} | {withheld: None}

    return verify(kernel, small_layer("lstm", sequence_size=16, batch_size=1), data_sets="scaled")


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("memory", np.negative),
        ("c_n", lambda c: c[None]),
        ("cell", np.transpose),
        ("clast", np.ravel),
        ("c_n", np.squeeze),
        ("both", lambda c: np.stack([c, c])),
        ("blocks", lambda c: c.reshape(4, 4)),
        ("state", lambda c: (0.5, c)),
    ],
)
def test_an_unknown_entry_that_may_be_a_missing_output_withholds_the_pass(name, make):
    report = with_entry(name, make)
    assert report.verdict == "inconclusive"
    assert "has the shape of c_last, which went unjudged" in report.message


@pytest.mark.parametrize("make", [np.mean, np.ravel, lambda c: {"calls": 3}, lambda c: "fast"])
def test_statistics_do_no_harm(make):
    assert with_entry("statistics", make).verdict == "pass"


def test_another_cells_name_may_hide_a_missing_output():
    def kernel(layer, inputs):
        outputs = wide(layer, inputs)
        return {"h": outputs["h"], "c_last": -outputs["h_last"]}

    assert verify(kernel, small_layer("gru")).verdict == "inconclusive"


def test_a_spare_copy_does_no_harm_if_no_output_is_missing():
    assert with_entry("memory", np.copy, withheld="nothing").verdict == "pass"


# bfloat16 inside half


def in_bfloat16(array):
    return kernels.cut_short(array * (1 + 2.0**-8.5), 7)


def test_an_h_on_the_grid_of_bfloat16_fails_inside_its_budget():
    layer = bare_layer(activation="tanh", activation_error=0.006)
    inputs = inputs_for(layer, x=uniform(0.5, 1, 16, 16), w_h=0)
    assert judged(changed(wide, h=in_bfloat16), layer, inputs)["h"] == "fail"


def test_a_few_values_may_lie_on_that_grid_by_chance():
    layer = bare_layer(activation="tanh", activation_error=2.0**-9)
    assert_passes(
        kernels.Tabled(layer.activation_error),
        layer,
        inputs_for(layer, x=uniform(2, 3, 16, 16), w_h=0),
    )


def test_values_may_lie_on_that_grid_if_the_expected_ones_do():
    layer = bare_layer()
    inputs = inputs_for(layer, x=in_bfloat16(uniform(0.5, 1, 16, 16)), w_h=0)
    assert_passes(Narrow(), layer, inputs)


def test_cancellation_may_leave_values_on_that_grid():
    layer = bare_layer(omit=())
    assert_passes(kernels.BiasLast(), layer, inputs_for(layer, x=uniform(66, 68, 16, 16), b=-62))


def test_most_values_may_lie_on_that_grid_if_some_do_not():
    layer = bare_layer(activation="tanh", activation_error=2.0**-9)
    inputs = inputs_for(layer, x=uniform(0.5, 1, 16, 16), w_h=0)
    inputs["x"][0, 0, 0] = 0.5
    kernel = changed(kernels.Tabled(layer.activation_error), h=setting((0, 0, 0), np.tanh(0.5)))
    assert_passes(kernel, layer, inputs)


# Bias


def bias_warnings(factor, name="h", data="scaled", **settings):
    """Of a kernel with one output multiplied by `factor`."""
    layer = small_layer(activation="tanh", **settings)
    report = verify(changed(wide, **{name: lambda array: array * factor}), layer, data_sets=data)
    assert report.verdict == "pass"
    return [warning for warning in report.warnings if "biased" in warning]


@pytest.mark.parametrize(("factor", "direction"), [(0.999, "towards"), (1.001, "away from")])
def test_errors_that_lean_one_way_give_a_warning(factor, direction):
    (warning,) = bias_warnings(factor)
    assert f"biased {direction} zero" in warning


def test_a_slight_lean_is_no_bias():
    assert not bias_warnings(1.00002)


def test_a_lean_within_the_scatter_is_no_bias():
    assert not bias_warnings(1.0003 + 0.0015 * (-1) ** np.arange(16), batch_size=8)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"data": "poplibs"}, id="saturated"),
        pytest.param({"output_size": 1, "batch_size": 256}, id="one-unit"),
        pytest.param({"name": "dw_x", "phase": "all"}, id="sum"),
    ],
)
def test_bias_is_not_sought_where_errors_depend_on_each_other(settings):
    assert not bias_warnings(0.9985, **settings)
