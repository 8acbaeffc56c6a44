"""What would fit: flags that save memory, and --largest. No test here pins a count of bytes."""

import shlex
from dataclasses import replace

import pytest

from rnn_harness.fit import largest, savings
from rnn_harness.spec.command import case_from
from rnn_harness.spec.findings import DeviceSummary

SIZES = "--sequence-size 32 --batch-size 8 --input-size 16 --output-size 16 --tiles-per-ipu 2"
SMALL_DEVICE = "--tiles-per-ipu 2 --bytes-per-tile 30000 --compile-only --json -"


def again(cli, command, *more):
    return cli(shlex.join([*shlex.split(command)[1:], *more, "--json", "-"]))


def just_too_full(cli, line):
    """Tiles a byte short, at a proportion with which the plans do not depend on their size."""
    line += " --available-memory-proportion 0"
    needed = cli(f"{line} --compile-only --json -").json["device"]["max_tile_bytes"]
    return f"{line} --bytes-per-tile {needed - 1} --json -"


@pytest.mark.parametrize(
    "command",
    ["lstm --phase all --data-set scaled", "train --cell lstm --steps 1 --loss-scale 1024"],
)
def test_the_printed_command_fits_at_the_printed_cost(cli, command):
    result = cli(just_too_full(cli, f"{command} {SIZES}"))
    fitting = result.json["fitting"]
    assert (result.code, result.json["verdict"]) == (4, "does-not-fit")
    assert fitting["command"] == f"{result.json['command']} {shlex.join(fitting['flags'])}"
    assert fitting["command"] in result.err and f"{fitting['device']['cycles']:,}" in result.err
    rerun = again(cli, fitting["command"]).json
    assert (rerun["verdict"], rerun["device"], rerun["fitting"]) == (
        "pass",
        fitting["device"],
        None,
    )
    assert not [warning for warning in rerun["warnings"] if "no effect" in warning]


@pytest.mark.parametrize(
    ("line", "tried"),
    [
        ("gru", "--available-memory-proportion --shards"),
        ("gru --phase all --shards 1", "--steps-per-wu --available-memory-proportion"),
        ("lstm --phase bwd --pre-weight-input false --available-memory-proportion 0.6",
         "--recomputation-mode --shards"),
        ("train --disable-wu-partial-interleaving true", "--available-memory-proportion --shards"),
        ("linear-attention --phase all --shards 1", ""),
    ],
)  # fmt: skip
def test_only_flags_that_apply_and_were_not_typed_are_tried(cli, line, tried):
    device = "--tiles-per-ipu 2 --bytes-per-tile 400 --compile-only"
    result = cli(f"{line} --sequence-size 4 {device} --json -")
    fitting = result.json["fitting"]
    assert (result.code, fitting["command"], fitting["tried"]) == (4, None, tried.split())
    assert ("No command that fits was found" if tried else "is left to try") in result.err


def test_a_layer_that_fits_and_a_suite_search_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.delattr(savings, "Savings")
    assert cli(f"lstm {SIZES} --compile-only").code == 0
    (tmp_path / "cases").write_text(f"lstm {SIZES} --bytes-per-tile 400 --compile-only\n")
    (case,) = cli("suite --jobs 1 --json -", tmp_path / "cases").json["cases"]
    assert (case["verdict"], case["fitting"]) == ("does-not-fit", None)


def test_the_search_takes_the_fewest_cycles_among_flags_that_fit_only_together(monkeypatch):
    class Program:
        mappings = ()

    def summary(_, device):
        fit = device.steps_per_wu in (1, 2, 4) and device.available_memory_proportion in (0.1, 0.2)
        cycles = 1000 / (device.steps_per_wu or 1) + 100 / (device.available_memory_proportion or 1)
        return DeviceSummary(cycles, 1, 1 if fit else 2, 0, "fits" if fit else "does-not-fit")

    monkeypatch.setattr(savings, "summarise", summary)
    case = case_from("lstm", {"sequence_size": 8, "phase": "all"})
    best = savings.Savings(case, lambda case: (Program, case.device)).best()
    assert best == {"steps_per_wu": 4, "available_memory_proportion": 0.2}


@pytest.mark.parametrize(
    ("line", "word", "flag"),
    [
        ("lstm --phase all --sequence-size 4 --output-size 8", "batch", "--batch-size"),
        ("gru --shards 2", "--sequence-size", "--sequence-size"),
        ("train --sequence-size 4 --shards 1 --steps-per-wu 1", "width", "--output-size"),
        ("linear-attention --sequence-size 4", "width", "--value-size"),
        ("rnn --apply-feedforward-weights --sequence-size 4", "input_size", "--input-size"),
        ("linear-attention --sequence-size 4 --key-size 4", "value-heads", "--value-heads"),
    ],
)
def test_the_largest_size_fits_and_the_next_does_not(cli, monkeypatch, line, word, flag):
    result = cli(f"{line} {SMALL_DEVICE} --largest {word}")
    found = result.json["largest"]
    assert (result.code, found["flag"], found["command"]) == (0, flag, result.json["command"])
    assert f"{flag} {found['size']} " in found["command"] and found["command"] in result.err
    assert again(cli, found["command"]).json["device"] == result.json["device"]
    assert found["next_size"] == found["size"] + (2 if "heads" in flag else 1)
    monkeypatch.setattr(savings.Savings, "best", lambda self: {})  # only to save time
    following = cli(f"{line} {SMALL_DEVICE} {flag} {found['next_size']}")
    assert (following.code, following.json["device"]["max_tile_bytes"]) == (4, found["next_bytes"])


def test_largest_also_gives_a_larger_size_with_flags_that_save_memory(cli):
    found = cli(f"lstm --phase all --batch-size 4 {SMALL_DEVICE} --output-size 8 --input-size 2 "
                "--largest sequence").json["largest"]  # fmt: skip
    assert found["size_with_savings"] > found["size"]
    assert f"--sequence-size {found['size_with_savings']} " in found["savings"]["command"]
    rerun = again(cli, found["savings"]["command"])
    assert (rerun.code, rerun.json["device"]) == (0, found["savings"]["device"])


def test_largest_looks_past_sizes_that_do_not_fit(monkeypatch):
    def summary(_, size):
        fit = size <= 100 or 110 <= size <= 150
        return DeviceSummary(0, 1, size, 0, "fits" if fit else "does-not-fit")

    monkeypatch.setattr(largest, "summarise", summary)
    monkeypatch.setattr(savings.Savings, "frugal", lambda self: {})
    case = case_from("gru", {"sequence_size": 8})
    sizes = largest.Sizes(
        "--batch-size", lambda n: replace(case, layer=replace(case.layer, batch_size=n)), 26
    )  # growing from 26 meets the gap at 104
    found = largest.find_largest(sizes, lambda case: (None, case.layer.batch_size), str)
    assert (found.size, found.next_size) == (150, 151)


def test_largest_at_both_ends(cli):
    line = "rnn --output-size 1 --tiles-per-ipu 1 --compile-only --largest sequence --json -"
    none = cli(f"{line} --bytes-per-tile 10")
    assert (none.code, none.json["largest"]["size"]) == (4, None) and "Not even" in none.err
    every = cli(f"{line} --bytes-per-tile {2**40} --sequence-size 3")
    assert (every.json["largest"]["size"], every.json["largest"]["next_size"]) == (2**24, None)
    assert "--sequence-size has no effect" in every.err


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("lstm --largest sequence", "add --compile-only"),
        ("lstm --compile-only --largest batch", "'--sequence-size' is required"),
        ("lstm --compile-only --largest heads", "one of batch, sequence, width"),
        ("lstm --compile-only --largest batch --load x.npz", "--load fixes them"),
        ("train --compile-only --largest sequence --device-type Cpu", "no limit"),
        ("rnn --compile-only --sequence-size 2 --largest input-size", "--apply-feedforward"),
        ("gru --compile-only --largest batch --variable-time-steps {1,2}", "one length"),
        ("linear-attention --compile-only --largest heads --value-heads 4", "drop them"),
    ],
)
def test_bad_input_to_largest_is_one_line(cli, line, says):
    result = cli(line)
    (error,) = result.err.splitlines()
    assert result.code == 2 and says in error
