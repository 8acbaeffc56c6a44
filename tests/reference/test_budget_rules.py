"""The budget's rules for formats, restarts and single operations. Each test needs its rule.

These tests see only reports, so they hold for any way of working out the budget.
"""

import numpy as np
import pytest

from benchmarks.kernels import Narrow, RoundedAtTheEnd, Sequential
from tests.support import correct_kernels as kernels
from tests.support.correct_kernels import with_traces
from tests.support.judging import (
    FIRST_ROW,
    FIRST_UNIT,
    LINEAR,
    assert_passes,
    bare_layer,
    changed,
    gate,
    inputs_for,
    judged,
    lossy_sum,
    setting,
    small_layer,
    uniform,
)

pytestmark = pytest.mark.usefixtures("no_diagnosis")

# Formats


def test_a_result_may_be_rounded_when_it_is_stored():
    layer = small_layer()
    assert_passes(kernels.with_xw(Narrow()), layer, inputs_for(layer))


@pytest.mark.parametrize(
    ("kernel", "settings", "x", "weight"),
    [
        pytest.param(Narrow, {}, 2.0**-8, 2.0**-12, id="half"),
        pytest.param(kernels.Flushing, {"flush_subnormals": True}, 0.25, 2.0**-13, id="flushed"),
        pytest.param(kernels.Flushing, {"data_type": "float"}, 2.0**-64, 2.0**-63, id="float"),
        pytest.param(
            kernels.Flushing, {"data_type": "bfloat16"}, 2.0**-64, 2.0**-63, id="bfloat16"
        ),
    ],
)
def test_a_subnormal_result_has_an_absolute_error(kernel, settings, x, weight):
    layer = small_layer(input_size=1, omit=("b", "h0"), **settings)
    inputs = inputs_for(layer, x=x * (1 + np.arange(16)[:, None] / 128), w_x=1)
    inputs["w_x"][FIRST_UNIT] = weight
    assert_passes(kernel(), layer, inputs)


@pytest.mark.parametrize(("x", "weight"), [(5e-5, 1000), (1000, 5e-5)], ids=["x", "w_x"])
def test_a_subnormal_input_may_be_flushed(x, weight):
    layer = small_layer(flush_subnormals=True, activation="tanh")
    inputs = inputs_for(layer)
    inputs["x"][..., 0] = inputs["w_x"][0] = 0
    inputs["x"][0, 0, 0], inputs["w_x"][0, 0] = x, weight
    assert_passes(kernels.Flushing(), layer, inputs)


def test_gradients_that_are_flushed_fail_once_they_fade():
    class FlushesGradients(Narrow):
        def through(self, name, z, y, dy):
            dz = super().through(name, z, y, dy)
            return np.where(np.abs(dz) < 2.0**-14, 0, dz)

    layer = small_layer(activation="tanh", sequence_size=40, phase="bwd", output_all_sequence=False)
    assert judged(FlushesGradients(), layer, inputs_for(layer))["dx"] == "fail"


def test_stochastic_rounding_may_take_the_farther_neighbour():
    layer = small_layer(
        batch_size=32, input_size=256, output_size=128, partials_type="half", rounding="stochastic"
    )
    inputs = inputs_for(layer, x=1, w_x=0, w_h=0, b=0.125)
    # The total stays just over 1, and each small term is half of its last place.
    inputs["w_x"][:, :12] = 2.0**-11 * (-1) ** np.arange(256)[:, None]
    inputs["w_x"][:6, :12], inputs["w_x"][-6:, :12] = 3 / 16, -3 / 16
    assert_passes(kernels.StochasticPartials(), layer, inputs)


def test_stochastic_rounding_may_take_the_farther_subnormal():
    declared = {"partials_type": "half", "rounding": "stochastic"}
    layer = small_layer(batch_size=16384, input_size=32, omit=("h0",), **declared)
    # Each term is half of the smallest number. Among so many sums, a few stray far.
    inputs = inputs_for(layer, x=2.0**-12, w_x=2.0**-13, b=1)
    assert_passes(kernels.with_xw(kernels.StochasticPartials()), layer, inputs, "h")


def test_declared_operands_may_be_narrow():
    layer = small_layer(data_type="float", operand_type="tf32", activation="tanh")
    assert_passes(kernels.Tf32(), layer, inputs_for(layer))


def test_operands_that_are_cut_short_all_err_one_way():
    layer = small_layer(data_type="float", operand_type="tf32", input_size=1024)
    inputs = inputs_for(layer, x=uniform(0, 1, 16, 1024), w_x=uniform(0, 1, 1024, 16))
    assert_passes(kernels.Tf32(), layer, inputs)


# Restarts


def test_chaos_does_not_build_up():
    layer = small_layer(sequence_size=60, batch_size=2, output_size=64, activation="tanh")
    inputs = inputs_for(layer)
    inputs["w_h"] *= 4
    assert_passes(Narrow(), layer, inputs)


def test_a_kernel_may_keep_a_wider_state_than_it_returns():
    layer = bare_layer(sequence_size=2, output_size=64)
    inputs = inputs_for(layer, x=[[[130]], [[4]]], w_h=np.eye(64) - np.roll(np.eye(64), 1, 0))
    assert_passes(RoundedAtTheEnd(), layer, inputs)


def test_a_returned_cell_settles_a_long_memory():
    layer = small_layer("lstm", sequence_size=60, batch_size=2, data_type="bfloat16")
    inputs = inputs_for(layer)
    gate(layer, inputs["b"], "forget")[:] += 6
    assert_passes(with_traces(Narrow()), layer, inputs)
    late_slip = changed(with_traces(Narrow()), c=lambda c: np.concatenate([c[:-1], c[-1:] * 1.1]))
    assert judged(late_slip, layer, inputs)["c"] == "fail"


def test_a_returned_dz_settles_a_long_backward_pass():
    layer = small_layer(sequence_size=40, batch_size=2, data_type="bfloat16", phase="bwd")
    inputs = inputs_for(layer, w_h=np.eye(16), b=4)
    assert_passes(with_traces(Narrow()), layer, inputs)


def test_a_grus_reset_gradient_is_judged_from_its_own_cell_gradient():
    layer = bare_layer("gru", phase="bwd")
    inputs = inputs_for(layer)
    gate(layer, inputs["x"], "cell")[:] = 4  # so saturated that the slope has few digits
    inputs["dy"] *= 1000

    def spoil(dz):
        gate(layer, dz, "reset")[:] *= 1.25
        return dz

    assert judged(with_traces(Narrow()), layer, inputs)["dz"] != "fail"
    assert judged(changed(with_traces(Narrow()), dz=spoil), layer, inputs)["dz"] == "fail"


def test_a_kernels_own_nan_excuses_no_later_step():
    layer = small_layer(sequence_size=4, activation="tanh")
    report = judged(changed(Narrow(), h=setting(np.s_[1:], np.nan)), layer, inputs_for(layer))
    assert report.tensors["h"]["wrong"] == 3 * 16 * 16


# Sums, products and blends


def test_a_sum_may_be_taken_in_any_order():
    layer = bare_layer(omit=())
    assert_passes(kernels.BiasLast(), layer, inputs_for(layer, x=66, b=-62))


def test_a_fused_kernel_may_start_its_accumulator_from_the_bias():
    layer = small_layer(data_type="float", input_size=4096, batch_size=4)
    assert_passes(Sequential(), layer, inputs_for(layer, b=70))


def test_a_gru_may_blend_by_way_of_a_difference():
    layer = bare_layer("gru", recurrent_activation="relu")
    inputs = inputs_for(layer, w_h=0)
    gate(layer, inputs["x"], "update")[:], inputs["h0"][FIRST_ROW] = -1, 100
    assert_passes(kernels.OtherGru(), layer, inputs)


def test_two_exact_terms_that_cancel_leave_a_small_error():
    layer = bare_layer(omit=("h0",))
    inputs = inputs_for(layer, x=66, b=-62)
    assert judged(changed(Narrow(), h=lambda h: h + 0.25), layer, inputs)["h"] == "fail"


def test_the_weight_of_a_blend_does_not_matter_between_equal_values():
    layer = bare_layer("gru", data_type="float", activation="identity", activation_error=0.01)
    inputs = inputs_for(layer, x=0, w_h=0, h0=64)
    gate(layer, inputs["x"], "cell")[:] = 64
    assert judged(changed(Narrow(), h=lambda h: h + 0.1), layer, inputs)["h"] == "fail"


def test_nor_does_the_error_of_its_gradient():
    layer = bare_layer("gru", activation="identity", phase="bwd", sequence_size=40, batch_size=1)
    inputs = inputs_for(layer, x=0, w_h=0, h0=1, dy=1)
    gate(layer, inputs["x"], "cell")[:], gate(layer, inputs["x"], "update")[:] = 1, 2
    at = 0, 0, 16 * layer.cell_order.index("update")
    assert judged(changed(Narrow(), dx=setting(at, 0.01)), layer, inputs)["dx"] == "fail"


def linear_layer(cell, **settings):
    return small_layer(cell, input_size=4, partials_type="half", **LINEAR | settings)


def test_two_factors_that_should_be_zero_may_both_be_off():
    layer = linear_layer("lstm")
    inputs = lossy_sum(layer, 2048, 1, b=-1, c0=0)
    assert_passes(kernels.HalfPartials(), layer, inputs)


def test_a_blend_may_be_off_in_its_weight_and_its_value_at_once():
    layer = linear_layer("gru")
    inputs = lossy_sum(layer, 2048, 1, b=-1, h0=0)
    gate(layer, inputs["b"], "update")[:] = 0
    assert_passes(kernels.HalfPartials(), layer, inputs)


def test_both_operands_of_a_matmul_may_be_off_where_they_should_be_zero():
    layer = linear_layer("gru", phase="all")
    inputs = lossy_sum(layer, 2048, 1, b=-1, h0=1, dy=1)
    gate(layer, inputs["b"], "update")[:] = 0
    inputs["dy"][:, 1:] = inputs["h0"][1:] = 0
    assert_passes(kernels.HalfPartials(), layer, inputs, "h")


# Exact zeros


@pytest.mark.parametrize("cell", ["rnn", "gru"])
def test_a_sum_of_exact_zeros_is_exactly_zero(cell):
    layer = small_layer(cell, phase="all", omit=("h0",), activation="tanh")
    inputs = inputs_for(layer)
    assert_passes(Narrow(), layer, inputs)
    least = changed(Narrow(), dw_h=setting((0, -1), 2.0**-24))
    assert judged(least, layer, inputs)["dw_h"] == "fail"


@pytest.mark.parametrize("name", ["h", "dx"])
def test_padding_is_exactly_zero(name):
    layer = small_layer(sequence_size=2, variable_time_steps=(1,), phase="all", activation="tanh")
    inputs = inputs_for(layer)
    inputs["x"][1] = inputs["dy"][1] = np.nan
    assert_passes(Narrow(), layer, inputs)
    least = changed(Narrow(), **{name: setting((1, 0, 0), 2.0**-24)})
    assert judged(least, layer, inputs)[name] == "fail"
