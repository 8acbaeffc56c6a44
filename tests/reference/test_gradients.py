"""Every option's gradient: the reference against finite differences, the device against that."""

import numpy as np
import pytest

from rnn_harness.data.datasets import generate
from rnn_harness.data.packing import padded_inputs
from rnn_harness.reference.stepwise.network import free_running
from rnn_harness.spec.cells.classic import RNN_ACTIVATIONS
from rnn_harness.spec.layer import ACTIVATIONS
from rnn_harness.verdict.expected import equations_of
from tests.support.cases import case_of, widened
from tests.support.foreign_cells import CELLS, problem
from tests.support.gradients import assert_matches_finite_differences

SIZES = "--sequence-size 4 --batch-size 3 --input-size 2 --output-size 3 --phase all"
RAGGED = "--variable-time-steps {3,0,4}"
GATED = ("lstm", "gru")
FOR_EVERY_CELL = (
    RAGGED,
    f"{RAGGED} --reverse",
    f"{RAGGED} --bidirectional --num-layers 2",
    f"{RAGGED} --output-all-sequence false",
    "--no-input-weights",
    "--omit b --omit h0",
)
OPTIONS = [
    *(f"rnn --nonlinearity-type {name}" for name in RNN_ACTIVATIONS),
    *(f"{cell} {flags}" for cell in ("rnn", *GATED) for flags in FOR_EVERY_CELL),
    *(f"{cell} --activation {name} {RAGGED}" for cell in GATED for name in ACTIVATIONS),
    *(f"{cell} --recurrent-activation {name} {RAGGED}" for cell in GATED for name in ACTIVATIONS),
    "lstm --cell-order {output,cell,input,forget}",
    "lstm --omit c0",
    "gru --cell-order {cell,update,reset}",
    "gru --reset-after true",
    "gru --reset-after true --omit b_h",
    "gru --origin-mode false",
    "gru --origin-mode false --with-attention true --reset-after true",
    "gru --with-attention true --with-real-time-steps true --bidirectional --num-layers 2",
    *(f"{cell} --clip 0.7 --recurrent-bias" for cell in ("rnn", *GATED)),
    *(f"{cell} {RAGGED} --batch-first --empty-rows zero" for cell in ("rnn", *GATED)),
    "gru --clip 0.7 --reset-after true --with-attention true --batch-first",
    "gru --recurrent-activation hard_sigmoid --hard-sigmoid-slope 1/6",
    "lstm --recurrent-activation hard_sigmoid --hard-sigmoid-slope 1",
    "lstm --peepholes",
    "lstm --projection-size 2",
    "lstm --cell-clip 0.3",
    "lstm --coupled-gate forget",
    "lstm --coupled-gate input --forget-bias -1.5",
    "lstm --peepholes --projection-size 5 --clip 1 --cell-clip 0.3 --coupled-gate forget "
    f"--recurrent-bias {RAGGED} --packed --empty-rows zero --bidirectional --num-layers 2",
]


@pytest.mark.parametrize("options", OPTIONS)
def test_the_reference_matches_finite_differences(options):
    layer = case_of(f"{options} {SIZES} --data-type float --final-state-gradients").layer
    inputs = padded_inputs(layer, generate(layer, "scaled", 1))
    assert_matches_finite_differences(equations_of(layer), widened(inputs))


@pytest.mark.parametrize("options", OPTIONS)
def test_the_device_matches_the_reference(cli, options):
    result = cli(f"{options} {SIZES} --data-type float --final-state-gradients --tiles-per-ipu 4")
    assert result.code == 0, result.err


@pytest.mark.parametrize("lengths", [None, (4, 0, 5)])
@pytest.mark.parametrize("name", CELLS)
def test_a_foreign_cell_matches_finite_differences(name, lengths):
    equations, inputs = problem(name)
    if lengths:
        equations, inputs["lengths"] = equations._replace(reverse=True), np.array(lengths)
    assert_matches_finite_differences(equations, inputs)


def test_an_attention_score_of_one_has_its_true_gradient():
    layer = case_of(f"gru {SIZES} --with-attention true").layer
    inputs = widened(generate(layer, "scaled", 1))
    inputs["attention"][1:3] = 1
    assert_matches_finite_differences(equations_of(layer), inputs)


def test_a_saturated_hard_sigmoid_has_no_slope():
    layer = case_of(f"lstm {SIZES} --recurrent-activation hard_sigmoid").layer
    inputs = widened(generate(layer, "scaled", 1))
    inputs["b"][:3] = 20  # the forget gate
    assert not free_running(equations_of(layer), inputs)["db"][:3].any()
