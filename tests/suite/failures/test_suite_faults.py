"""The built-in suite finds and shrinks each kind of real fault, and passes correct kernels."""

import pytest

from rnn_harness import suite_cases
from tests.support import faulty_kernels
from tests.support.cases import is_caught
from tests.support.paths import SUPPORT
from tests.support.sweeps import sample_or_sweep, sampled

pytestmark = pytest.mark.usefixtures("one_job_here")

KERNELS = SUPPORT / "faulty_kernels.py"
UNIT = "--sequence-size 1 --batch-size 1 --input-size 1 --output-size 1"

# Each fault, the part of the suite to run (to keep this quick), and what its smallest case has.
FAULTS = {
    "reverses_the_padding": (
        "lstm/half/fwd",
        ["--sequence-size 2 --batch-size 1", "'{1}'", "--reverse"],
    ),
    "keeps_the_first_weights": ("rnn/float/fwd", [UNIT]),
    "upper_bias_gradient_is_zero": ("gru/half/all", [UNIT, "--num-layers 2"]),
    "needs_both_states": ("lstm/bfloat16/fwd", [UNIT, "--omit c0"]),
    "ignores_reverse": ("rnn/half/fwd", ["--sequence-size 2 --batch-size 1", "--reverse"]),
    "assumes_the_gate_order": ("lstm/half/fwd", [UNIT, "--cell-order"]),
    "skips_the_recurrent_bias": ("gru-reset-after/half/fwd", [UNIT, "--omit h0"]),
    "assumes_contiguous_dy": ("rnn/half/all", ["--phase bwd", "--data-variant strided"]),
    "always_resets_after": ("gru/half/fwd", ["--sequence-size 1", "--output-size 2"]),
    "ignores_the_activation": ("rnn/half/fwd", [UNIT]),
    "naive_sigmoid": ("lstm/float/fwd", ["--sequence-size 1", "--data-set extreme"]),
    "launch_fails_on_many_rows": ("rnn/half/fwd/many", ["--sequence-size 2 --batch-size 32769"]),
    # Stacked layers also have tails, but defy diagnosis, so they rightly count as another cause.
    "drops_the_vector_tail": (
        "gru/float/fwd/widths",
        ["--sequence-size 1 --batch-size 1", "-size 17"],
    ),
    "forgets_the_activation_when_bidirectional": ("lstm/float/fwd", [UNIT, "--bidirectional"]),
    "has_a_broken_path_for_eight_rows": ("rnn/half/fwd", ["--sequence-size 1 --batch-size 8"]),
    "sums_in_half": ("lstm/half/fwd", ["--sequence-size 1"]),
}
SAMPLE = ("keeps_the_first_weights", "assumes_contiguous_dy", "drops_the_vector_tail")


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault not in SAMPLE])
def test_a_scenario_catches_the_fault(fault):
    cases = suite_cases(name=f"{FAULTS[fault][0]}*")
    assert is_caught(getattr(faulty_kernels, fault), (c for c in cases if not c.generated))


@sampled("fault", FAULTS, SAMPLE)
def test_a_fault_is_found_grouped_and_shrunk_to_a_command_that_fails(cli, fault):
    part, features = FAULTS[fault]
    slow = "" if "many" in part else "--exclude many-rows --exclude long"
    line = f"suite --name '{part}*' --exclude mix {slow} --jobs 1 --json - --kernel"
    result = cli(line, f"{KERNELS}:{fault}")
    assert result.code == 1
    (cause,) = result.json["causes"]
    assert len(cause["cases"]) == result.json["counts"]["fail"]
    assert all(feature in cause["command"] for feature in features), cause["command"]
    assert cause["command"] in result.err
    pasted = cause["command"].removeprefix("rnn-harness")
    assert cli(pasted).code == 1
    assert cli(pasted.replace(f":{fault}", ":correct")).code in (0, 3)


@sample_or_sweep("count", 30, 100)
def test_the_correct_twin_passes_random_cases(cli, count):
    report = cli(f"suite --random {count} --name random --json - --kernel {KERNELS}:correct").json
    assert report["verdict"] == "pass"
    assert report["counts"] == {"pass": count}


@sample_or_sweep("share, passes", ("--shard 1/29", 58), ("", 130))
def test_the_simulated_device_passes_the_scenarios(cli, share, passes):
    counts = cli(f"suite --exclude mix {share} --jobs 1 --json -").json["counts"]
    assert set(counts) == {"pass"} and counts["pass"] > passes


@sample_or_sweep("share, passes", ("--cell gru --shard 1/37", 15), ("--shard 1/12", 130))
def test_the_simulated_device_passes_a_share_of_the_generated_cases(cli, share, passes):
    counts = cli(f"suite --name mix {share} --jobs 1 --json -").json["counts"]
    assert counts.keys() <= {"pass", "undecided"} and counts["pass"] > passes


def test_two_faults_give_two_causes(cli, tmp_path):
    (tmp_path / "both.py").write_text(
        f"import sys; sys.path.insert(0, {str(KERNELS.parent)!r})\n"
        "from dataclasses import replace\n"
        "from faulty_kernels import needs_both_states\n"
        "def run(layer, inputs): return needs_both_states(replace(layer, reverse=False), inputs)\n"
    )
    flags = "--cell lstm --data-type half --phase fwd --exclude mix --jobs 1 --json - --kernel"
    causes = cli(f"suite {flags}", f"{tmp_path / 'both.py'}:run").json["causes"]
    assert sorted(cause["diagnosis"][0] for cause in causes) == [
        "matches if h0 is ignored",
        "matches if the direction is ignored: time runs forwards",
    ]


def test_a_fault_that_needs_only_a_size_does_not_absorb_another(cli):
    kernel = f"{KERNELS}:has_a_tail_and_a_reverse_fault"
    tail, reverse = cli(
        "suite --name 'lstm/half/fwd/*' --exclude mix --json - --kernel", kernel
    ).json["causes"]
    assert "--output-size 17" in tail["command"] and "--reverse" in reverse["command"]
