"""What a suite says about its failures and its skips, and the flags that steer it."""

import pytest

from tests.support.paths import SUPPORT

pytestmark = pytest.mark.usefixtures("one_job_here")

KERNELS = SUPPORT / "faulty_kernels.py"


def causes(cli, kernel, flags):
    return cli(f"suite {flags} --jobs 1 --json - --kernel", f"{KERNELS}:{kernel}").json["causes"]


def test_a_cause_without_a_name_says_what_it_needs(cli):
    flags = "--name rnn/half/fwd/mix+inputs-257+stacked"
    (cause,) = causes(cli, "wide_stack_reuses_a_bias", flags)
    assert "It fails only with more than 256 inputs, and --num-layers" in cause["advice"][0]


def test_a_size_that_must_be_exact_is_not_called_a_threshold(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "from examples.numpy_kernel import run as right\n"
        "def run(layer, inputs): return right(layer, inputs) if layer.output_size % 16 else 1 / 0"
    )
    flags = "--name rnn/half/fwd/mix+units-128 --json - --kernel"
    (cause,) = cli(f"suite {flags}", f"{tmp_path}/k.py:run").json["causes"]
    assert cause["advice"] == ["It fails only with 16 units (not one more)"]


def test_an_option_that_never_works_may_be_declined(cli):
    (cause,) = causes(cli, "assumes_the_gate_order", "--name lstm/half/fwd/ --exclude mix")
    assert (
        "--cell-order fails" in cause["advice"][0] and "NotImplementedError" in cause["advice"][0]
    )
    (cause,) = causes(cli, "needs_both_states", "--name lstm/half/fwd/no- --exclude mix")
    assert not cause["advice"]


def test_faults_in_two_activations_are_two_causes_and_one_ignored_activation_is_one(cli):
    flags = "--name rnn/float/fwd/activation"
    found = [cause["command"] for cause in causes(cli, "two_wrong_activations", flags)]
    assert len(found) == 2 and "type relu" in found[0] and "type gelu_erf" in found[1]
    assert len(causes(cli, "ignores_the_activation", flags)) == 1


def test_a_causes_text_is_about_the_case_in_its_command(cli):
    result = cli("suite --name rnn/half/fwd/widths-17 --kernel", f"{KERNELS}:drops_the_vector_tail")
    first_wrong, command = (
        next(line.strip() for line in result.out.splitlines() if words in line)
        for words in ("First wrong", "rnn-harness rnn")
    )
    assert first_wrong in cli(command.removeprefix("rnn-harness")).err


def test_earlier_calls_shrink_too(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "from examples.numpy_kernel import run as right\ncalls = []\n"
        "def run(layer, inputs):\n    calls.append('lengths' in inputs)\n"
        "    return {'h': right(layer, inputs)['h'] + (calls[-1] and not calls[0])}"
    )
    flags = "--name rnn/half/fwd/lengths-after-full --json - --kernel"
    (cause,) = cli(f"suite {flags}", f"{tmp_path}/k.py:run").json["causes"]
    assert (
        cause["command"].count("--sequence-size 1 --batch-size 1 --input-size 1 --output-size 1")
        == 2
    )


def test_no_shrink_reports_the_case_as_it_is(cli):
    (cause,) = causes(cli, "ignores_reverse", "--name 'rnn/half/fwd/revers[e]' --no-shrink")
    assert "--sequence-size 5 --batch-size 4" in cause["command"] and cause["diagnosis"]


def test_repeat_finds_a_race_and_its_command_repeats_it(cli):
    line = f"suite --name rnn/half/fwd/plain --json - --kernel {KERNELS}:races"
    assert cli(line).code == 0
    (cause,) = cli(f"{line} --repeat 150").json["causes"]
    pasted = cli(cause["command"].removeprefix("rnn-harness"))
    assert pasted.code == 1 and "call 100 of 150" in pasted.err


@pytest.mark.parametrize(("limit", "code"), [(0, 3), (1, 0)])
def test_max_skipped(cli, limit, code):
    names = "--name rnn/half/fwd/plain --name 'rnn/half/fwd/packe[d]'"
    result = cli(f"suite {names} --max-skipped {limit} --kernel", f"{KERNELS}:correct")
    assert result.code == code
    assert ": 1 of 2 cases ran (50%)" in result.out.splitlines()[-1]
    assert "Always skipped, rnn: --packed" in result.out


def test_exclude_leaves_cases_out_and_a_pattern_that_matches_nothing_is_a_warning(cli):
    result = cli("suite --list --name half/fwd/plain --name flaot/all --exclude gru --exclude typo")
    assert [line.split()[0] for line in result.out.splitlines()] == ["rnn", "lstm"]
    assert "--name 'flaot/all' matches none" in result.err and "'typo' matches none" in result.err
