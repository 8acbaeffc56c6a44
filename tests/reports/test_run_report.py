"""What a run prints, and its JSON report and dump."""

import re
import shlex

import numpy as np
import pytest

from rnn_harness.device.compiler.targets import TARGETS
from rnn_harness.spec.command import command_line
from tests.support.cases import case_of

EXACT = "--rel-tolerance 0 --abs-tolerance 0"  # no rounding device can meet this


def test_the_main_job_prints_a_row_for_each_tensor(cli):
    code, out, err = cli("--sequence-size 4 --phase all")
    assert (code, err) == (0, "")
    for name in ("h", "dx", "dw_x", "dw_h", "db"):
        assert re.search(rf"^{name} +PASS +\d+% +(step \d|\[\d)", out, re.MULTILINE)
    assert out.endswith("\nPASS\n")
    assert len(out.splitlines()) < 20


@pytest.mark.parametrize("device_type", TARGETS)
@pytest.mark.parametrize("data_type", ["half", "float", "bfloat16"])
def test_every_target_passes_in_every_type(cli, device_type, data_type):
    flags = f"--device-type {device_type} --data-type {data_type}"
    assert cli(f"--sequence-size 2 --phase all {flags}").code == 0


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("--phase fwd", {"h"}, {"dx", "dw_h"}),
        ("--phase bwd", {"h", "dx"}, {"dw_h"}),
        ("--phase wu", {"h", "dx", "dw_x", "dw_h", "db"}, set()),
        ("--phase bwd --ignore-input-gradient", {"dh0"}, {"dx"}),
        ("--phase all --omit b --no-input-weights", {"dw_h"}, {"db", "dw_x"}),
        ("--phase all --num-layers 2 --bidirectional", {"db_reverse", "dw_x_l1_reverse"}, set()),
    ],
)
def test_the_flags_decide_the_tensors(cli, flags, present, absent):
    tensors = cli(f"gru --sequence-size 2 {flags} --json -").json["tensors"]
    assert present <= {tensor["name"] for tensor in tensors if tensor["verdict"] == "pass"}
    assert not absent & {tensor["name"] for tensor in tensors}


def test_json_on_stdout_is_alone_there_and_has_the_promised_keys(cli):
    result = cli("--sequence-size 4 --profile --json -")
    report = result.json
    assert (report["format"], report["verdict"]) == (1, "pass")
    assert (report["first_failure"], report["diagnosis"]) == (None, [])
    assert report["device"].keys() >= {"cycles", "tiles_used", "max_tile_bytes", "total_bytes"}
    h = next(tensor for tensor in report["tensors"] if tensor["name"] == "h")
    assert (h["data"], h["verdict"], len(h["index"])) == ("poplibs", "pass", 3)
    assert 0 < h["worst"] < 1
    assert "PASS" in result.err


def test_an_infinite_error_is_null_in_json(cli):
    line = "--sequence-size 40 --nonlinearity-type relu --verdict tolerance --json -"
    (h,) = (tensor for tensor in cli(line).json["tensors"] if tensor["name"] == "h")
    assert (h["verdict"], h["worst"]) == ("fail", None)


def test_a_failure_says_where_and_its_command_repeats_it(cli):
    first = cli(
        "gru --seq 3 --batch 2 --phase all --cell-order={cell,reset,update} --seed 7 "
        f"--rounding stochastic --variable-time-steps={{3,1}} --tiles 5 {EXACT}"
    )
    assert first.code == 1
    assert re.search(r"First wrong: h at step 0, element \[0, 0, 0\].* on tile \d", first.err)
    *_, last = lines = first.err.splitlines()
    assert last == "Validation failed"
    (command,) = (line for line in lines if line.startswith("  rnn-harness "))
    assert "'{3,1}'" in command  # or a shell would expand it
    assert cli("", *shlex.split(command)[1:]) == first


@pytest.mark.parametrize(
    "flags",
    [
        "rnn",
        "rnn --apply --input-size 3 --nonlinearity-type relu --data-type bfloat16",
        "rnn --phase all --no-input-weights --omit h0 --omit b --reverse",
        "lstm --data-type float --accumulators-type half --steps-per-wu 0 --code-reuse false",
        "lstm --data-set extreme --data-set scaled --available-memory-proportion 0 --shards 2",
        "gru --origin-mode 0 --output-all-sequence 0 --packed --bytes-per-tile 9 --compile-only",
    ],
)
def test_the_repeat_command_describes_the_same_case(flags):
    case = case_of(f"{flags} --sequence-size 3 --seed 0")
    assert case_of(command_line(case).removeprefix("rnn-harness ")) == case


def test_a_dump_holds_inputs_outputs_and_reference_results(cli, tmp_path):
    assert cli("--sequence-size 3 --phase all --dump", tmp_path / "run.npz").code == 0
    with np.load(tmp_path / "run.npz") as dump:
        x, w_x, h0, w_h, b = (dump[n].astype(float) for n in ("x", "w_x", "h0", "w_h", "b"))
        first_step = 1 / (1 + np.exp(-(x[0] @ w_x + h0 @ w_h + b)))
        np.testing.assert_allclose(dump["ref_h"][0], first_step, rtol=1e-12)
        np.testing.assert_allclose(dump["dw_h"], dump["ref_dw_h"], atol=2e-3)


@pytest.mark.parametrize(("flags", "kept"), [("", "scaled"), (EXACT, "poplibs")])
def test_a_dump_keeps_the_first_failing_data_set_or_else_the_last(cli, tmp_path, flags, kept):
    line = f"--sequence-size 3 --data-set poplibs --data-set scaled {flags} --dump"
    cli(line, tmp_path / "run.npz")
    with np.load(tmp_path / "run.npz") as dump:
        assert dump["data_set"] == kept
        assert dump["x"].any() == (kept == "scaled")
