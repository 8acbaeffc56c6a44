"""One fault's causes agree with each other, and with their commands."""

from types import SimpleNamespace

import pytest

from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.reports.wording import diagnosis_of
from rnn_harness.spec.case import Case
from rnn_harness.suite.failures.causes import find_causes
from rnn_harness.suite.failures.investigate import Failed
from tests.diagnosis.test_trusted_advice import no_step_sees_the_last
from tests.support import mistaken_kernels as k


def causes_of(kernel, layers, shrink):
    def run(case, fresh=False, diagnose=False):
        return check_kernel(case, kernel, diagnose=diagnose)

    runner = SimpleNamespace(run=run, refreshes_cheaply=lambda case: True)
    found = (run(Case(layer, data_set=("scaled",))).findings for layer in layers)
    return list(find_causes(runner, ([Failed.of(*each) for each in enumerate(found)], shrink)))


def test_a_shrunk_case_says_what_its_cause_does():
    (cause,) = causes_of(no_step_sees_the_last, [Layer("gru", 4, 2, 8, 8)], shrink=True)
    again = check_kernel(cause.smallest.case, no_step_sees_the_last).findings
    assert again.case.layer.output_size == 1
    words = "matches if every step starts from h0: h is not carried on"
    assert diagnosis_of(cause.smallest) == diagnosis_of(again) == [words]


@pytest.mark.parametrize(("ripple", "is_one_fault"), [(3e-6, True), (1e-2, False)])
def test_a_named_mistake_silences_another_causes_near_miss(ripple, is_one_fault):
    """Only the smaller ripple lies within what the named declaration allows."""
    forward = Layer("rnn", 4, 2, 8, 8, "float", activation="tanh")
    backward = Layer("rnn", 4, 2, 8, 9, "float", activation="tanh", phase="all")

    def kernel(layer, inputs):
        if layer.phase == "fwd":
            return k.InexactActivations(ripple=ripple / 2)(layer, inputs)
        results = k.NarrowsTheOperands("half")(layer, inputs)
        return results | {"h": k.correct(layer, inputs)["h"]}

    (alone,) = causes_of(kernel, [forward], shrink=False)
    assert alone.smallest.near_miss
    named, silenced = causes_of(kernel, [forward, backward], shrink=False)
    assert "(--operand-type tf32)" in diagnosis_of(named.smallest)[0]
    assert diagnosis_of(silenced.smallest) == diagnosis_of(silenced.first) == []
    assert (silenced.signature == named.signature) == is_one_fault
