"""Linear attention through the command line: what is judged, and what the messages say."""

import numpy as np
import pytest

from rnn_harness import Layer
from rnn_harness.data.datasets import generate
from rnn_harness.verdict.expected import exact_results

LAYER = Layer("linear-attention", 5, 2, key_size=3, value_size=4, phase="all")


@pytest.fixture
def load(cli, tmp_path):
    """Judges the exact results of these inputs, after a change to the outputs."""

    def run(inputs, flags="", change=lambda outputs: {}):
        outputs = exact_results(LAYER, inputs)
        np.savez(tmp_path / "a.npz", **inputs, **outputs | change(outputs))
        return cli(f"linear-attention {flags} --load", tmp_path / "a.npz")

    return run


@pytest.mark.parametrize("name", ["s_last", "ds0"])
def test_a_tolerance_also_judges_the_states(load, name):
    inputs = generate(LAYER, "scaled", 1)
    assert load(inputs, "--verdict tolerance").code == 0
    assert load(inputs, "--verdict tolerance", lambda outputs: {name: outputs[name] + 1}).code == 1
