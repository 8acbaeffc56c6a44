"""Each kind of override gives what a kernel with that mistake gives."""

import numpy as np
import pytest

from examples.numpy_kernel import NumpyKernel
from rnn_harness import Layer
from rnn_harness.data.datasets import generate, to_data_type
from rnn_harness.reference.stepwise.network import first_tape, free_running
from rnn_harness.reference.tape.overrides import (
    Gradient,
    Rule,
    Saved,
    Summed,
    Value,
    altered,
    previous,
    selected,
)
from rnn_harness.reference.tape.tape import Misfit
from rnn_harness.reference.tape.tracing import activation
from rnn_harness.spec.case import Case
from rnn_harness.verdict.expected import equations_of, precision_of
from tests.support.foreign_cells import CELLS, problem
from tests.support.gradients import assert_matches_finite_differences

LAYER = Layer("lstm", 7, 3, 4, 5, data_type="float", phase="all")
EQUATIONS, INPUTS = equations_of(LAYER), generate(LAYER, "scaled", 1)
sigmoid = activation("sigmoid")


def lstm_with(mistake):
    """A plain LSTM in float64, with one mistake."""
    t = {name: array.astype(np.float64) for name, array in INPUTS.items()}
    h, c, steps, older = t["h0"], t["c0"], [], 0
    for step, x in enumerate(t["x"]):
        c = 0 * c if mistake == "c lost" and step % 3 == 2 else c
        z = np.split(x @ t["w_x"] + h @ t["w_h"] + t["b"], 4, axis=1)
        f, i, o = (1 / (1 + np.exp(-z[k])) for k in (0, 1, 3))
        g = np.tanh(z[2])
        new = f * c + i * g
        steps.append((h, c, z, f, i, g, o, new, older))
        h, c, older = o * np.tanh(new), new, f
    dh = dc = 0
    found = {"dx": np.zeros_like(t["x"]), "dw_h": 0, "db": 0}
    for step, (h, c, z, f, i, g, o, new, older) in reversed(list(enumerate(steps))):
        dh = dh + t["dy"][step]
        squashed = np.tanh(new)
        dc = dc + dh * (1 if mistake == "no o" else o) * (1 - squashed**2)
        dc = 0 * dc if mistake == "dc cut" and step % 2 else dc
        slope = {"slope at z": 1 - z[2] ** 2, "sigmoid's slope": g * (1 - g)}.get(mistake, 1 - g**2)
        df = dc * (new if mistake == "new c" else c) * f * (1 - f)
        dz = np.hstack([df, dc * g * i * (1 - i), dc * i * slope, dh * squashed * o * (1 - o)])
        found["dx"][step] = dz @ t["w_x"].T
        found["dw_h"] += (o * squashed if mistake == "new h" else h).T @ dz
        found["db"] += dz[: 1 if mistake == "db of one row" else None].sum(axis=0)
        dh = dz @ (2 * t["w_h"] if mistake == "w_h doubled" else t["w_h"]).T
        dc = dc * {"dropped": 0, "negated": -f}.get(mistake, f)
        dc = dc / f * older if mistake == "older f" else dc
    return found | {"dh0": dh, "dc0": dc}


def path(operand, node=None):
    (found,) = (
        each
        for each in first_tape(EQUATIONS, INPUTS).paths
        if each.operand == operand and node in (None, each.node)
    )
    return found


def unless(holds):
    return lambda value, scope: value * (1 - scope.where(holds, value))


MISTAKES = {
    "c lost": Value("c_before", unless(lambda at: at.step % 3 == 2)),
    "dc cut": Gradient("c", unless(lambda at: at.step % 2)),
    "dropped": Rule(path("c_before"), lambda way: None),
    "negated": Rule(path("c_before"), lambda way: -way.usual),
    "no o": Rule(path("squashed", "h"), lambda way: way.gradient),
    "older f": Rule(path("c_before"), lambda way: way.gradient * previous(way.factor)),
    "slope at z": Rule(path("z_cell"), lambda way: way.gradient * (1 - way.operand * way.operand)),
    "sigmoid's slope": Rule(
        path("z_cell"), lambda way: way.gradient * way.result * (1 - way.result)
    ),
    "new c": Saved("c_before", lambda old, scope: scope["c"]),
    "new h": Saved("h_before", lambda old, scope: scope["h"], only_for="w_h"),
    "w_h doubled": Saved("w_h", lambda old, scope: altered(old, lambda w: 2 * w)),
    "db of one row": Summed("b", lambda at: at.row == 0),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_override_matches_its_mistake(mistake):
    faulty, case = lstm_with(mistake), Case(LAYER)
    if mistake == "c lost":  # the kernel's gradient passes where its state did not
        faulty = {"dx": faulty["dx"][-2:]}
    exact = free_running(EQUATIONS, INPUTS, [MISTAKES[mistake]])
    for overrides, matches in (([MISTAKES[mistake]], True), ([], False)):
        found = EQUATIONS.expectations(INPUTS, precision_of(case), overrides=overrides)
        errors = (np.abs(found[n].value[-len(a) :] - a) for n, a in faulty.items())
        budgets = (found[n].threshold[-len(a) :] for n, a in faulty.items())
        assert all((e <= b).all() for e, b in zip(errors, budgets, strict=True)) == matches
    for name, array in faulty.items():
        np.testing.assert_allclose(exact[name][-len(array) :], array, atol=1e-12, err_msg=name)


def test_gradients_follow_a_changed_value():
    equations, inputs = problem("min-gru")
    overrides = [
        Value("h_before", unless(lambda at: at.step == 2)),
        Value(
            "h", lambda h, scope: selected(scope.where(lambda at: at.row, h), h, scope["update"])
        ),
        Value("update", lambda old, scope: sigmoid(old * scope["h_before"])),
    ]
    assert_matches_finite_differences(equations, inputs, overrides)


def test_a_step_may_use_the_value_of_the_step_before():
    equations, inputs = problem("min-gru")
    late = free_running(equations, inputs, [Value("x", lambda x, scope: previous(x))])
    shifted = np.concatenate([0 * inputs["x"][:1], inputs["x"][:-1]])
    np.testing.assert_allclose(late["h"], free_running(equations, inputs | {"x": shifted})["h"])


def test_time_differs_from_the_step_in_a_reversed_row():
    equations, inputs = problem("min-gru")
    equations, inputs["lengths"] = equations._replace(reverse=True), np.array([5, 3, 1])
    for holds, times in (
        (lambda at: at.time == 0, [0, 0, 0]),
        (lambda at: at.step == 0, [4, 2, 0]),
    ):
        h = free_running(equations, inputs, [Value("h", unless(holds))])["h"]
        assert np.abs(h).sum(axis=-1).argmin(axis=0).tolist() == times


def test_a_state_may_be_narrowed_now_and_then():
    class Narrowing(NumpyKernel):
        calls = 0

        def lstm(self, xw, states, w):
            (h, c), self.calls = states, self.calls + 1
            return super().lstm(xw, [h, to_data_type(c, "bfloat16") if self.calls == 4 else c], w)

    def fits(step):
        def narrowed(c, scope):
            rounded = altered(c, lambda array: to_data_type(array, "bfloat16"))
            return selected(scope.where(lambda at: at.step == step, c), rounded, c)

        precision, overrides = precision_of(Case(LAYER)), [Value("c_before", narrowed)]
        h = EQUATIONS.expectations(INPUTS, precision, outputs, overrides=overrides)["h"]
        return (np.abs(h.value - outputs["h"]) <= h.threshold).all()

    outputs = Narrowing()(LAYER, INPUTS)
    assert fits(3)
    assert not fits(4)


def test_a_tape_lists_its_names_and_paths():
    tape = first_tape(EQUATIONS, INPUTS)
    assert {"x", "w_h", "c_before", "forget", "z_forget", "c", "h"} <= set(tape.named)
    assert path("c_before") == ("forget * c_before", 1, "c_before", "product", "", "forget")
    assert path("z_forget") == ("forget", 0, "z_forget", "function", "sigmoid", "")


@pytest.mark.parametrize("name", CELLS)
def test_dropping_any_path_of_any_cell_shows(name):
    equations, inputs = problem(name)
    exact, paths = free_running(equations, inputs), first_tape(equations, inputs).paths
    assert len({(path.node, path.which) for path in paths}) == len(paths) > 8
    for path in paths:
        faulty = free_running(equations, inputs, [Rule(path, lambda way: None)])
        assert not all(np.allclose(faulty[tensor], exact[tensor]) for tensor in exact), path


def test_an_override_of_another_shape_is_refused():
    with pytest.raises(Misfit):
        free_running(EQUATIONS, INPUTS, [Saved("forget", lambda old, scope: scope["z"])])


def test_an_override_of_nothing_is_refused():
    with pytest.raises(Misfit, match="forgot"):
        free_running(EQUATIONS, INPUTS, [Value("forgot", lambda old, scope: old)])
