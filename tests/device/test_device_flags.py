"""Flags that promise to change the device's rounding or memory really do."""

import json

import numpy as np
import pytest

from rnn_harness.data.datasets import generate
from rnn_harness.data.packing import Run
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.verdict.judge import judge
from tests.support.cases import case_of, device_outputs, tensors_that_differ

LSTM = (
    "lstm --sequence-size 12 --batch-size 4 --input-size 40 --output-size 24 --phase all "
    "--tiles-per-ipu 8"
)
WEIGHT_GRADIENTS = {"dw_x", "dw_h", "db"}


@pytest.fixture
def profile_of(cli, tmp_path):
    def read(flags):
        result = cli(f"{LSTM} {flags} --profile-dir", tmp_path)
        assert (result.code, result.err) == (0, "")
        return json.loads((tmp_path / "profile.json").read_text())

    return read


def changed_by(flags, baseline=""):
    return tensors_that_differ(*(device_outputs(f"{LSTM} {each}") for each in (flags, baseline)))


@pytest.mark.parametrize(
    "flags", ["--rounding stochastic", "--partials-type half", "--pre-weight-input true"]
)
def test_flags_that_change_the_forward_bits(flags):
    assert "h" in changed_by(flags)


@pytest.mark.parametrize(
    ("flags", "baseline"),
    [
        ("--steps-per-wu 5", "--steps-per-wu 0"),
        ("--disable-wu-partial-interleaving true", "--steps-per-wu 5"),
        ("--steps-per-wu 1 --accumulators-type float", "--steps-per-wu 1"),
    ],
)
def test_flags_that_change_only_the_weight_gradients(flags, baseline):
    assert changed_by(flags, baseline) == WEIGHT_GRADIENTS


@pytest.mark.parametrize(
    ("flags", "baseline"),
    [
        ("--recomputation-mode cellAndTanh", ""),
        ("--recomputation-mode cellAndTanh --rounding stochastic", "--rounding stochastic"),
        ("--shards 4", ""),
        ("--runs 3 --device-type Sim2", ""),
        ("--code-reuse true --wu-memory-proportion 0.1", ""),
        ("--steps-per-wu 99", "--steps-per-wu 0"),
        ("--steps-per-wu 5 --disable-wu-partial-interleaving true", "--steps-per-wu 1"),
    ],
)
def test_flags_that_keep_every_bit(flags, baseline):
    assert not changed_by(flags, baseline)


@pytest.mark.parametrize(
    "flags",
    [
        "--partials-type half",
        "--accumulators-type float",
        "--pre-weight-input true",
        "--steps-per-wu 5",
        "--disable-wu-partial-interleaving true",
        "--recomputation-mode cellAndTanh",
        "--available-memory-proportion 0",
        "--shards 4",
        "--ipus 2",
    ],
)
def test_flags_pass_and_show_in_the_profile(profile_of, flags):
    plain, changed = profile_of("--compile-only"), profile_of(flags)
    assert (changed["memory"], changed["cycles"]) != (plain["memory"], plain["cycles"])


@pytest.mark.parametrize(
    "flags", ["--recomputation-mode cellAndTanh", "--available-memory-proportion 0"]
)
def test_flags_that_trade_cycles_for_memory(profile_of, flags):
    # With one weight-gradient matmul at the end, the peak would come after the histories are freed.
    plain, changed = (profile_of(f"--compile-only --steps-per-wu 4 {each}") for each in ("", flags))
    assert changed["memory"]["total_bytes"] < plain["memory"]["total_bytes"]
    assert changed["cycles"]["total"] > plain["cycles"]["total"]


@pytest.mark.parametrize(
    ("loose", "tight"),
    [
        ("--rounding stochastic", ""),
        ("--partials-type half", ""),
        ("--steps-per-wu 1", "--steps-per-wu 0"),
        ("--steps-per-wu 1", "--steps-per-wu 1 --accumulators-type float"),
    ],
)
def test_the_budget_follows_the_flags(loose, tight):
    cases = [case_of(f"{LSTM} {flags}") for flags in (loose, tight)]
    run = Run("scaled", generate(cases[0].layer, "scaled", 5489), device_outputs(LSTM))
    of_loose, of_tight = (judge(case, run).shares["dw_h"].mean() for case in cases)
    assert of_loose < of_tight


def test_shards_spread_the_histories_over_more_tiles(cli):
    line = "lstm --sequence-size 4 --phase all --compile-only --json -"
    plain, sharded = (cli(f"{line} {flags}").json["device"] for flags in ("", "--shards 4"))
    assert sharded["tiles_used"] > plain["tiles_used"]
    assert sharded["max_tile_bytes"] < plain["max_tile_bytes"]


@pytest.mark.parametrize("phase", ["fwd", "all"])
@pytest.mark.parametrize(
    "cell",
    [
        "rnn",
        "lstm",
        "lstm --peepholes --coupled-gate forget --recomputation-mode cellAndTanh",
        "gru --reset-after true --with-attention true",
        "gru",
        "gru --no-input-weights",
        "linear-attention",
    ],
)
def test_a_dump_changes_no_bit_cycle_or_byte(cli, tmp_path, cell, phase):
    line = f"{cell} --sequence-size 3 --phase {phase} --rounding stochastic --data-set scaled"
    profiles = []
    for flags in ([], ["--dump", tmp_path / "run.npz"]):
        assert cli(f"{line} --profile-dir", tmp_path, *flags).code == 0
        profiles.append(json.loads((tmp_path / "profile.json").read_text()))
        del profiles[-1]["graph"]["text"]  # it lists what is streamed to the host
    assert profiles[0] == profiles[1]
    with np.load(tmp_path / "run.npz") as dump:
        assert not tensors_that_differ(dict(dump), device_outputs(line))


def test_runs_repeats_the_program():
    def iterations(runs):
        case, shares = case_of(f"{LSTM} --runs {runs}"), []
        device = SimulatedDevice(case)
        device.on_progress = shares.append
        device(case.layer, generate(case.layer, "scaled", 1))
        return len(shares)

    assert iterations(3) == 3 * iterations(1) > 0


@pytest.mark.parametrize(
    "flags",
    [
        "--device-type Cpu --ipus 2",
        "--device-type Cpu --profile",
        "--data-type float --partials-type half",
        "--phase bwd --steps-per-wu 2",
        "--compile-only --runs 2",
    ],
)
def test_a_flag_without_effect_gets_a_warning(cli, flags):
    result = cli(f"lstm --sequence-size 2 {flags}")
    assert result.code == 0
    assert f"warning: {flags[flags.rindex('--') :].split()[0]} has no effect" in result.err
