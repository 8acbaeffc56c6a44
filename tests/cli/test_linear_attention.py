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


def test_an_infinite_input_is_named_as_the_cause_of_no_verdict(load):
    inputs = generate(LAYER, "scaled", 1)
    inputs["g"][2, 0, 0] = -np.inf
    result = load(inputs)
    assert result.code == 3
    assert "each NaN and infinity in g with" in result.err


def test_a_narrow_state_is_named_as_the_cause_of_no_verdict(load):
    inputs = generate(LAYER, "scaled", 1)
    inputs["v"] = inputs["v"].astype(np.float32) * 1e6  # the state overflows half
    result = load(inputs, "--data-type float --state-type half")
    assert result.code == 3
    assert "use a wider type" in result.err


def test_a_suite_that_is_asked_for_its_cases_by_name_points_to_the_cell(cli):
    result = cli("suite --list --exclude mix --name linear-attention/half/fwd/plain")
    assert result.code == 2 and "add --cell linear-attention" in result.err


@pytest.mark.parametrize("command", ["rnn", "lstm", "gru", "train"])
def test_the_other_helps_list_nothing_of_it(cli, command):
    listed = "".join(cli(f"{command} --help-all").out.split())
    assert "junk-padding" in listed
    for word in ("strong-decay", "repeated-keys", "large-beta", "outliers", "--chunk-size"):
        assert word not in listed


def test_its_help_lists_only_what_can_matter(cli):
    listed = "".join(cli("linear-attention --help-all").out.split())
    assert "strong-decay" in listed and "--data-setscaled|extreme" in listed
    for word in ("identity", "nan,", "no-dc-last", "weight", "activation", "orh0"):
        assert word not in listed


def test_load_names_the_flag_that_gives_a_state_its_type(load):
    inputs, flags = generate(LAYER, "scaled", 1), "--data-type float --state-type half"
    assert "rounded s0 to half, the --state-type" in load(inputs, flags).err
    assert "use a wider --state-type" in load(inputs | {"s0": inputs["s0"] * 1e6}, flags).err
