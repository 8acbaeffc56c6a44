"""No report outlives the run that it describes, and each says all that the run found."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.paths import ROOT

REPORTS = "--json r.json --junit=r.xml --html r.html"
SKIPS = "--kernel-command \"sh -c 'exit 77'\""


@pytest.fixture
def older_pass(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli(f"--sequence-size 1 --data-set scaled {REPORTS}").code == 0


@pytest.mark.parametrize(
    "line",
    [
        "model absent.onnx",
        "lstm --load absent.npz",
        "suite absent.txt",
        "train --steps 0",
        "absent.py:cell",
        "lsmt",
        "--sequence-size 1 --no-such-flag",
        "--sequence-size 1 --dump absent/run.npz",
        "--sequence-size 1 --json r.json",
    ],
)
def test_bad_input_leaves_no_older_pass(cli, older_pass, line):
    assert cli(f"{line} {REPORTS}").code == 2
    assert json.loads(Path("r.json").read_text())["verdict"] == "inconclusive"
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"
    assert "<title>inconclusive" in Path("r.html").read_text()


def test_an_older_report_is_kept_as_an_input_or_under_help(cli, older_pass):
    before = Path("r.json").read_text()
    lines = ["--load=./r.json", "suite r.json", "--sequence-size 1 --kernel-command 'cat r.json'"]
    for line, code in {**dict.fromkeys(lines, 2), "lstm --help": 0}.items():
        assert cli(f"{line} --json r.json").code == code
        assert Path("r.json").read_text() == before, line


def test_bad_input_spares_a_file_that_is_no_report(cli, tmp_path):
    (path := tmp_path / "settings.json").write_text("{}")
    assert cli("--sequence-size 0 --json", path).code == 2
    assert path.read_text() == "{}"


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
def test_a_full_stdout_is_named():
    line = [sys.executable, "-m", "rnn_harness", "--version"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(line, cwd=ROOT, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and "stdout" in result.stderr


def test_junit_has_the_warnings_and_only_what_jenkins_allows(cli):
    root = ElementTree.fromstring(cli("gru --sequence-size 1 --steps-per-wu 1 --junit -").out)
    assert root.attrib == {"tests": "1", "failures": "0", "errors": "0"}
    assert root.find("testsuite").get("skipped") == "0"
    assert root.find("testsuite/testcase/system-err").text.startswith("warning: --steps-per-wu")


def test_junit_has_an_error_for_a_suite_that_judged_nothing(cli):
    result = cli(f"suite --name rnn/float/fwd/plain --jobs 1 {SKIPS} --junit -")
    root = ElementTree.fromstring(result.out)
    assert (result.code, root.get("tests"), root.get("errors")) == (3, "2", "1")
    assert "1 skipped" in root.find("testsuite/testcase/error").get("message")
