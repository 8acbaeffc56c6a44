"""Linear attention on the simulated device."""

import re

import numpy as np
import pytest

from rnn_harness.checking.check import check_device
from rnn_harness.data.datasets import generate
from rnn_harness.device.faults import FAULTS
from rnn_harness.device.models import recurrence
from rnn_harness.host import resources
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.spec.errors import BadInput
from rnn_harness.spec.tensors import outputs_of
from tests.support.cases import case_of, device_outputs, tensors_that_differ

# 19 steps are two groups with a checkpoint each, and a remainder.
SMALL = "linear-attention --sequence-size 19 --batch-size 3 --key-size 5 --value-size 3 --phase all"
RAGGED = "--variable-time-steps {9,0,19}"
REALISTIC = (
    "linear-attention --sequence-size 4096 --heads 4 --key-size 128 --value-size 128 --phase all"
)


def findings(line):
    case = case_of(line)
    return check_device(case, SimulatedDevice(case), diagnose=False).findings


@pytest.mark.parametrize(
    "flags",
    [
        "--data-type float",
        "--update-rule linear --query-heads 4 --omit s0 --batch-first",
        f"--update-rule gated --value-heads 6 --data-type bfloat16 {RAGGED} --empty-rows zero",
        f"--update-rule gated --decay key --state-type half {RAGGED} --packed --empty-rows zero",
        f"--update-rule delta --query-heads 6 --final-state-gradients {RAGGED} --packed",
        f"--decay key --value-heads 4 --data-type float --final-state-gradients {RAGGED} "
        "--batch-first --data-variant junk-padding",
        "--state-type half --rounding stochastic --final-state-gradients",
        "--phase fwd --device-type Cpu",
    ],
)
def test_every_result_is_returned_and_passes(flags):
    line = f"{SMALL.removesuffix('--phase all') if '--phase' in flags else SMALL} {flags}"
    found = findings(line)
    assert (found.verdict, found.warnings) == ("pass", [])
    assert {tensor.name for tensor in found.tensors} == set(outputs_of(found.case.layer))


def test_the_engines_agree_bit_for_bit_whatever_the_shards_and_runs():
    line = f"{SMALL} --value-heads 4 --state-type half --rounding stochastic {RAGGED}"
    tiled = device_outputs(f"{line} --device-type Sim2 --tiles-per-ipu 2 --shards 2")
    assert not tensors_that_differ(device_outputs(f"{line} --runs 2"), tiled)


def test_a_replay_rounds_as_the_forward_pass_did():
    line = f"{SMALL} --state-type bfloat16 --rounding stochastic --device-type Cpu"
    case = case_of(line)
    inputs = generate(case.layer, "scaled", 1)
    # With this dy, the last step's dq is the first column of the replayed state, over √K.
    inputs["dy"][-1] = [1, 0, 0]
    outputs = SimulatedDevice(case)(case.layer, inputs)
    assert np.allclose(outputs["dq"][-1] * 5**0.5, outputs["s_last"][..., 0], 2**-7, 2**-20)
    graph = SimulatedDevice(case).compiled.program.graph
    names = [
        {node.name for node in graph.walk() if node.backward is side and node.op == "add"}
        for side in (False, True)
    ]
    assert names[0] <= names[1]  # a node's name seeds its rounding


def test_checkpoints_save_memory_and_change_no_bit(monkeypatch):
    large = case_of(f"{REALISTIC} --compile-only")
    outputs, memory = device_outputs(SMALL), SimulatedDevice(large).compiled.memory
    monkeypatch.setattr(recurrence, "steps_per_checkpoint", lambda steps: steps)
    assert not tensors_that_differ(outputs, device_outputs(SMALL))
    assert (memory.fit, SimulatedDevice(large).compiled.memory.fit) == ("fits", "does-not-fit")


@pytest.mark.parametrize("data_type", ["half", "bfloat16"])
def test_the_state_and_its_decay_stay_in_float(data_type):
    """In 16 bits, this decay would round to 1."""
    case = case_of(f"{SMALL} --update-rule gated --data-type {data_type}")
    inputs = generate(case.layer, "scaled", 1)
    inputs["g"][:], inputs["v"][:] = -(2**-13), 0
    s_last = SimulatedDevice(case)(case.layer, inputs)["s_last"]
    assert np.allclose(s_last, inputs["s0"] * np.exp(-19 * 2**-13), rtol=1e-5, atol=0)


@pytest.mark.parametrize("kernel", ["", "--kernel mine.py:run"])
def test_a_realistic_layer_needs_little_host_memory(kernel):
    assert resources.memory_needed(case_of(f"{REALISTIC} {kernel}")) < 0.8 * 4e9


def test_advice_on_fit_names_the_cells_own_sizes(cli):
    code, out, err = cli(f"{REALISTIC} --batch-size 32 --value-heads 8 --compile-only")
    flags = re.findall(r"--[\w-]+", out + err)
    assert code == 4
    assert {"--value-heads", "--key-size", "--value-size"} <= set(flags)
    assert "--output-size" not in flags


def test_files_and_the_profile_are_written(cli, tmp_path):
    files = f"--dump {tmp_path}/run.npz --html {tmp_path}/run.html --profile-dir {tmp_path}"
    assert cli(f"{SMALL} --profile {files}").code == 0
    assert "replay" in (tmp_path / "profile.json").read_text()
    assert "dbeta" in (tmp_path / "run.html").read_text()
    assert cli(f"linear-attention --load {tmp_path}/run.npz").code == 0


@pytest.mark.parametrize(
    "flag",
    [
        "steps-per-wu 2",
        "disable-wu-partial-interleaving true",
        "available-memory-proportion 0.1",
        "partials-type half",
        "accumulators-type float",
    ],
)
def test_a_flag_that_does_nothing_earns_a_warning(flag, cli):
    code, out, err = cli(f"{SMALL} --{flag} --compile-only")
    assert code == 0
    assert f"--{flag.split()[0]} has no effect" in out + err


WORKING = ("ignore-h0", "ignore-lengths", "reverse-dy", "bfloat16-state", "corrupt-tile")


@pytest.mark.parametrize("fault", WORKING)
def test_a_fault_fails_and_names_a_tile(fault):
    found = findings(f"{SMALL} {RAGGED} --data-type float --tiles-per-ipu 2 --inject-fault {fault}")
    assert found.verdict == "fail"
    assert found.first_failure.tile in (0, 1)


def test_a_corrupt_tile_is_among_those_named():
    line = "linear-attention --sequence-size 2 --tiles-per-ipu 8 --inject-fault corrupt-tile"
    failure = findings(line).first_failure
    assert 7 in failure.other_tiles
    assert {1, 2, 3}.isdisjoint(failure.other_tiles)  # they hold the other head's state


@pytest.mark.parametrize(
    "flags",
    [
        *(fault for fault in FAULTS if fault not in WORKING),
        "ignore-h0 --omit s0",
        "ignore-lengths --variable-time-steps 19",
        "bfloat16-state --state-type bfloat16",
        "corrupt-tile --variable-time-steps {19,19,0}",
    ],
)
def test_any_other_fault_is_refused_by_name(flags):
    with pytest.raises(BadInput, match=f"--inject-fault {flags.split()[0]} would change nothing"):
        SimulatedDevice(case_of(f"{SMALL} --inject-fault {flags}"))


def test_there_is_nothing_to_train(cli):
    code, out, err = cli("train --cell linear-attention --sequence-size 4")
    assert (code, out) == (2, "")
    assert re.fullmatch("error: linear-attention has no weights to train;.*\n", err)
    assert "linear-attention" not in cli("train --help-all").out
