"""A kernel that refuses a part of the cases, or is known to fail it, is still tried on the rest."""

import pytest

pytestmark = pytest.mark.usefixtures("one_job_here")

KERNELS = """
from examples.numpy_kernel import run

def off_if(wrong, layer, inputs):
    return {n: a + (wrong and n == "h") for n, a in run(layer, inputs).items()}

def whole_rows(layer, inputs):
    if layer.batch_size % 8:
        raise NotImplementedError
    return off_if(layer.output_size == 129 and layer.reverse, layer, inputs)

def whole_widths(layer, inputs):
    if layer.input_size % 16 or layer.output_size % 16:
        raise NotImplementedError
    return off_if(layer.output_size > 128 and layer.has_lengths, layer, inputs)

def no_h0(layer, inputs):
    return off_if("h0" not in inputs, layer, inputs)

def no_backward_and_wide(layer, inputs):
    outputs = off_if(layer.output_size > 128, layer, inputs)
    return {n: a + n.startswith("d") for n, a in outputs.items()}

def reverse(layer, inputs):
    return off_if(layer.reverse or layer.bidirectional, layer, inputs)
"""


@pytest.fixture
def suite(cli, tmp_path):
    def invoke(kernel, flags, known=None):
        (tmp_path / "k.py").write_text(KERNELS)
        if known:
            (tmp_path / "known.txt").write_text(known)
            flags += f" --expected-failures {tmp_path}/known.txt"
        flags += " --cell rnn --data-type float --exclude steps --exclude many --jobs 1 --json -"
        return cli(f"suite {flags} --kernel {tmp_path}/k.py:{kernel}")

    return invoke


@pytest.mark.usefixtures("no_diagnosis")
def test_a_kernel_that_takes_only_whole_blocks_of_rows_gets_further_cases(suite):
    assert suite("whole_rows", "--phase fwd --no-shrink --exclude activation").code == 1


@pytest.mark.usefixtures("no_diagnosis")
def test_a_round_size_stands_in_for_the_one_just_past_an_edge(suite):
    result = suite("whole_widths", "--phase fwd --no-shrink --exclude activation")
    cause, *_ = result.json["causes"]
    assert all("units-256" in name for name in cause["cases"])
    (again,) = suite("whole_widths", f"--no-shrink --name {cause['cases'][0]}").json["cases"]
    assert again["status"] == "fail"


def test_what_an_expected_failure_hides_is_tried_without_it(suite):
    flags = "--phase fwd --exclude activation"
    result = suite("reverse", flags, known="*reverse*\n*bidirectional*\n*deep*")
    assert result.code == 0
    passed = [set(c["name"].split("+")) for c in result.json["cases"] if c["status"] == "pass"]
    for size in ("rows-32", "rows-33", "inputs-256", "inputs-257", "units-128", "units-129"):
        for option in ("lengths", "empty-row", "short-rows", "stacked", "no-h0", "no-b"):
            assert any({size, option} <= name for name in passed), (size, option)


def test_a_mixture_that_a_glob_matches_excuses_no_other_case(suite):
    flags = "--name '*/all/mix*units-129*' --name '*/fwd/mix*units-129*'"
    assert suite("no_backward_and_wide", flags, known="*/all/*").code == 1


@pytest.mark.parametrize("flags", ["--no-shrink", "--shard 2/2"])
def test_a_listed_case_excuses_its_like_however_the_suite_is_run(suite, flags):
    flags += " --name '*/fwd/no-h[0]' --name rnn/float/fwd/mix+rows-33+no-h0"
    flags += " --name rnn/float/fwd/mix+units-16+no-h0"
    result = suite("no_h0", flags, known="rnn/float/fwd/no-h0")
    assert result.code == 0 and result.json["counts"]["expected failure"]
