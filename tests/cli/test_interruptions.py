"""Signals and broken streams leave no kernel running, and no report that misleads."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.paths import misbehaving
from tests.support.processes import harness, has_ended, pid_in, soon

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and /dev/full")

WAITS = ("--kernel", misbehaving("waits_on_nine_steps"))
FLOODS = ("--sequence-size=2", "--kernel", misbehaving("floods"))


@pytest.fixture
def waiting(tmp_path, monkeypatch):
    monkeypatch.setenv("WAITING_FILE", str(tmp_path / "waiting"))
    return tmp_path / "waiting"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGQUIT", "SIGKILL"])
def test_a_signal_leaves_no_older_pass(cli, tmp_path, waiting, name):
    flags = [f"--{form}={tmp_path / form}" for form in ("json", "junit", "html")]
    assert cli("--sequence-size 2", *flags).code == 0
    with harness("--sequence-size=9", *WAITS, *flags) as process:
        kernel = pid_in(waiting)
        process.send_signal(getattr(signal, name))
        if name == "SIGKILL":
            os.kill(kernel, signal.SIGKILL)
        else:
            assert process.wait() == 130
    assert soon(lambda: has_ended(kernel))
    report = json.loads((tmp_path / "json").read_text())
    assert (report["verdict"], report["interrupted"]) == ("inconclusive", True)
    assert ElementTree.parse(tmp_path / "junit").getroot().get("errors") == "1"
    assert "<title>inconclusive" in (tmp_path / "html").read_text()


def test_an_interruption_before_the_run_leaves_no_older_pass(cli, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "json").write_text('{"verdict": "pass"}')
    monkeypatch.setattr("rnn_harness.cli.layer_command.build_case", interrupt)
    assert cli("--sequence-size 2 --json", tmp_path / "json").code == 130
    assert json.loads((tmp_path / "json").read_text())["verdict"] == "inconclusive"


def test_nohup_is_respected(waiting):
    line = ("--sequence-size=9", "--timeout=1", *WAITS)
    with harness(*line, ignoring=[signal.SIGHUP]) as process:
        pid_in(waiting)
        process.send_signal(signal.SIGHUP)
        assert process.wait() == 1


def test_a_suite_that_is_hung_up_on_says_so_in_junit(tmp_path, waiting):
    cases, junit = tmp_path / "cases.txt", tmp_path / "junit.xml"
    cases.write_text("--sequence-size 2\n--sequence-size 9\n")
    with harness("suite", cases, "--jobs=1", "--junit", junit, *WAITS) as process:
        kernel = pid_in(waiting)
        os.killpg(process.pid, signal.SIGHUP)
        assert process.wait() == 130
    assert soon(lambda: has_ended(kernel))
    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("2", "1")
    assert "cut short" in suite.find("testcase/error").get("message")


@pytest.mark.parametrize("command", ["--sequence-size 2", "suite --name rnn/float/fwd/plain"])
def test_an_unwritable_report_costs_neither_the_others_nor_the_verdict(cli, tmp_path, command):
    result = cli(f"{command} --json /dev/full --junit", tmp_path / "junit.xml")
    assert result.code == 2 and "PASS" in result.out
    assert result.err.startswith("error: cannot write /dev/full")
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "0"


@pytest.mark.parametrize("line", [FLOODS, ("--sequence-size=2", "--profile", "--junit=-")])
def test_a_closed_pipe_changes_no_report(tmp_path, line):
    reader, writer = os.pipe()
    os.close(reader)
    with harness(*line, "--html", tmp_path / "html", stdout=writer, stderr=writer) as process:
        os.close(writer)
        assert process.wait() == 141
    assert "<title>pass" in (tmp_path / "html").read_text()


def test_a_full_stderr_changes_no_verdict():
    with open("/dev/full", "w") as full, harness(*FLOODS, "--json=-", stderr=full) as process:
        assert process.wait() == 0


@pytest.mark.parametrize("name", ["/dev/fd/1", "link"])
def test_any_name_for_stdout_holds_the_report_alone(tmp_path, name):
    (tmp_path / "link").symlink_to("/proc/self/fd/1")
    with harness("--sequence-size=2", "--json", tmp_path / name, stdout=subprocess.PIPE) as process:
        assert json.load(process.stdout)["verdict"] == "pass"


def test_two_reports_cannot_share_stdout():
    line = ("--sequence-size=2", "--json=-", "--junit=/dev/fd/1")
    with harness(*line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"in use already" in process.stderr.read()
