"""A search judges parts of a long case, and the whole only to confirm. Sweeps are counted."""

from functools import partial

import numpy as np
import pytest

from benchmarks.failing import faults_of, own_cell, reading, writing
from examples import int8
from examples.numpy_kernel import run
from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import data_of
from rnn_harness.data.packing import Run
from rnn_harness.diagnosis.hypothesis import Guess
from rnn_harness.diagnosis.search import evidence_of
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.reference.stepwise.network import Equations
from rnn_harness.reports.wording import diagnosis_of
from rnn_harness.spec.case import Case
from rnn_harness.spec.findings import Finding
from rnn_harness.verdict.judge import judge
from tests.support.paths import ROOT

STEPS = 100
LONG = Layer("gru", STEPS, 3, 8, 8, "float", phase="all")
FAULTS = faults_of(LONG)


@pytest.fixture
def budgets():
    """The phase, steps and rows of each budget that the search worked out."""
    return []


@pytest.fixture
def searched(monkeypatch, budgets):
    """Returns the diagnosis, and how many budgets of the whole case the search worked out."""
    expectations = Equations.expectations

    def counted(self, inputs, *more, **settings):
        budgets.append((self.phase, *inputs["x"].shape[:2]))
        return expectations(self, inputs, *more, **settings)

    def search(fault, layer=LONG, kernel=run):
        outcome = check_kernel(Case(layer), partial(fault, kernel), diagnose="later")
        monkeypatch.setattr(Equations, "expectations", counted)
        outcome.search()
        whole = [each[1:] for each in budgets].count((layer.sequence_size, layer.batch_size))
        return " ".join(diagnosis_of(outcome.findings)), whole

    return search


@pytest.mark.parametrize(
    ("fault", "words", "most"),
    [
        ("a forward mistake", "the bias b is ignored", 4),
        ("a backward mistake", "dy is read in reversed", 4),
        ("a mistake in a weight gradient", "dw_x is multiplied by a constant factor of 0.5", 2),
        ("noise in the output", "", 0),
        ("NaN", "are all NaN or infinite", 0),
    ],
)
def test_only_the_right_guess_is_judged_on_the_whole(searched, fault, words, most):
    said, whole = searched(FAULTS[fault])
    assert words in said and ("matches if" in said) == (most > 0) and whole <= most


def test_a_near_miss_is_judged_in_all_phases_only_to_confirm_it(searched, budgets):
    layer = Layer("lstm", 32, 8, 64, 64, "float", phase="all")
    said, _ = searched(FAULTS["a near miss"], layer)
    assert "the run passes with --operand-type tf32." in said
    assert budgets.count(("all", 32, 8)) == 4  # two data sets, and two further calls


def test_no_option_is_tried_alone_once_the_loosest_declarations_fail(searched, monkeypatch):
    monkeypatch.chdir(ROOT)
    layer, name = own_cell("min_gru", (64, 16, 128, 128))
    noise = faults_of(layer)["noise in a weight gradient"]
    assert searched(noise, layer, find_kernel(name)) == ("", 2)


def test_a_nan_needs_no_budget_to_rule_a_guess_out(searched, budgets):
    said, _ = searched(FAULTS["NaN"])
    assert "are all NaN or infinite" in said and len(budgets) <= 10


def test_a_guess_that_leaves_a_wrong_call_alone_gets_no_new_budget(monkeypatch):
    case, runs = Case(LONG), []
    for data, inputs in data_of(case):
        runs.append(Run(data, inputs, FAULTS["noise in the output"](run, LONG, inputs)))
    evidence = evidence_of(case, [], runs, judge(case, runs[0]).first_failure)

    def only_later_calls(call):
        return call.with_tensors(["b"], np.zeros_like) if call.previous else call

    monkeypatch.delattr(Equations, "expectations")
    assert evidence.symptom.call.previous
    assert not evidence.holds(Guess(Finding("stale-weights"), only_later_calls))


def test_a_fault_that_needs_the_late_steps_is_still_named(searched):
    def forgetting(run, layer, inputs):
        kept = (np.arange(STEPS) < STEPS - 1)[:, None, None]
        return run(layer, inputs) | {"dw_x": dw_x_of(run, layer, inputs, kept)}

    def dw_x_of(run, layer, inputs, kept):
        outputs = run(layer, inputs)
        dz = outputs["dx"] @ np.linalg.pinv(inputs["w_x"].T.astype(np.float64))
        return np.einsum("sbi,sbg->ig", inputs["x"] * kept, dz).astype(np.float32)

    # With more inputs than gates, dx gives dz away.
    layer = Layer("rnn", STEPS, 3, 64, 4, "float", phase="all", activation="tanh")
    case = Case(layer, data_set=("scaled",))
    found = check_kernel(case, partial(forgetting, run)).findings
    assert [mistake.kind for mistake in found.mistakes] == ["lacks-last-step"]


def test_a_failure_on_saturated_data_alone_is_screened_on_the_other(searched):
    def faulty(run, layer, inputs):
        saturated = np.abs(inputs["w_h"]).max() > 0.7  # those of `scaled` are smaller
        return writing("h_last", lambda h: h + np.c_[[0, saturated, 0]])(run, layer, inputs)

    said, whole = searched(faulty, Layer("gru", STEPS, 3, 8, 8, "float"))
    assert said.endswith("h_last lie only in row 1") and whole <= 12


def test_an_int8_layer_is_screened_with_the_range_of_all_its_steps(searched):
    layer = Layer("lstm", 40, 3, 8, 8, "float", int8="onnxruntime")
    said, whole = searched(reading("b", np.zeros_like), layer, int8.correct)
    assert said == "matches if the bias b is ignored" and whole <= 6
