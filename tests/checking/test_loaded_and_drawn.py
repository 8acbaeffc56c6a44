"""A kernel's pass never rests on loaded inputs alone."""

import numpy as np
import pytest

from examples.numpy_kernel import run
from rnn_harness import Layer
from rnn_harness.checking.loaded_and_drawn import check_loaded_and_drawn
from rnn_harness.spec.case import Case
from tests.support.judging import inputs_for
from tests.support.paths import EXAMPLES

ONE_STEP = Layer("lstm", 1, 2, 8, 8, "float")


def checked(kernel, inputs):
    return check_loaded_and_drawn(Case(ONE_STEP), kernel, lambda share: None, inputs)


@pytest.mark.parametrize(("zero", "unread"), [("x", "w_x"), ("h0", "w_h"), ("c0", "c0")])
@pytest.mark.usefixtures("no_diagnosis")
def test_zeros_do_not_hide_an_operand_that_is_never_read(zero, unread):
    def careless(layer, inputs):
        return run(layer, inputs | {unread: 0 * inputs[unread]})

    found = checked(careless, inputs_for(ONE_STEP, **{zero: 0})).findings
    assert (found.verdict, found.first_failure.data) == ("fail", "drawn")
    assert {t.verdict for t in found.tensors if t.data == "loaded"} == {"pass"}


def test_a_pass_is_about_the_loaded_inputs():
    inputs = inputs_for(ONE_STEP, x=0)
    outcome = checked(run, inputs)
    assert outcome.findings.verdict == "pass" and outcome.run.inputs is inputs
    assert {tensor.data for tensor in outcome.findings.tensors} == {"loaded", "drawn"}


def test_drawn_inputs_do_not_vouch_for_loaded_ones_that_overflow():
    assert checked(run, inputs_for(ONE_STEP, x=3e38, w_x=1)).findings.verdict == "inconclusive"


def test_the_command_draws_them(cli, tmp_path):
    np.savez(path := tmp_path / "inputs.npz", **inputs_for(ONE_STEP, x=0))
    result = cli(f"lstm --load {path} --kernel {EXAMPLES / 'numpy_kernel.py'}:run --json -")
    assert {tensor["data"] for tensor in result.json["tensors"]} == {"loaded", "drawn"}
