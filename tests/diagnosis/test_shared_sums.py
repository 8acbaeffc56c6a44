"""Slips in a weight gradient's sum give the same values in one shared pass as each in its own."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.failing import own_cell
from rnn_harness import Layer
from rnn_harness.data.datasets import generate
from rnn_harness.diagnosis.hypothesis import Hypothesis
from rnn_harness.diagnosis.shared_sums import shared_sums
from rnn_harness.diagnosis.slips.backward import backward_slips
from rnn_harness.diagnosis.slips.step_graph import StepGraph
from rnn_harness.reference.tape.overrides import Summed
from rnn_harness.reference.tape.tape import Misfit
from rnn_harness.spec.tensors import Role, having
from tests.support.paths import ROOT

GRU = Layer("gru", 5, 3, 4, 4, "float", phase="all")
LAYERS = {
    "stacked": lambda: replace(GRU, num_layers=2, bidirectional=True),
    "ragged": lambda: replace(GRU, reverse=True, variable_time_steps=(5, 0, 3)),
    "peepholes": lambda: Layer("lstm", 5, 3, 4, 4, "float", phase="all", peepholes=True),
    "a user's cell": lambda: own_cell("layer_norm_lstm", (5, 3, 4, 4))[0],
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_shared_pass_changes_no_value(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    layer = LAYERS[name]()
    inputs = generate(layer, "scaled", 0)
    call = Hypothesis(layer, "scaled", inputs, {}, inputs, 0)
    slips = list(backward_slips(StepGraph(call)))
    for tensor in list(having(layer, Role.PARAMETER, backward=True).values())[:4]:
        tries = [each.overrides for each in slips if tensor.slot.stem in each.only_for]
        others = [each.overrides for each in slips if not each.only_for]
        shared = shared_sums(call, tensor, [(), *tries, *others])
        assert list(shared) == [(), *tries]
        for overrides, values in shared.items():
            try:
                alone = call.free_running(overrides)[tensor.name]
            except Misfit:
                alone = np.full(tensor.shape, np.nan)
            np.testing.assert_allclose(values, alone, atol=1e-12)


@pytest.mark.parametrize(("steps", "rows", "shares"), [(4, 2, False), (128, 32, True)])
def test_weights_that_dwarf_the_sequences_get_no_stack_of_gradients(steps, rows, shares):
    layer = Layer("rnn", steps, rows, 8, 512, "float", phase="all")
    inputs = generate(layer, "scaled", 0)
    call = Hypothesis(layer, "scaled", inputs, {}, inputs, 0)
    tries = [(Summed(None, lambda at, n=n: at.time != n),) for n in range(9)]
    tensor = having(layer, Role.PARAMETER, backward=True)["dw_h"]
    assert list(shared_sums(call, tensor, tries)) == (tries if shares else [])
