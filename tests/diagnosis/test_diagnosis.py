"""Every planted fault is caught, and named if it has a name."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.score import DIAGNOSES
from examples.numpy_kernel import run
from rnn_harness import Layer, verify
from rnn_harness.device.faults import FAULTS

LAYER = "--sequence-size 6 --batch-size 3 --input-size 40 --output-size 20 --phase all"
NEEDS = {
    "reset-after": "gru",
    "invert-update": "gru",
    "ignore-lengths": "lstm --variable-time-steps 5,0,2",
    "ignore-reverse": "lstm --reverse",
    "half-partials": "lstm --data-set cancelling",
    "half-accumulators": "lstm --data-type float",
    "half-operands": "lstm --data-type float",
    "bfloat16-state": "lstm --data-type float",
}


def test_there_are_faults_of_every_kind():
    assert len(FAULTS) >= 20
    assert {"forward", "backward", "weight update", "precision"} <= {
        f.kind for f in FAULTS.values()
    }


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_rightly_named(cli, fault):
    line = f"{NEEDS.get(fault, 'lstm')} {LAYER} --tiles-per-ipu 8 --json -"
    assert cli(line).code == 0
    result = cli(f"{line} --inject-fault {fault}")
    assert result.code == 1
    named = [text for text in result.json["diagnosis"] if text.startswith("matches if")]
    assert bool(named) == (fault in DIAGNOSES)
    assert all(any(words in text for words in DIAGNOSES[fault]) for text in named)


def test_a_fault_that_would_change_nothing_is_refused(cli):
    result = cli("--sequence-size 3 --inject-fault halve-dx")
    assert result.code == 2
    assert "needs --phase bwd" in result.err


def test_the_faults_can_be_listed(cli):
    listing = cli("--inject-fault list").out
    assert all(name in listing for name in FAULTS)


def changing_outputs(name, change):
    def kernel(layer, inputs):
        outputs = run(layer, inputs)
        return outputs | {name: change(outputs[name])}

    return kernel


def changing_inputs(name, change):
    return lambda layer, inputs: run(layer, inputs | {name: change(inputs[name])})


def through_the_padding(layer, inputs):
    valid = np.arange(layer.sequence_size)[:, None] < inputs.pop("lengths")
    return {"h": np.where(valid[..., None], run(layer, inputs)["h"], 0)}


def spoilt(index):
    def change(h):
        h[index] += 0.25
        return h

    return change


RAGGED = {"variable_time_steps": (4, 1, 0, 3)}


@pytest.mark.parametrize(
    ("kernel", "settings", "words"),
    [
        (through_the_padding, RAGGED | {"reverse": True}, "whole padded sequence is reversed"),
        (changing_inputs("lengths", lambda n: np.minimum(n + 1, 5)), RAGGED, "one step too many"),
        (changing_outputs("h", lambda h: h[::-1]), {"reverse": True}, "stored in reversed order"),
        (changing_outputs("h", lambda h: h * 1.5), {}, "constant factor of 1.5"),
        (changing_inputs("w_x", lambda w: w.reshape(w.shape[::-1]).T), {}, "w_x is read as if"),
        (changing_inputs("dc_last", np.zeros_like), {"phase": "all"}, "dc_last is ignored"),
        (
            lambda layer, inputs: run(replace(layer, activation="relu"), inputs),
            {},
            "activation is relu",
        ),
        (changing_outputs("h", spoilt(np.s_[:, 2])), {}, "only in row 2"),
        (
            changing_outputs("dx", spoilt(np.s_[..., -3:])),
            {"phase": "bwd"},
            "only in the last 3 units",
        ),
        (changing_outputs("h", spoilt(np.s_[3:])), {}, "in every step from 3 on"),
    ],
)
def test_a_users_mistake_gets_one_explanation(kernel, settings, words):
    report = verify(kernel, Layer("lstm", 5, 4, 8, 9, **settings))
    assert len(report.diagnosis) == 1
    assert words in report.diagnosis[0]


def test_noise_gets_no_diagnosis():
    noise = np.random.default_rng(0).normal
    report = verify(
        changing_outputs("h", lambda h: h + noise(0, 0.1, h.shape)), Layer("lstm", 5, 4)
    )
    assert (report.verdict, report.diagnosis) == ("fail", [])


def test_a_narrow_state_is_not_taken_for_a_factor_near_one(cli):
    report = cli(f"lstm {LAYER} --tiles-per-ipu 8 --inject-fault bfloat16-state --json -").json
    assert report["diagnosis"] == ["matches if h is kept in bfloat16 (--data-type bfloat16)"]
