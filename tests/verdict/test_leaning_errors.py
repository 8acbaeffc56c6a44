"""Errors that lean one way fail if rounding could not lean so far, and only then."""

import numpy as np
import pytest

from benchmarks.kernels import Narrow, Truncating
from examples.numpy_kernel import NumpyKernel
from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.spec.case import Case
from tests.support.judging import bare_layer, changed, inputs_for, judged


def checked(kernel, layer, *variants):
    case = Case(layer, data_set=("scaled",), data_variant=variants)
    return check_kernel(case, kernel, diagnose=False).findings


def assert_leans(found, tensor, way):
    assert (found.verdict, found.first_failure.tensor) == ("fail", tensor)
    leaning = [each.details["way"] for each in found.warnings if each.key == ("leans", tensor)]
    assert leaning == [way]


@pytest.mark.parametrize(
    ("data_type", "steps", "factor"),
    [("bfloat16", 8, 1.04), ("bfloat16", 150, 1.05), ("half", 200, 1.01)],
)
def test_a_weight_gradient_that_is_too_large(data_type, steps, factor):
    layer = Layer("lstm", steps, 2, 8, 16, data_type, phase="all")
    assert checked(Narrow(), layer).verdict == "pass"
    kernel = changed(Narrow(), dw_h=lambda dw: factor * dw)
    assert_leans(checked(kernel, layer), "dw_h", "away from")


def test_one_gate_can_lean_alone():
    layer = Layer("lstm", 30, 2, 8, 16, "bfloat16", phase="all")
    kernel = changed(Narrow(), dw_h=lambda dw: dw * np.repeat([1, 1, 1, 1.04], 16))
    assert_leans(checked(kernel, layer), "dw_h", "away from")


class LowActivation(Narrow):
    def activate(self, name, z):
        return self.store(0.98 * self.function(name)[0](z))


def test_an_activation_that_is_low_by_more_than_truncation():
    layer = Layer("rnn", 12, 4, 40, 38, "bfloat16", activation="tanh")
    assert_leans(checked(LowActivation(), layer), "h", "towards")


@pytest.mark.parametrize("variants", [(), ("positive",)])
@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_truncating_every_result_is_no_such_lean(cell, variants):
    layer = Layer(cell, 4, 3, 24, 32, "bfloat16", phase="all")
    found = checked(Truncating(), layer, *variants)
    assert not [each for each in found.warnings if each.kind == "leans"]
    assert [tensor.verdict for tensor in found.tensors if tensor.name == "h"] == ["pass"]


def test_a_weight_gradient_may_fall_short_as_a_long_sum_does():
    layer = Layer("lstm", 30, 2, 8, 16, "bfloat16", phase="all")
    assert checked(changed(Narrow(), dw_h=lambda dw: 0.97 * dw), layer).verdict == "pass"


def test_a_few_roundings_may_be_the_same_for_all():
    layer = bare_layer(data_type="bfloat16")
    kernel = changed(NumpyKernel(), h=lambda h: h * (1 + 3 * 2.0**-8))
    assert judged(kernel, layer, inputs_for(layer, w_h=0)).verdict == "pass"


@pytest.mark.parametrize(("units", "verdict"), [(16, "fail"), (2, "pass")])
def test_units_with_equal_values_count_once(units, verdict):
    layer = bare_layer(activation="tanh", data_type="bfloat16")
    inputs = inputs_for(layer, w_h=0, x=np.resize(np.linspace(0.5, 1, units), 16))
    assert judged(changed(NumpyKernel(), h=lambda h: 1.025 * h), layer, inputs).verdict == verdict


def test_a_lean_within_the_scatter_between_units_is_chance():
    layer = bare_layer(activation="tanh", data_type="bfloat16")
    inputs = inputs_for(layer, w_h=0, x=np.linspace(0.5, 1, 16))
    kernel = changed(NumpyKernel(), h=lambda h: h * np.resize([1.032, 1.032, 1.032, 0.98], 16))
    assert judged(kernel, layer, inputs).verdict == "pass"


def test_a_declared_error_may_lean():
    layer = bare_layer(activation="tanh", activation_error=0.02)
    kernel = changed(NumpyKernel(), h=lambda h: h + 0.02 * np.sign(h))
    assert judged(kernel, layer, inputs_for(layer, w_h=0)).verdict == "pass"
