"""What a kernel does beside its work: extra results, files, processes and output."""

import os
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest

from examples.numpy_kernel import run
from rnn_harness import Layer, verify
from rnn_harness.kernels.process.log import Log
from tests.support.paths import EXAMPLES, misbehaving
from tests.support.processes import harness, has_ended, pid_in, soon

LSTM = Layer("lstm", sequence_size=3, batch_size=2, variable_time_steps=(3, 1))
ONE_CASE = "suite --name rnn/float/fwd/plain"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")


def changed(change):
    return verify(lambda layer, inputs: change(run(layer, inputs)), LSTM)


@pytest.mark.parametrize("extra", [{"ms": 1.2}, [[1], [2, 3]], lambda: None, "text"])
def test_what_is_not_an_output_is_only_warned_of(extra):
    report = changed(lambda outputs: outputs | {"stats": extra, "dx": extra})
    assert (report.verdict, report.warnings) == ("pass", ["no output is named 'stats'"])


@pytest.mark.parametrize("form", [np.ma.array, list])
def test_a_mask_may_hide_only_padding(form):
    def masked(*index):
        mask = np.zeros((3, 2, 32), bool)
        mask[index] = True
        return changed(lambda outputs: outputs | {"h": form(np.ma.array(outputs["h"], mask=mask))})

    assert masked(2, 1).verdict == "pass"
    report = masked(2, 0, 5)
    assert report.verdict == "fail" and "h has a mask that hides 1 of" in report.message


@pytest.mark.parametrize(("row", "step", "verdict"), [(1, 2, "pass"), (2, 1, "fail")])
def test_a_batch_first_mask_has_its_padding_along_the_second_axis(row, step, verdict):
    def masking(layer, inputs):
        h = np.ma.array(run(layer, inputs)["h"])
        h[row, step] = np.ma.masked
        return {"h": h}

    layer = Layer("lstm", 3, 3, variable_time_steps=(3, 1, 3), batch_first=True)
    assert verify(masking, layer).verdict == verdict


@pytest.mark.parametrize(
    ("name", "hint"),
    [("c_lsat", "; did you mean c_last?"), ("C_LAST", "; did you mean c_last?"), ("memory", "")],
)
def test_a_misnamed_output_says_what_went_unjudged(name, hint):
    report = changed(lambda outputs: outputs | {"c_last": None, name: "no array"})
    assert report.warnings == [f"no output is named {name!r}, and c_last went unjudged{hint}"]


@pytest.mark.parametrize(("wrap", "name"), [(np.array, "s"), (lambda c: (None, c), "s[1]")])
def test_an_entry_that_may_be_a_missing_output_is_no_pass(wrap, name):
    report = changed(lambda outputs: outputs | {"c_last": None, "s": wrap(outputs["c_last"])})
    assert report.verdict == "inconclusive"
    assert f"no output is named {name!r}, but it has the shape of c_last" in report.message


def test_a_suite_says_what_went_unjudged(cli):
    result = cli(f"{ONE_CASE} --kernel", misbehaving("misnames_an_output"))
    assert result.code == 3 and "'h_n', but it has the shape of h_last" in result.out


def test_a_kernel_may_do_away_with_its_streams():
    assert verify(misbehaving("closes_its_streams"), LSTM).verdict == "pass"


@pytest.mark.parametrize(
    ("flag", "kernel", "words"),
    [
        ("--kernel", "aborts.py:run", "cannot load aborts.py:run: its process ended with SIGABRT"),
        ("--kernel", "exits.py:run", "ended with code 0"),
        ("--kernel-command", "env ./absent", "exited with code 127"),
    ],
)
def test_a_kernel_that_never_loads_is_no_expected_failure(
    cli, tmp_path, monkeypatch, flag, kernel, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "aborts.py").write_text("import os; os.abort()")
    (tmp_path / "exits.py").write_text("import os; os._exit(0)")
    (tmp_path / "all.txt").write_text("*")
    for command in ("--sequence-size 1", f"{ONE_CASE} --expected-failures all.txt"):
        result = cli(command, flag, kernel)
        assert result.code == 2 and words in result.err


def test_a_programs_own_files_are_not_read(cli, tmp_path):
    (tmp_path / "program.py").write_text(f"""
import os, sys
sys.path.insert(0, {str(EXAMPLES)!r})
import numpy as np, numpy_kernel, rnn_harness
os.chdir(sys.argv[-1])
inputs = {{name[:-4]: np.load(name) for name in os.listdir() if name.endswith(".npy")}}
for name, array in numpy_kernel.run(rnn_harness.Layer("lstm", 2), inputs).items():
    np.save(name, array)
np.save("stats", {{"ms": 1.2}})
open("._h.npy", "w").write("junk")
os.mkdir("cache.npy")
""")
    command = shlex.join([sys.executable, str(tmp_path / "program.py")])
    report = cli("lstm --sequence-size 2 --data-set scaled --json - --kernel-command", command).json
    assert report["verdict"] == "pass"
    assert report["warnings"] == [f"no output is named {name!r}" for name in ("cache", "stats")]


def test_a_fifo_as_an_output_fails(cli):
    result = cli("--sequence-size 1 --kernel-command", """sh -c 'mkfifo "$0/h.npy"'""")
    assert result.code == 1 and "h.npy is not a regular file" in result.err


@on_linux
@pytest.mark.parametrize("kind", ["program", "function", "suite"])
def test_a_timeout_ends_a_child_in_a_new_session(cli, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("WAITING_FILE", str(tmp_path / "pid"))
    (tmp_path / "all.txt").write_text("*")
    program = """sh -c 'setsid sleep 100 & echo $! > "$WAITING_FILE"; wait'"""
    function = ("--kernel", misbehaving("hangs_with_a_child"))
    line = {
        "program": ("--sequence-size 1 --kernel-command", program),
        "function": ("--sequence-size 1", *function),
        "suite": (f"{ONE_CASE} --expected-failures", tmp_path / "all.txt", *function),
    }[kind]
    assert "timed out" in cli(*line, "--timeout=0.5", "--json=-").out
    assert soon(lambda: has_ended(pid_in(tmp_path / "pid")))


@on_linux
def test_a_process_that_outlives_the_kernel_does_not_hold_up_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WAITING_FILE", str(tmp_path / "pid"))
    line = ("--sequence-size=1", "--kernel", misbehaving("dies_and_leaves_a_child"))
    with harness(*line, stderr=subprocess.PIPE) as process:
        try:
            assert b"exited with code 0" in process.communicate(timeout=30)[1]
        finally:
            os.kill(pid_in(tmp_path / "pid"), signal.SIGKILL)


def test_a_log_keeps_only_its_end():
    log = Log()
    subprocess.run(["sh", "-c", "yes | head -c 20000000; echo end"], stdout=log.fileno())
    assert log.tail().endswith("y\nend\n") and len(log.tail()) < 20_000
    log.clear()
    assert log.tail() == ""
    log.close()


def test_all_that_a_kernel_prints_reaches_stderr_in_a_single_run(cli):
    result = cli("--sequence-size 2 --data-set scaled --kernel", misbehaving("floods"))
    assert result.err == "chatter\n" * 50_000
