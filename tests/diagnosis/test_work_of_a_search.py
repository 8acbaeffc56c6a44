"""A search judges parts of a long case, and the whole only to confirm. Sweeps are counted."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.failing import faults_of, own_cell, reading, writing
from examples import int8
from examples.numpy_kernel import run
from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import data_of, generate
from rnn_harness.data.packing import Run
from rnn_harness.diagnosis import screening
from rnn_harness.diagnosis.guesses.chunk_edges import edge_guesses, narrow_state_guesses
from rnn_harness.diagnosis.hypothesis import Guess
from rnn_harness.diagnosis.objections import Objection
from rnn_harness.diagnosis.search import evidence_of
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reference.stepwise import network
from rnn_harness.reference.stepwise.network import Equations
from rnn_harness.reports.wording import diagnosis_of
from rnn_harness.spec.case import Case, DeviceOptions
from rnn_harness.spec.findings import Finding
from rnn_harness.verdict.judge import judge
from tests.support.paths import ROOT

STEPS = 100
LONG = Layer("gru", STEPS, 3, 8, 8, "float", phase="all")
FAULTS = faults_of(LONG)
LARGE = Layer("gru", 32, 32, 8, 64, "float", phase="all")  # just large enough to be judged in parts
STACKED = Layer("gru", 32, 8, 8, 32, "float", num_layers=2, bidirectional=True)


@pytest.fixture
def budgets():
    """The phase, steps and rows of each budget that the search worked out."""
    return []


@pytest.fixture
def free_runs(monkeypatch):
    """The phase, steps and rows of each run without a budget."""
    runs, run_network = [], network._Network.run

    def counted(self):
        if not self.precision:
            runs.append((self.equations.phase, self.steps, self.rows))
        return run_network(self)

    monkeypatch.setattr(network._Network, "run", counted)
    return runs


def count_budgets(monkeypatch, budgets):
    expectations = Equations.expectations

    def counted(self, inputs, *more, **settings):
        budgets.append((self.phase, *inputs["x"].shape[:2]))
        return expectations(self, inputs, *more, **settings)

    monkeypatch.setattr(Equations, "expectations", counted)


@pytest.fixture
def searched(monkeypatch, budgets):
    """Returns the diagnosis, and how many budgets of the whole case the search worked out."""

    def search(fault, layer=LONG, kernel=run):
        outcome = check_kernel(Case(layer), partial(fault, kernel), diagnose="later")
        count_budgets(monkeypatch, budgets)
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
    assert searched(noise, layer, find_kernel(name)) == ("", 1)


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


def test_mistakes_in_a_sum_share_one_pass(searched, free_runs):
    assert searched(FAULTS["noise in a weight gradient"])[0] == ""
    assert free_runs.count(("all", STEPS, 3)) == 2  # for the listed guesses, and for the slips


def test_a_right_trace_rules_out_mistakes_in_the_steps(free_runs):
    case = Case(LONG, DeviceOptions(inject_fault="skip-first-step"))
    found = check_kernel(case, SimulatedDevice(case)).findings
    assert diagnosis_of(found) == ["matches if dw_x leaves out step 0"]
    assert free_runs.count(("all", STEPS, 3)) == 1


def test_a_right_output_rules_out_narrow_weights(searched, free_runs, monkeypatch):
    monkeypatch.chdir(ROOT)
    layer, name = own_cell("min_gru", (64, 16, 32, 32))
    searched(faults_of(layer)["noise in a weight gradient"], layer, find_kernel(name))
    assert free_runs.count(("all", 64, 16)) == 2


def test_a_large_case_confirms_a_near_miss_in_all_phases_only_on_its_own_runs(searched, budgets):
    said, _ = searched(FAULTS["a near miss"], LARGE)
    assert "--operand-type tf32" in said
    assert budgets.count(("all", 32, 32)) == 2 * said.count("with --")


def test_a_large_case_judges_some_rows_of_a_gradient_in_its_further_calls(searched, budgets):
    said, whole = searched(FAULTS["a backward mistake"], LARGE)
    assert "dy is read in reversed" in said and whole == 2 and budgets.count(("bwd", 32, 8)) == 2


@pytest.mark.parametrize("fault", ["a backward mistake", "a near miss"])
def test_a_large_cases_further_calls_still_refute_advice(searched, fault):
    faults = iter([FAULTS[fault]] * 2)  # for the two data sets
    later = FAULTS["noise in a gradient" if "backward" in fault else "noise in the output"]
    said, _ = searched(lambda *call: next(faults, later)(*call), LARGE)
    assert "matches if" not in said and "near miss" not in said


def test_an_answer_about_declarations_also_settles_tighter_or_looser_ones():
    asked = []

    def fails(way):
        asked.append(way)
        return way.get("activation_error", 0) < 0.001 and way.get("operand_type") != "bfloat16"

    objects = Objection(fails)
    assert objects({"activation_error": 1e-4, "operand_type": "tf32"})
    assert not objects({"operand_type": "bfloat16"})
    assert objects({"activation_error": 1e-5}) and objects({"operand_type": "tf32"})
    assert not objects({"operand_type": "bfloat16", "rounding": "stochastic"})
    assert len(asked) == 2
    assert objects({"activation_error": 2e-4}) and len(asked) == 3


def test_declarations_are_first_put_to_the_row_that_refuted_others(monkeypatch, budgets):
    case, runs = Case(LARGE), []
    for data, inputs in data_of(case):
        runs.append(Run(data, inputs, FAULTS["slight noise"](run, LARGE, inputs)))
    symptom = evidence_of(case, [], runs, judge(case, runs[0]).first_failure).objections.symptom
    count_budgets(monkeypatch, budgets)
    assert symptom({"activation_error": 1e-6}) and symptom({"activation_error": 1e-5})
    assert budgets == [("fwd", 32, 32), ("fwd", 32, 1)]


def test_a_slight_error_in_stacked_directions_gives_few_guesses_a_budget(searched, budgets):
    searched(FAULTS["slight noise"], STACKED)
    assert len(budgets) <= 60


@pytest.mark.parametrize(("steps", "rows"), [(20, 8), (4, 20)])
def test_stacked_directions_are_screened_with_batch_and_time_swapped(searched, steps, rows):
    """That guess is made only where no initial state fixes the rows."""
    layer = replace(STACKED, sequence_size=steps, batch_size=rows, omit=("h0",))
    assert "a near miss" in searched(FAULTS["a near miss"], layer)[0]


def test_a_right_gradient_of_stacked_directions_is_judged_on_a_whole_row(searched, free_runs):
    layer = replace(STACKED, sequence_size=64, phase="all")
    assert "factor of 0.5" in searched(FAULTS["a mistake in a weight gradient"], layer)[0]
    assert free_runs.count(("all", 64, 8)) == 1


@pytest.mark.parametrize("shown", [False, True])
def test_a_state_is_tried_as_returned_narrow_only_if_it_is(shown):
    def faulty(layer, inputs):
        h = FAULTS["slight noise"](run, layer, inputs)["h"]
        if shown:
            h[3::4, :, :32], h[::4, :, 32:] = (
                each.astype(np.float16) for each in (h[3::4, :, :32], h[::4, :, 32:])
            )
        return {"h": h}

    case, inputs = Case(STACKED), generate(STACKED, "scaled", 0)
    runs = [Run("scaled", inputs, faulty(STACKED, inputs))]
    symptom = evidence_of(case, [], runs, judge(case, runs[0]).first_failure).symptom
    guesses = (*edge_guesses(symptom), *narrow_state_guesses(symptom))
    tried = [g.mistake.details for g in guesses if g.apply(symptom.call).edges.shown]
    assert {(each["type"], each["sizes"][0]) for each in tried} == (
        {("half", size) for size in (4, 8, 16)} if shown else set()
    )


def test_a_row_is_run_once_however_many_windows_grow(monkeypatch, free_runs):
    case, inputs = Case(LONG), generate(LONG, "scaled", 0)
    runs = [Run("scaled", inputs, FAULTS["noise in the output"](run, LONG, inputs))]
    evidence = evidence_of(case, [], runs, judge(case, runs[0]).first_failure)
    growing = screening._Seen(wrong=False, grows=True, certain=set(), clear=set())
    monkeypatch.setattr(screening.Screen, "_judge", lambda *window: growing)
    evidence.ruled_out(evidence.symptom.call.with_layer(activation="sigmoid"), by_values=True)
    assert 1 <= free_runs.count(("fwd", STEPS, 1)) <= 2  # the first wrong row, and the worst
