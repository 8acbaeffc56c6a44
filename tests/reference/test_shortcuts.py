"""What the reference does for speed changes no value and no budget."""

import numpy as np
import pytest

from examples.numpy_kernel import run
from rnn_harness import Layer
from rnn_harness.data.datasets import generate
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.reference.budget import drift, products
from rnn_harness.reference.stepwise import sweep
from rnn_harness.reference.stepwise.scan import Scan
from rnn_harness.spec.case import Case
from rnn_harness.verdict.expected import expected_results, padded_results
from tests.support.judging import LINEAR, changed, gate, setting

SIZES = 40, 3, 5, 24
OWN = "examples/cells/layer_norm_lstm.py"


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(sweep, "_ELEMENTS_AT_ONCE", 7 * 3 * 24)


def expected(layer, inputs, kernel=run):
    return expected_results(Case(layer), inputs, kernel(layer, inputs), lambda share: None)


def step_by_step(monkeypatch):
    for shortcut in ("_at_once", "_all_lost"):
        monkeypatch.setattr(Scan, shortcut, lambda *arguments: None)


def assert_alike(quick, slow):
    assert quick.keys() == slow.keys()
    for name, number in slow.items():
        np.testing.assert_allclose(quick[name].threshold, number.threshold, rtol=0.02, err_msg=name)
        np.testing.assert_allclose(quick[name].value, number.value, atol=1e-9, err_msg=name)


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


LAYERS = {
    "rnn": ("rnn", {"num_layers": 2, "data_type": "float"}),
    "lstm": ("lstm", {"peepholes": True, "projection_size": 7, "cell_clip": 1.0}),
    "ragged": ("lstm", {"variable_time_steps": (40, 0, 9), "bidirectional": True}),
    "gru": ("gru", {"num_layers": 2, "data_type": "bfloat16"}),
    "reset-after": ("gru", {"reset_after": True}),
    "own": (f"{OWN}:layer_norm_lstm", {}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_many_steps_at_once_give_what_single_steps_do(name, monkeypatch):
    cell, options = LAYERS[name]
    layer = Layer(cell, *SIZES, phase="all", **options)
    inputs = generate(layer, "scaled", 0)
    kernel = find_kernel(f"{OWN}:kernel") if name == "own" else run
    quick, exact = expected(layer, inputs, kernel), padded_results(layer, inputs)
    step_by_step(monkeypatch)
    assert_alike(quick, expected(layer, inputs, kernel))
    for tensor, value in padded_results(layer, inputs).items():
        np.testing.assert_allclose(exact[tensor], value, atol=1e-11)


def test_noise_is_the_same_however_many_steps_get_it_together(monkeypatch):
    layer = Layer("lstm", *SIZES, phase="all")
    inputs = generate(layer, "scaled", 0)
    together = expected(layer, inputs)
    monkeypatch.setattr(drift, "_ELEMENTS_AT_ONCE", 1)
    assert_alike(together, expected(layer, inputs))


def linear_rnn():
    """Its bias keeps relu open."""
    layer = Layer("rnn", *SIZES, activation="relu", partials_type="half", phase="all")
    inputs = generate(layer, "scaled", 0)
    inputs["w_h"][...], inputs["b"][...] = 0, 8
    return layer, inputs


@pytest.mark.parametrize(("cancelling", "next_dy"), [(5000, 0), (3000, 65200)])
def test_an_overflow_of_a_hidden_gradient_bears_on_all_earlier_steps(cancelling, next_dy):
    layer, inputs = linear_rnn()
    inputs["w_h"][0, 1:5], inputs["b"][1:5] = (10, 10, -10, -10), 300
    inputs["dy"][20, 0, 1:5], inputs["dy"][19, 0, 0] = cancelling, next_dy
    dx = expected(layer, inputs)["dx"]
    assert np.isinf(dx.threshold[:20, 0]).all()
    assert np.isfinite(dx.threshold[20:]).all()


def test_a_hidden_state_that_drifts_to_an_overflow_stays_unjudged():
    layer = Layer("lstm", *SIZES, no_input_weights=True, omit=("b",), **LINEAR)
    inputs = {name: 0 * array for name, array in generate(layer, "scaled", 0).items()}
    forget = gate(layer, inputs["x"], "forget")
    forget[:30], forget[30:], inputs["c0"][0, 0] = 1, 0.5, 64500
    c_last = expected(layer, inputs, kernel=lambda *call: {})["c_last"]
    assert np.isinf(c_last.threshold[0, 0])


def test_the_steps_after_a_total_overflow_go_at_once(monkeypatch):
    layer, inputs = linear_rnn()
    inputs["w_h"][...], inputs["dy"][-2:] = 1 / 32, 60000
    single_steps = calls_of(monkeypatch, Scan, "_one_step")
    quick = expected(layer, inputs)
    assert np.isinf(quick["dx"].threshold[:30]).all()
    assert 0 < len(single_steps) <= 7
    step_by_step(monkeypatch)
    assert_alike(quick, expected(layer, inputs))


def test_a_nan_that_only_the_output_has_does_not_slow_the_backward_pass(monkeypatch):
    layer = Layer("lstm", *SIZES, phase="all", variable_time_steps=(40, 0, 9))
    inputs, kernel = generate(layer, "scaled", 0), changed(run, h=setting(np.s_[5:], np.nan))
    drifts = calls_of(monkeypatch, Scan, "_drifted")
    quick = expected(layer, inputs, kernel)
    assert sum(scan.course.backward for scan, *_ in drifts) == 6
    step_by_step(monkeypatch)
    assert_alike(quick, expected(layer, inputs, kernel))


def test_a_hidden_gradients_product_is_budgeted_once(monkeypatch):
    layer = Layer("rnn", *SIZES, no_input_weights=True, phase="bwd")
    budgeted = calls_of(monkeypatch, products, "matrix_product")
    expected(layer, generate(layer, "scaled", 0))
    assert len(budgeted) == 6 + 6 + 1  # each span forward and back, and the last for dh0


@pytest.mark.parametrize("data_type", ["half", "float"])
def test_a_peak_is_passed_over_only_where_it_cannot_matter(data_type, monkeypatch):
    layer = Layer("rnn", 2, 3, 5, 256, activation="relu", data_type=data_type, phase="bwd")
    inputs = generate(layer, "scaled", 0)
    inputs["dy"][...], inputs["b"][...], inputs["h0"][...] = 1, 8, 0
    inputs["w_h"][...] = np.repeat([1, -1], 128) / 512  # each sum climbs, and falls back
    quick = expected(layer, inputs)
    monkeypatch.setattr(products.Matrix, "errs_by_at_least", lambda *arguments: False)
    assert_alike(quick, expected(layer, inputs))
