"""Systems unlike the usual one: Windows, as far as it can be imitated, and a limit on files."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from rnn_harness.kernels.process.log import Log
from rnn_harness.kernels.process.program import Program
from rnn_harness.spec import words
from tests.support.paths import ROOT


def test_a_log_needs_no_set_blocking(monkeypatch):
    monkeypatch.delattr(os, "set_blocking", raising=False)
    log = Log()
    os.write(log.fileno(), b"text")
    assert log.tail() == "text"
    log.close()


def test_windows_keeps_the_backslashes_of_a_command(monkeypatch):
    monkeypatch.setattr(words, "_ESCAPE", "")
    monkeypatch.setattr("shutil.which", str)
    program = Program(r'"C:\Program Files\k.exe" \\host\w#1.bin "D:\out\"', 1)
    program.start()
    assert program.arguments == [r"C:\Program Files\k.exe", r"\\host\w#1.bin", "D:\\out\\"]
    assert words.split_words(shlex.join(program.arguments)) == program.arguments


def with_small_files(*arguments, **more):
    resource = pytest.importorskip("resource")
    return subprocess.run(
        [sys.executable, "-B", "-m", "rnn_harness", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        cwd=ROOT,
        capture_output=True,
        text=True,
        **more,
    )


def test_a_limit_on_files_does_not_cost_a_suite_its_verdict():
    lines = [f"--sequence-size 2 --data-set scaled --seed {seed}" for seed in range(8)]
    result = with_small_files("suite", "--jobs=1", "--json=-", "-", input="\n".join(lines))
    cases = json.loads(result.stdout)["cases"]
    assert [(case["status"], case["command"][-1]) for case in cases] == [
        ("pass", str(seed)) for seed in range(8)
    ]


@pytest.mark.parametrize(
    ("width", "message"), [(64, "w_h.npy: File too large"), (4, "grew too large")]
)
def test_a_limit_on_files_is_no_fault_of_a_programs(width, message):
    program = """sh -c 'exec head -c 9000 /dev/zero > "$0/h.npy"'"""
    result = with_small_files(
        "--sequence-size=1", f"--output-size={width}", "--kernel-command", program
    )
    assert result.returncode == 2 and message in result.stderr
