"""What may overflow is unjudged, and the rest still passes. Each test needs its rule."""

import numpy as np
import pytest

from benchmarks.kernels import Narrow
from tests.support import correct_kernels as kernels
from tests.support.judging import (
    FIRST_ROW,
    FIRST_UNIT,
    LINEAR,
    assert_passes,
    bare_layer,
    gate,
    inputs_for,
    small_layer,
)


def plant(layer, blocks, **values):
    """Sets the first element of each named gate."""
    for name, value in values.items():
        gate(layer, blocks, name).flat[0] = value


def test_a_product_may_overflow():
    layer = bare_layer("lstm", **LINEAR)
    inputs = inputs_for(layer, w_h=0)
    plant(layer, inputs["x"], input=1, cell=300, output=300)
    assert_passes(Narrow(), layer, inputs)


def test_rounding_may_carry_a_value_over_the_maximum():
    layer = bare_layer("lstm", omit=(), **LINEAR)
    inputs = inputs_for(layer, w_h=0, b=0)
    # 32729 · 2.001 is below 65504, but both factors round up.
    plant(layer, inputs["x"], forget=0, input=1, cell=32720, output=2)
    plant(layer, inputs["b"], cell=9, output=0.001)
    assert_passes(Narrow(), layer, inputs)


def test_a_sums_terms_of_one_sign_may_overflow():
    layer = bare_layer(omit=())
    inputs = inputs_for(layer, w_h=np.eye(16))
    inputs["x"][0, 0, 0] = inputs["h0"][0, 0] = 40000
    inputs["b"][0] = -40000
    assert_passes(kernels.BiasLast(), layer, inputs)


def test_a_grus_difference_of_states_may_overflow():
    layer = bare_layer("gru", activation="identity")
    inputs = inputs_for(layer, w_h=0)
    plant(layer, inputs["x"], cell=-40000)
    inputs["h0"][0, 0] = 40000
    assert_passes(Narrow(), layer, inputs)


def test_a_grus_gradients_may_overflow_before_they_cancel():
    layer = bare_layer("gru", activation="identity", phase="bwd")
    inputs = inputs_for(layer, w_h=0)
    plant(layer, inputs["x"], cell=300)
    inputs["h0"][0, 0] = inputs["dy"][0, 0, 0] = 300
    assert_passes(kernels.OtherGru(), layer, inputs)


def overflowing_partials(**settings):
    layer = small_layer(batch_size=32, input_size=4, partials_type="half", **settings)
    inputs = inputs_for(layer, w_x=1)
    inputs["x"][FIRST_ROW] = [40000, 40000, -40000, -40000]
    return layer, inputs


def test_partial_sums_may_overflow():
    assert_passes(kernels.HalfPartials(), *overflowing_partials())


def test_a_bounded_activation_does_not_undo_an_overflow():
    assert_passes(kernels.HalfTree(), *overflowing_partials(activation="tanh"))  # ∞ - ∞ is NaN


def test_a_bounded_slope_does_not_undo_an_overflow():
    assert_passes(kernels.SlopeFromSign(), *overflowing_partials(phase="bwd"))


@pytest.mark.parametrize(
    ("kernel", "data_type", "accumulators_type"),
    [
        pytest.param(kernels.HalfAccumulators, "float", "half", id="accumulator"),
        pytest.param(kernels.FloatAccumulators, "half", "float", id="share"),
    ],
)
def test_a_weight_gradient_may_overflow_on_the_way(kernel, data_type, accumulators_type):
    types = {"data_type": data_type, "accumulators_type": accumulators_type}
    layer = small_layer(sequence_size=2, phase="all", **types)
    inputs = inputs_for(layer, w_h=0, b=4)
    inputs["dy"][FIRST_UNIT] = [[5000], [-5000]]
    assert_passes(kernel(), layer, inputs, "dx", "dw_x")


def test_the_steps_after_an_overflow_are_unjudged():
    layer = small_layer(sequence_size=4, batch_size=32)
    inputs = inputs_for(layer, w_x=4 * np.eye(16), w_h=np.eye(16) / 4)
    inputs["x"][0, 0] = 30000  # it returns 64000, but goes on from 120000
    assert_passes(kernels.Saturating(), layer, inputs)


def test_an_infinite_input_counts_as_an_overflow():
    layer = small_layer(activation="tanh")
    inputs = inputs_for(layer)
    inputs["x"][0, 0, :2] = np.inf
    assert_passes(kernels.Saturating(), layer, inputs)
