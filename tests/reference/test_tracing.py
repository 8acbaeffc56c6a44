"""A step on traced values gives what it gives on numpy's arrays, or names what it cannot do."""

import math

import numpy as np
import pytest

from rnn_harness.data.datasets import to_data_type
from rnn_harness.reference.budget.precision import Precision, limits
from rnn_harness.reference.stepwise.network import Equations, free_running
from rnn_harness.reference.tape.tape import Step
from rnn_harness.reference.tape.tracing import UnsupportedOperation, activation
from tests.support.gradients import assert_matches_finite_differences

ROWS, UNITS = 3, 4
PARAMETERS = {"w": (UNITS, UNITS), "v": (UNITS,), "one": ()}

# Each is a new h, of shape (B, 4).
STEPS = {
    "arithmetic": lambda x, h, w, v, one: (2 - x) * -h / (3 + x * x) + 1 / v - (+h) / 7 * one,
    "functions": lambda x, h, w, v, one: np.log(np.exp(h) + np.sqrt(x)) - np.tanh(h * v),
    "near-one": lambda x, h, w, v, one: np.log1p(x) * np.expm1(-np.square(h)),
    "powers": lambda x, h, w, v, one: x**-0.5 + h**3 / 9 + 2**-h + x**v + np.reciprocal(x),
    "softplus": lambda x, h, w, v, one: np.logaddexp(0, x - h),
    "corners": lambda x, h, w, v, one: np.maximum(x - h, 0) + np.clip(x + h, 1.5, 2.5),
    "extremes": lambda x, h, w, v, one: np.maximum(x, h * v) - np.minimum(h, v) * np.minimum(1, x),
    "sizes": lambda x, h, w, v, one: abs(x - h) + np.abs(v - 1) * np.minimum(h - 1, 0),
    "a tie": lambda x, h, w, v, one: np.maximum(h, h) * np.maximum(x[:, :1], 0.9),
    "empty-sums": lambda x, h, w, v, one: (h + h[:, :0].sum(1)[:, None] + v[4:].sum()) * x,
    "empty-product": lambda x, h, w, v, one: h * x + np.tanh(x[:, 4:]) @ w[4:],
    "empty-piece": lambda x, h, w, v, one: np.concatenate([np.exp(x[:, :0]), h * x], 1),
    "transposed": lambda x, h, w, v, one: np.tanh(x @ w.T - h @ (w * v)),
    "shared-weights": lambda x, h, w, v, one: (x @ w - h @ w) * (h @ v)[:, None] / 9,
    "batched-matmul": lambda x, h, w, v, one: ((x[:, :, None] * h[:, None]) @ w).mean(1) / 4,
    "sums": lambda x, h, w, v, one: x * h.var(-1, keepdims=True) + v.sum() * w.mean(axis=0),
    "two-axes": lambda x, h, w, v, one: x / np.sum(h[:, None] * w, axis=(1, 2))[:, None],
    "slices": lambda x, h, w, v, one: h[:, ::-1] * x[:, :1] * w[2] + h[..., -1, None] - v[None],
    "overlap": lambda x, h, w, v, one: np.concatenate([h[:, :3] * h[:, 1:], x[:, 1::3]], 1),
    "uneven-split": lambda x, h, w, v, one: np.concatenate(np.split(h * x, [1], -1)[::-1], -1),
    "stack": lambda x, h, w, v, one: np.stack([x[:, :2], h[:, 2:]], -1).reshape(len(h), -1),
    "heads": lambda x, h, w, v, one: (h * x).reshape(-1, 2, 2).transpose(0, 2, 1).reshape(h.shape),
    "new-axis": lambda x, h, w, v, one: np.mean(np.expand_dims(h, -1) * v[:, None], -1) * x,
    "constants": lambda x, h, w, v, one: np.arange(4) / 3 * h + x @ np.eye(4)[::-1],
    "narrow-constants": lambda x, h, w, v, one: h / np.float16(3) + x - np.ones(4, np.uint8),
    "one-sided-clip": lambda x, h, w, v, one: h.clip(np.float32(0.75)) * np.clip(x, None, 1.25),
    "zeroth-power": lambda x, h, w, v, one: (0 * h) ** 0 * x,
    "blend": lambda x, h, w, v, one: h * (1 - v) + x * v,
    "no-state": lambda x, h, w, v, one: x,
    "no-input": lambda x, h, w, v, one: h,
}


def problem(new_h, **others):
    cell = Step(lambda x, h, w, v, one: {"h": new_h(x, h, w, v, one), **others})
    shapes = dict.fromkeys(("x", "dy"), (2, ROWS, UNITS)) | {"h0": (ROWS, UNITS)} | PARAMETERS
    random = np.random.RandomState(0)
    drawn = {name: random.uniform(0.5, 1.5, shape) for name, shape in shapes.items()}
    inputs = {name: to_data_type(a, "half").astype(np.float64) for name, a in drawn.items()}
    return Equations(cell, "all", ((UNITS,),), tuple(PARAMETERS)), inputs


def by_numpy(new_h, inputs, dtype):
    states = [inputs["h0"].astype(dtype)]
    for x in inputs["x"].astype(dtype):
        states.append(new_h(x, states[-1], *(inputs[name].astype(dtype) for name in PARAMETERS)))
    return np.stack(states[1:])


@pytest.mark.parametrize("name", STEPS)
def test_values_and_gradients(name):
    equations, inputs = problem(STEPS[name])
    exact = by_numpy(STEPS[name], inputs, np.float64)
    np.testing.assert_allclose(free_running(equations, inputs)["h"], exact, rtol=1e-12, atol=1e-14)
    assert_matches_finite_differences(equations, inputs)


@pytest.mark.parametrize("name", STEPS)
def test_the_budget_holds_numpys_half_and_little_more(name):
    equations, inputs = problem(STEPS[name])
    h, half = by_numpy(STEPS[name], inputs, np.float16), limits("half")
    found = equations.expectations(inputs, Precision(half, limits("float"), half, 2), {"h": h})
    assert (np.abs(h - found["h"].value) <= found["h"].threshold).all()
    assert found["h"].threshold.max() < np.abs(h).max() / 10
    assert all(np.isfinite(number.threshold).all() for number in found.values())


def fits(new_h, x, actual):
    """Whether each element of a first step in half is inside its budget."""
    equations, inputs = problem(lambda x, *others: new_h(x))
    x = np.array(x, np.float16).astype(np.float64).reshape(1, -1, UNITS)
    inputs = {name: inputs[name] for name in PARAMETERS} | {"x": x}
    outputs, half = {"h": actual(x).astype(np.float16)}, limits("half")
    precision = Precision(half, limits("float"), half, 1)
    h = equations._replace(phase="fwd").expectations(inputs, precision, outputs)["h"]
    return np.isinf(h.threshold) | (np.abs(outputs["h"] - h.value) <= h.threshold)


def in_half(value):
    return np.float16(value).astype(np.float64)


@pytest.mark.parametrize(
    ("new_h", "x", "actual"),
    [
        pytest.param(
            lambda x: x * 1e-6, np.arange(1e3, 5e3), lambda x: x * in_half(1e-6), id="a constant"
        ),
        pytest.param(
            np.exp,
            np.linspace(8, 10.5, 400),
            lambda x: 2 ** in_half(x * in_half(np.log2(np.e))),
            id="exp's scaled argument",
        ),
        pytest.param(
            np.log, np.linspace(0.99, 1.01, 40), lambda x: np.log(x) + 2**-11, id="log near 1"
        ),
        pytest.param(np.sqrt, [-1] * 4, np.zeros_like, id="outside the domain"),
    ],
)
def test_a_kernel_may_round(new_h, x, actual):
    assert fits(new_h, x, actual).all()
    assert not fits(new_h, np.abs(x), lambda x: 1.5 * new_h(x)).all()


@pytest.mark.parametrize("choose", [np.maximum, np.minimum, lambda a, b: abs(a - b)])
def test_a_kernel_may_take_either_branch_only_near_a_tie(choose):
    equations, inputs = problem(lambda x, h, w, v, one: choose(x * v, h))
    inputs = {name: a[:1] if name in ("x", "dy") else a for name, a in inputs.items()}
    gaps = np.array([[0], [2**-12], [2**-4]])  # a tie, a gap below half's rounding, and a wide one
    inputs["h0"] = inputs["x"][0] * inputs["v"] * (1 + gaps)
    other = free_running(equations, inputs | {"h0": inputs["h0"] * 0.8})["dh0"]
    half = limits("half")
    dh0 = equations.expectations(inputs, Precision(half, limits("float"), half, 1))["dh0"]
    assert (np.abs(other - dh0.value) > 0.2).all()
    assert (np.abs(other - dh0.value) <= dh0.threshold).all(axis=1).tolist() == [True, True, False]
    assert dh0.threshold[2].max() < 0.02


def test_a_maximum_inherits_only_the_error_of_a_clear_winner():
    def new_h(x):
        return np.maximum((x + 1000) - 1010, x)

    assert fits(new_h, [0.1] * 4, lambda x: x).all()
    assert not fits(new_h, [0.1] * 4, lambda x: 1.02 * x).any()


def in_place(x, h):
    h += x
    return h


@pytest.mark.parametrize(
    ("new_h", "words"),
    [
        (lambda x, h: np.sin(h), "np.sin"),
        (lambda x, h: h * (x > 0), "np.greater"),
        (lambda x, h: np.logaddexp(x, h), "np.logaddexp"),
        (lambda x, h: np.add.accumulate(h, 1), "np.add.accumulate"),
        (lambda x, h: np.einsum("bi,bi->bi", x, h), "np.einsum"),
        (lambda x, h: h.max(axis=-1), ".max"),
        (lambda x, h: h.sum(axis=1, dtype=float), "np.sum with dtype"),
        (lambda x, h: np.asarray(h), "np.asarray"),
        (lambda x, h: math.exp(h), "the math module"),
        (lambda x, h: x if h else h, "a condition"),
        (lambda x, h: h[:, [1, 0, 3, 2]], "an array as an index"),
        (lambda x, h: h[:, np.arange(4)], "an array as an index"),
        (lambda x, h: h[:, True], "True or False"),
        (lambda x, h: h + None, "None"),
        (lambda x, h: activation("softmax")(h.sum(axis=1)), "softmax along the batch axis"),
        (lambda x, h: x @ h, "@"),
        (in_place, "in place"),
        (lambda x, h: h - h.mean(), "batch axis"),
        (lambda x, h: h[::-1], "batch axis"),
        (lambda x, h: h.T, "batch axis"),
        (lambda x, h: np.split(h, 2)[0], "batch axis"),
        (lambda x, h: h.reshape(2, 2), "batch axis"),
        (lambda x, h: h * x.sum(axis=1), "batch axes"),
    ],
)
def test_what_cannot_be_recorded_is_named(new_h, words):
    with pytest.raises(UnsupportedOperation, match=words):
        free_running(*problem(lambda x, h, *parameters: new_h(x, h)))


@pytest.mark.parametrize(
    ("new_h", "others", "words"),
    [
        (lambda x, h, w, v, one: h[:, :2], {}, "changes the shape of h"),
        (lambda x, h, w, v, one: h[:, None].transpose(0, 2), {}, "needs all its 3 axes"),
        (lambda x, h, w, v, one: v, {}, "must return h"),
        (lambda x, h, w, v, one: h, {"x": 1}, "already names an argument"),
    ],
)
def test_a_step_has_to_return_its_states(new_h, others, words):
    with pytest.raises(ValueError, match=words):
        free_running(*problem(new_h, **others))
