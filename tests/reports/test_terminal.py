"""The program as a process: pipes, terminals, colour, progress and Ctrl-C."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.paths import ROOT

pty = pytest.importorskip("pty")

COMMAND = [sys.executable, "-m", "rnn_harness", "--sequence-size", "4"]
SETTINGS = {
    "cwd": ROOT,
    "env": {name: value for name, value in os.environ.items() if "COLOR" not in name},
}
COLOUR = re.compile(rb"\x1b\[(\d+;)*3\d[;m]")


@contextmanager
def on_a_terminal(*flags, **variables):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *flags],
        stdout=theirs,
        stderr=theirs,
        cwd=SETTINGS["cwd"],
        env=SETTINGS["env"] | {"TERM": "xterm", **variables},
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    try:
        yield process, ours
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def read(terminal, until=None):
    text = b""
    while not (until and until in text):
        try:
            chunk = os.read(terminal, 4096)
        except OSError:  # how Linux says that the other end has closed
            break
        if not chunk:
            break
        text += chunk
    return text


def test_piped_output_is_plain():
    result = subprocess.run([*COMMAND, "--profile"], capture_output=True, check=True, **SETTINGS)
    assert result.stdout.endswith(b"PASS\n") and result.stdout.isascii()
    assert b"\x1b" not in result.stdout
    assert result.stderr == b""


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_asked_not_to(variables, coloured):
    with on_a_terminal(**variables) as (_, terminal):
        text = read(terminal)
    assert b"PASS" in text
    assert bool(COLOUR.search(text)) == coloured


def test_a_long_run_shows_progress_and_ctrl_c_ends_it_cleanly(tmp_path):
    flags = ("--runs", "200000", "--json", tmp_path / "report.json")
    with on_a_terminal(*flags) as (process, terminal):
        assert b"checking" in read(terminal, until=b"%")
        process.send_signal(signal.SIGINT)
        text = read(terminal)
        assert process.wait() == 130
    assert text.endswith(b"interrupted\r\n")
    assert b"\x1b[?25h" in text  # the cursor is shown again
    assert b"Traceback" not in text
    assert not list(tmp_path.iterdir())


def test_a_report_sent_to_dev_stdout_does_not_replace_the_log_behind_it(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        subprocess.run([*COMMAND, "--json", "/dev/stdout"], stdout=file, check=True, **SETTINGS)
    earlier, report = log.read_text().split("\n", 1)
    assert (earlier, json.loads(report)["verdict"]) == ("earlier", "pass")


def test_a_closed_pipe_ends_the_run_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(COMMAND, stdout=writer, stderr=subprocess.PIPE, **SETTINGS)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_one_line():
    with open("/dev/full", "w") as full:
        result = subprocess.run(COMMAND, stdout=full, stderr=subprocess.PIPE, **SETTINGS)
    assert result.returncode == 2
    assert result.stderr.startswith(b"error: ") and result.stderr.count(b"\n") == 1
