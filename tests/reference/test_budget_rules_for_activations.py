"""The budget's rules for activations and their slopes. Each test needs its rule."""

import numpy as np
import pytest

from benchmarks.kernels import Narrow
from examples import numpy_kernel
from rnn_harness import Layer, verify
from rnn_harness.data.datasets import to_data_type
from rnn_harness.spec.case import Case
from tests.support import correct_kernels as kernels
from tests.support.correct_kernels import with_traces
from tests.support.judging import (
    FIRST_ROW,
    FIRST_UNIT,
    assert_admitted,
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

# Their own errors


def test_an_activation_is_accurate_absolutely_and_not_relatively():
    layer = bare_layer(activation="tanh")
    inputs = inputs_for(layer, w_h=0, x=uniform(-0.03, 0.03, 16, 16))
    assert_passes(kernels.TanhFromSigmoid(), layer, inputs)


def test_a_float_activation_may_be_off_by_more_than_a_last_place_of_one():
    layer = bare_layer(activation="tanh", data_type="float")
    inputs = inputs_for(layer, w_h=0, x=uniform(-0.03, 0.03, 16, 16))
    assert_passes(kernels.Tabled(2.0**-22), layer, inputs)


def test_an_activation_may_round_several_times():
    layer = bare_layer(activation="tanh", batch_size=256)
    inputs = inputs_for(layer, w_h=0, x=uniform(2, 5, 256, 16))
    assert_passes(kernels.TanhFromTwoExps(), layer, inputs)


@pytest.mark.parametrize("activation", ["sigmoid", "hard_sigmoid"])
def test_an_activation_may_have_its_declared_error(activation):
    declared = {"recurrent_activation": activation, "activation_error": 2.0**-9}
    layer = small_layer("gru", data_type="float", **declared)
    inputs = inputs_for(layer)
    inputs["h0"] *= 32
    inputs["w_h"] /= 32
    assert_passes(kernels.Tabled(layer.activation_error), layer, inputs)


@pytest.mark.parametrize("phase", ["fwd", "all"])
@pytest.mark.parametrize(
    "settings",
    [
        *({"activation": name} for name in ("tanh", "sigmoid", "gelu_erf")),
        {"cell": "lstm"},
        {"cell": "lstm", "num_layers": 2, "recurrent_activation": "hard_sigmoid"},
        {"cell": "gru"},
        {"cell": "gru", "reset_after": True, "activation": "identity"},
    ],
    ids=str,
)
def test_the_declared_error_is_a_bound(settings, phase):
    layer = Layer(
        sequence_size=8, data_type="float", activation_error=0.001, phase=phase, **settings
    )
    for times, verdict in ((1, "pass"), (-1, "pass"), (3, "fail"), (-3, "fail")):
        assert verify(kernels.OffBy(times), layer).verdict == verdict, times


def test_a_declared_error_may_lean_one_way_through_a_long_sum():
    layer = Layer(
        "lstm", 40, 4, data_type="float", phase="all", num_layers=2, activation_error=1e-5
    )
    assert verify(kernels.OffBy(1), layer, data_sets="scaled", seed=40).verdict == "pass"


def test_a_relu_that_is_off_may_still_take_its_slope_from_z():
    layer = bare_layer(data_type="float", activation_error=0.001, phase="bwd")

    class Both(kernels.OffBy, kernels.Selecting):
        pass

    assert_admitted(judged(Both(1), layer, inputs_for(layer)), "h", "dx")
    assert judged(Both(3), layer, inputs_for(layer))["h"] == "fail"


def test_tanh_may_have_twice_the_error_of_a_sigmoid():
    layer = bare_layer(activation="tanh", batch_size=256)
    inputs = inputs_for(layer, w_h=0, x=uniform(-0.1, 0.1, 256, 16))
    assert_passes(kernels.Composed(), layer, inputs)


def test_the_error_of_a_sigmoid_does_not_hide_bfloat16_operands():
    class NarrowOperands(Narrow):
        def matmul(self, a, b, start=0):
            return super().matmul(to_data_type(a, "bfloat16"), to_data_type(b, "bfloat16"), start)

    layer = Layer("rnn", 12, 4, 40, 38, activation="sigmoid")
    assert verify(kernels.Composed(), layer, data_sets="scaled").verdict == "pass"
    assert verify(NarrowOperands(), layer, data_sets="scaled").verdict == "fail"


def test_relu_has_no_error_of_its_own():
    layer = bare_layer()
    inputs = inputs_for(layer, w_h=0, x=uniform(0.005, 0.01, 16, 16))
    assert judged(changed(Narrow(), h=lambda h: h + 0.0004), layer, inputs)["h"] == "fail"


def test_a_self_gated_activation_multiplies_its_gates_error():
    layer = bare_layer("gru", activation="swish", omit=("b", "h0"))
    inputs = inputs_for(layer)
    gate(layer, inputs["x"], "update")[:] = -10
    gate(layer, inputs["x"], "cell")[FIRST_ROW] = np.linspace(-8, -6, 16)
    assert_passes(kernels.Swish(), layer, inputs)


def test_softmax_may_round_its_sum_at_every_term():
    sizes = {"batch_size": 32, "output_size": 256}
    layer = bare_layer("gru", activation="softmax", partials_type="half", omit=("b", "h0"), **sizes)
    inputs = inputs_for(layer, x=-10)
    logits = gate(layer, inputs["x"], "cell")
    logits[:], logits[FIRST_UNIT] = uniform(-8.2, -7.2, 32, 256), 0
    assert_passes(kernels.Softmax(), layer, inputs)


# The errors that they pass on


@pytest.mark.parametrize(("activation", "lost", "bias"), [("tanh", 7, 0), ("relu", -7, 3)])
def test_an_error_may_leave_the_flat_part_of_an_activation(activation, lost, bias):
    layer = small_layer(input_size=3, partials_type="half", activation=activation)
    assert_passes(kernels.HalfPartials(), layer, lossy_sum(layer, 20000, lost, b=bias))


def test_softmax_passes_on_the_error_of_another_unit():
    layer = small_layer("gru", input_size=3, activation="softmax", partials_type="half")
    inputs = lossy_sum(layer, 2048, 1, h0=0)
    inputs["w_x"][:] = 0
    gate(layer, inputs["w_x"], "cell")[FIRST_UNIT] = 1
    assert_passes(kernels.Softmax(), layer, inputs)


@pytest.mark.parametrize("name", ["h", "dz"])
def test_an_error_may_reach_a_turning_point(name):
    """gelu and its slope each have a dip, which may lie between two points that are near zero."""
    phase = "fwd" if name == "h" else "bwd"
    layer = small_layer(
        input_size=6, output_size=128, partials_type="half", activation="gelu_erf", phase=phase
    )
    inputs = lossy_sum(layer, 520, *[-0.24] * 4, b=np.linspace(-3, -1, 128))
    inputs["x"][:, 1:] += 0.6
    assert_passes(with_traces(kernels.HalfPartials()), layer, inputs, name)


# Slopes


def test_a_slope_may_come_from_z_by_another_route():
    layer = bare_layer(activation="sigmoid", phase="bwd")
    inputs = inputs_for(layer, w_h=0)
    inputs["x"][FIRST_ROW] = np.linspace(-9, -6, 16)
    assert_passes(kernels.SigmoidSlopeFromZ(), layer, inputs)


def test_a_slope_has_an_error_even_at_its_peak():
    layer = bare_layer(activation="sigmoid", phase="bwd")
    inputs = inputs_for(layer, w_h=0, x=uniform(-0.01, 0.01, 16, 16))
    assert_passes(with_traces(kernels.TwoSigmoids()), layer, inputs)


def test_an_error_may_leave_the_peak_of_a_slope():
    settings = {"partials_type": "half", "phase": "bwd", "output_all_sequence": False}
    layer = small_layer(input_size=3, activation="tanh", **settings)
    inputs = lossy_sum(layer, 1024, 0.5, b=-0.5)
    assert_passes(changed(with_traces(kernels.HalfPartials()), h=None), layer, inputs, "dz")


def test_at_relus_corner_the_slope_may_be_that_of_either_side():
    layer = bare_layer(batch_size=32, phase="bwd")
    inputs = inputs_for(layer, w_h=0)
    inputs["x"][FIRST_ROW] = 0
    assert_passes(kernels.Selecting(), layer, inputs)
    assert_passes(Narrow(), layer, inputs)


def test_rounding_may_carry_a_hidden_gate_over_a_corner():
    layer = bare_layer("gru", recurrent_activation="hard_sigmoid", phase="bwd", omit=())
    inputs = inputs_for(layer, w_h=0, b=0.0012)
    gate(layer, inputs["x"], "update")[FIRST_ROW] = 2.498
    assert_passes(Narrow(), layer, inputs)


def test_the_other_side_of_a_corner_may_reach_the_steps_before():
    layer = Layer(
        "gru", 5, 33, 64, 129, phase="all", activation="identity", variable_time_steps=(3,),
        recurrent_activation="hard_sigmoid",
    )  # fmt: skip
    case = Case(layer, data_set=("extreme",), data_variant=("damped",))
    assert_admitted(verify(Narrow(), case), "h", "dx")


def test_a_crossed_corner_spreads_at_its_full_size():
    layer = Layer(
        "gru", 64, 3, 7, 128, data_type="float", phase="wu", recurrent_activation="relu",
        omit=("b",), bidirectional=True,
    )  # fmt: skip
    case = Case(layer, data_set=("cancelling",), data_variant=("damped",), seed=1002)
    assert verify(numpy_kernel.run, case).verdict == "pass"


def test_a_kernels_own_output_shows_its_side_of_the_corner():
    layer = small_layer(input_size=3, partials_type="half", phase="bwd")
    inputs = lossy_sum(layer, 2048, -0.5, b=1)  # z is in doubt, but the kernel's h is 1
    correct = with_traces(kernels.HalfPartials())
    assert_passes(correct, layer, inputs, "dz")
    assert judged(changed(correct, dz=setting(FIRST_ROW, 0)), layer, inputs)["dz"] == "fail"


def test_far_below_the_corner_the_slope_is_zero():
    layer = bare_layer(phase="bwd")
    inputs = inputs_for(layer, w_h=0, dy=1)
    inputs["x"][0, 0, 0] = -1
    leaky = changed(Narrow(), dx=setting((0, 0, 0), 0.01))
    assert judged(leaky, layer, inputs)["dx"] == "fail"


@pytest.mark.parametrize(("x", "dy"), [(-1, np.nan), (np.nan, 1)], ids=["dy", "x"])
def test_a_slope_that_selects_need_not_pass_a_nan_on(x, dy):
    layer = bare_layer(phase="bwd")
    inputs = inputs_for(layer, w_h=0)
    inputs["x"][0, 0, 0], inputs["dy"][0, 0, 0] = x, dy
    for kernel in (kernels.Selecting(), kernels.SlopeFromSign()):
        assert_passes(kernel, layer, inputs, "h", "dx")


def test_after_chaos_several_bounded_activations_may_be_at_their_limits_together():
    layer = Layer("gru", 64, 3, 7, 128, "float", reset_after=True, num_layers=2, omit=("b", "h0"))
    assert verify(Narrow(), layer, data_sets="poplibs").verdict == "inconclusive"
