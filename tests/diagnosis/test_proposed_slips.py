"""Slips that the tape proposes are named in kernels that know nothing of it."""

import numpy as np
import pytest

from benchmarks.planted import CELLS, GROUPS, Planted
from examples.numpy_kernel import NumpyKernel
from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import generate
from rnn_harness.diagnosis.hypothesis import Hypothesis
from rnn_harness.diagnosis.slips.backward import backward_slips
from rnn_harness.diagnosis.slips.forward import forward_slips
from rnn_harness.diagnosis.slips.step_graph import StepGraph
from rnn_harness.reference.tape.tape import Misfit
from rnn_harness.reports.sentences import word
from rnn_harness.reports.wording import diagnosis_of
from rnn_harness.spec.case import Case
from tests.support.judging import changed

SAMPLE = [each for each in GROUPS["first"] if each.cell == "rnn"][::2] + GROUPS["first"][10::9]


def diagnosis(kernel, layer):
    found = check_kernel(Case(layer), kernel).findings
    assert found.verdict == "fail"
    return diagnosis_of(found)


@pytest.mark.parametrize("cell", CELLS)
def test_the_plain_kernel_is_correct(cell):
    kernel = Planted(cell)
    assert check_kernel(Case(kernel.layer("half")), kernel).findings.verdict == "pass"


@pytest.mark.parametrize("planted", SAMPLE, ids=lambda each: f"{each.cell}: {each.wrong}")
def test_a_planted_slip_is_named_alone(planted):
    (line,) = diagnosis(planted, planted.layer("half"))
    assert line.startswith(f"matches if {planted.words}")


class NegatesTheCarry(NumpyKernel):
    def rnn(self, *operands):
        states, back = super().rnn(*operands)

        def negated(*gradients):
            dz, (dh,), found = back(*gradients)
            return dz, [-dh], found

        return states, negated


class NegatesTheState(NumpyKernel):
    def rnn(self, xw, states, w):
        return super().rnn(xw, [-states[0]], w)


@pytest.mark.parametrize("kernel", [NegatesTheCarry(), NegatesTheState()], ids=["back", "forward"])
@pytest.mark.parametrize(
    "settings",
    [
        {"reverse": True, "variable_time_steps": (9, 0, 14)},
        {"bidirectional": True, "num_layers": 2},
        {"output_all_sequence": False, "sequence_size": 5},
        {"sequence_size": 60},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_slip_is_named_in_any_layer(kernel, settings):
    sizes = {"sequence_size": 16, "batch_size": 3, "input_size": 8, "output_size": 9}
    (line,) = diagnosis(kernel, Layer("rnn", activation="tanh", phase="all", **sizes | settings))
    assert "has the wrong sign" in line
    assert "though" not in line


def test_alternatives_say_what_would_settle_them():
    planted = Planted("lstm", "sigmoid(zo)", "zo")
    lines = diagnosis(planted, planted.layer("float"))
    assert len(set(lines)) == len(lines) == 2
    assert all("one of 2 alternatives" in n and "returning gates would settle" in n for n in lines)


def test_what_a_slip_leaves_unexplained_is_said():
    planted = Planted("rnn", "1 - y * y", "1 - y")
    (line,) = diagnosis(changed(planted, db=lambda db: db + 1), planted.layer("float"))
    assert line.endswith("though that does not explain db")


def test_a_slip_in_one_direction_does_not_blame_the_other():
    def kernel(layer, inputs):
        last_row = np.arange(layer.batch_size)[:, None] == layer.batch_size - 1
        seeds = {name: inputs[name] * last_row for name in ("dy", "dh_last") if name in inputs}
        short = NumpyKernel()(layer, inputs | seeds)["dw_h_reverse"]
        return NumpyKernel()(layer, inputs) | {"dw_h_reverse": short}

    layer = Layer("rnn", 4, 3, 8, 8, "float", activation="tanh", phase="all", bidirectional=True)
    (line,) = diagnosis(kernel, layer)
    assert line.endswith("only the last row of the batch, for dw_h_reverse but not for dw_h")


def noisy(where=...):
    def change(array):
        array = array.copy()
        array[where] += np.random.default_rng(0).normal(0, 0.1, array[where].shape)
        return array

    return change


def test_noise_in_a_gradient_names_nothing_and_asks_for_dz():
    kernel = Planted("gru")
    (line,) = diagnosis(changed(kernel, dx=noisy()), kernel.layer("half"))
    assert line.startswith("no change that was tried explains dx. Returning dz would settle")


def test_a_slip_with_a_small_error_on_top_is_not_named():
    planted = Planted("rnn", "1 - y * y", "1 - y")
    (line,) = diagnosis(changed(planted, dx=lambda dx: dx + 1e-3), planted.layer("float"))
    assert not line.startswith("matches if")


def test_a_single_number_gets_its_slip_from_a_larger_case():
    planted = Planted("rnn", "1 - y * y", "1 - y")
    layer = planted.layer("half", sequence_size=1, batch_size=1, input_size=1, output_size=1)
    (line,) = diagnosis(planted, layer)
    assert "slope" in line


def test_a_fault_in_one_row_costs_no_search(monkeypatch):
    monkeypatch.setattr(Hypothesis, "free_running", None)
    kernel = Planted("lstm")
    lines = diagnosis(changed(kernel, dx=noisy(np.s_[:, 1])), kernel.layer("half"))
    assert lines == ["the wrong elements of dx lie only in row 1"]


@pytest.mark.parametrize(
    ("tensor", "where", "place"),
    [
        ("dw_h", np.s_[:, 18:], "only in the output gate"),
        ("dw_x_reverse", np.s_[:, np.r_[:6, 12:18]], "only in the forget and cell gates"),
        ("db", np.s_[9:12], "only in the input gate, only in the last 3 units"),
        ("h", np.s_[..., 6:], "only in the reverse direction"),
        ("c_last", np.s_[0], "only in the forward direction"),
    ],
)
def test_wrong_elements_are_located_by_gate_and_direction(tensor, where, place):
    layer = Layer("lstm", 2, 3, 5, 6, phase="all", bidirectional=True)
    kernel = changed(NumpyKernel(), **{tensor: noisy(where)})
    assert diagnosis(kernel, layer) == [f"the wrong elements of {tensor} lie {place}"]


@pytest.mark.parametrize(
    "settings",
    [
        {"cell": "lstm", "activation": "softmax", "omit": ("b",), "output_size": 1},
        {"cell": "gru", "with_attention": True, "activation": "gelu", "reset_after": True},
        {"cell": "rnn", "no_input_weights": True, "num_layers": 2, "bidirectional": True},
    ],
    ids=lambda settings: settings["cell"],
)
def test_every_proposal_has_words_and_runs(settings):
    layer = Layer(**{"sequence_size": 2, "batch_size": 2, "output_size": 3} | settings, phase="all")
    inputs = generate(layer, "scaled", 0)
    hypothesis = Hypothesis(layer, "scaled", inputs, {}, inputs, call=0)
    step, misfits = StepGraph(hypothesis), 0
    tried = [(hypothesis.with_layer(phase="fwd"), each) for each in forward_slips(step)]
    tried += [(hypothesis, each) for each in backward_slips(step)]
    for call, proposal in tried:
        assert word(proposal.slip)
        try:
            call.free_running(proposal.overrides)
        except Misfit:
            misfits += 1
    assert misfits < len(tried) / 4
