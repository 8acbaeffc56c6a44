"""The budget's rules for long sums, and for errors that line up. Each test needs its rule."""

import numpy as np
import pytest

from benchmarks.kernels import Narrow, Sequential
from rnn_harness import Layer, verify
from rnn_harness.spec.case import Case
from tests.support import correct_kernels as kernels
from tests.support.correct_kernels import with_traces
from tests.support.judging import (
    FIRST_ROW,
    FIRST_UNIT,
    LINEAR,
    assert_admitted,
    assert_passes,
    bare_layer,
    changed,
    inputs_for,
    judged,
    small_layer,
    uniform,
)

pytestmark = pytest.mark.usefixtures("no_diagnosis")

# Matmuls


def test_each_addition_rounds_the_running_total():
    layer = small_layer(data_type="float", input_size=256, activation="tanh")
    assert verify(Sequential(), layer, data_sets="cancelling").verdict == "pass"


def test_each_addition_may_round_among_the_subnormals():
    layer = small_layer(input_size=512, partials_type="half", omit=("b", "h0"))
    inputs = inputs_for(layer, x=uniform(-1, 1, 16, 512))
    inputs["w_x"][FIRST_UNIT] = 2.0**-24
    assert_passes(kernels.HalfPartials(), layer, inputs)


def test_a_running_total_may_be_far_larger_than_its_terms():
    layer = small_layer(data_type="float", input_size=1024)
    inputs = inputs_for(layer, x=uniform(0, 1, 16, 1024), w_x=uniform(0, 1, 1024, 16))
    # A large feature that is not used, so that the terms do not look as if they shared a sign.
    inputs["x"][..., 0], inputs["w_x"][0] = 1e6, 0
    assert_passes(kernels.with_xw(Sequential()), layer, inputs)


def test_a_running_total_may_swing_from_gate_to_gate():
    sizes = {"batch_size": 2, "input_size": 8, "output_size": 512}
    layer = small_layer("lstm", data_type="float", phase="bwd", **sizes, **LINEAR)
    inputs = inputs_for(layer, x=0, w_h=0, b=1, c0=1, dy=uniform(0.5, 1, 2, 512))
    # The output gate's gradient is twice each of the others, so the blocks nearly cancel.
    inputs["w_x"][:] = np.kron([1, 1, 0, -0.99], uniform(0.5, 1, 8, 512))
    assert_passes(Sequential(), layer, inputs)


def test_a_long_sum_of_equal_terms_may_stagnate():
    layer = small_layer(data_type="float", batch_size=1, input_size=4096, output_size=64)
    assert_passes(Sequential(), layer, inputs_for(layer, x=1, w_x=uniform(0.5, 1, 64)))


@pytest.mark.parametrize("flushed", ["x", "w_x"])
def test_terms_of_one_sign_may_all_err_one_way(flushed):
    layer = small_layer(input_size=256, flush_subnormals=True, omit=("b", "h0"))
    inputs = inputs_for(layer, x=4, w_x=4)
    inputs[flushed][FIRST_ROW if flushed == "x" else FIRST_UNIT] = 5e-5
    assert_passes(kernels.Flushing(), layer, inputs)


# Weight gradients


def summing_layer(steps, rows, **settings):
    """With `w_h` zero and `b` large, its dz is dy."""
    return small_layer(sequence_size=steps, batch_size=rows, phase="all", **settings)


def test_each_step_rounds_a_weight_gradients_accumulator():
    layer = summing_layer(16, 2, data_type="float", accumulators_type="half")
    assert_passes(kernels.HalfAccumulators(), layer, inputs_for(layer, w_h=0, b=4))


def test_each_step_may_round_an_accumulator_among_the_subnormals():
    layer = summing_layer(64, 1)
    inputs = inputs_for(layer, w_h=0, b=4)
    inputs["x"][..., 0] *= 2.0**-20
    assert_passes(Narrow(), layer, inputs)


def test_a_running_total_may_swing_over_time():
    layer = summing_layer(64, 128, output_size=32, data_type="float", accumulators_type="half")
    inputs = inputs_for(layer, x=1, w_x=0, w_h=0, b=1, h0=1)
    rising = uniform(0.5, 1, 32, 128, 3)
    inputs["dy"][..., :3] = np.concatenate([rising, -rising[::-1] * 0.999])
    inputs["dy"][..., 3:] += 1
    assert_passes(kernels.HalfAccumulators(), layer, inputs)


def test_an_accumulator_of_equal_steps_may_stagnate():
    layer = summing_layer(400, 1, input_size=1, output_size=64)
    inputs = inputs_for(layer, x=1, w_h=0, b=4, dy=uniform(0.5, 1, 64))
    assert_passes(Narrow(), layer, inputs)


def test_an_accumulator_of_random_steps_keeps_most_of_its_digits():
    layer = summing_layer(1024, 1, input_size=64, output_size=64)
    inputs = inputs_for(layer, w_x=0, w_h=0, b=4)
    assert_passes(Narrow(), layer, inputs)
    assert judged(changed(Narrow(), dw_x=lambda dw: 1.08 * dw), layer, inputs)["dw_x"] == "fail"


def test_each_steps_share_may_be_stored_before_it_is_added():
    layer = summing_layer(2, 16, accumulators_type="float")
    inputs = inputs_for(layer, w_h=0, b=4)
    # The two shares nearly cancel, and each rounds down by 7/16 of its last place.
    inputs["dy"][FIRST_UNIT] = [[1], [-1]]
    inputs["dy"][:, 0, 0] += [7 / 1024, -9 / 1024]
    assert_passes(with_traces(kernels.FloatAccumulators()), layer, inputs)


def test_a_constant_dy_may_repeat_the_errors_of_a_hidden_dz():
    layer = summing_layer(16, 1024, input_size=1, activation="tanh", accumulators_type="float")
    # The rows' terms nearly cancel, but the errors of their two values of dz do not.
    x = (-1) ** np.arange(1024)[:, None]
    inputs = inputs_for(layer, x=x, w_x=uniform(0.5, 1, 16), w_h=0, b=0.03, dy=0.1)
    assert_passes(kernels.FloatAccumulators(), layer, inputs)


def test_an_error_in_a_hidden_gradient_may_last_whatever_its_sign():
    layer = summing_layer(8000, 1, input_size=1, output_size=2, data_type="float")
    inputs = inputs_for(layer, w_x=0, w_h=np.eye(2), b=1)
    # The 0.99 is lost in the first addition, and stays lost while the gradient turns and turns.
    dh = np.concatenate([uniform(-1, 1, 7996), np.array([0, -1, 1, 0]) * 2**24 + 0.99])
    inputs["dy"][:] = -np.diff(dh, append=0)[:, None, None]
    assert_admitted(judged(Narrow(), layer, inputs), "db")


def test_an_error_from_the_forward_pass_may_last_while_dz_keeps_its_sign():
    layer = Layer("gru", 60, 2, 8, 24, phase="all", num_layers=3, reset_after=True)
    case = Case(layer, data_set=("scaled",), data_variant=("long-memory", "constant-dy"))
    assert_admitted(verify(kernels.Composed(), case), "dw_h", "db")


def test_the_units_of_a_narrow_gate_may_all_err_one_way():
    layer = Layer("gru", 40, 1, 16, 8, "bfloat16", phase="all", reset_after=True)
    case = Case(layer, data_set=("scaled",), data_variant=("constant",), seed=327522359)
    assert max(tensor.worst for tensor in verify(kernels.Composed(), case).tensors) < 0.5


# Chains through hidden state


def test_a_long_chain_may_repeat_one_error():
    layer = bare_layer(sequence_size=160, batch_size=1, output_size=4, output_all_sequence=False)
    inputs = inputs_for(layer, x=0.00046, w_h=np.eye(4), h0=1)  # just too small to move h
    assert_passes(changed(Narrow(), h=None), layer, inputs)


def test_units_that_are_alike_may_repeat_the_same_error():
    layer = bare_layer(sequence_size=400, batch_size=1, output_size=256, output_all_sequence=False)
    inputs = inputs_for(layer, x=0.00046, w_h=1 / 256, h0=1)  # each unit becomes the mean of all
    assert_admitted(judged(changed(Narrow(), h=None), layer, inputs), "h_last")


def test_errors_may_outlast_a_hidden_gradient():
    sizes = {"sequence_size": 10, "batch_size": 512, "output_size": 256}
    layer = bare_layer(data_type="float", phase="bwd", **sizes)
    # w_h stretches some directions and shrinks the rest. The gradient lies in those that shrink.
    signs = (-1) ** np.arange(16)
    along = np.kron(np.eye(16), np.outer(signs, signs) / 16)
    inputs = inputs_for(layer, x=1, h0=1, w_h=0.5 * np.eye(256) + along)
    inputs["dy"][:-1] = 0
    inputs["dy"][-1] -= inputs["dy"][-1] @ along
    assert_passes(Narrow(), layer, inputs)
