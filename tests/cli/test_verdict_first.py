"""A failing run shows its verdict before it searches for the cause, and keeps it come what may."""

import json
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.paths import ROOT
from tests.support.processes import harness, has_ended, pid_in, soon

SEARCH = "rnn_harness.diagnosis.further_calls.advice_on"
LAYER = "lstm --sequence-size 4 --batch-size 2 --input-size 8 --output-size 8"
WRONG = "--kernel examples/lstm.py:ported"
HANGS_IN_THE_SEARCH = """
import os, time
from pathlib import Path
from examples.numpy_kernel import run
calls = []

def kernel(layer, inputs):
    calls.append(layer)
    if len(calls) > 2:
        Path(__file__).with_name("waiting").write_text(str(os.getpid()))
        time.sleep(60)
    return {"h": run(layer, inputs)["h"] + 1}
"""
FUNCTION = [
    "function",
    *(
        f"--{flag}={ROOT}/tests/support/scans.py:{name}"
        for flag, name in (("reference", "naive"), ("args", "args"))
    ),
]
IGNORES_THE_GATE = """
import os, time
from pathlib import Path
from tests.support.scans import fast
calls, told = [], Path(__file__).with_name("told")

def kernel(x, gate):
    calls.append(x)
    while len(calls) > 1 and not told.exists():  # only a search calls it again
        time.sleep(0.01)
    if len(calls) > 1 and told.read_text():
        os._exit(7)
    return fast(x, 0 * gate)
"""


@pytest.fixture(params=["kernel", "device", "results", "inputs"])
def failing(request, cli, tmp_path):
    """Each kind of single run."""
    if request.param in ("kernel", "device"):
        return f"{LAYER} {WRONG if request.param == 'kernel' else '--inject-fault drop-bias'}"
    dump = tmp_path / "run.npz"
    assert cli(f"{LAYER} --inject-fault drop-bias --data-set scaled --dump", dump).code == 1
    return f"lstm --load {dump} {WRONG if request.param == 'inputs' else ''}"


def test_the_verdict_is_printed_before_the_search(cli, capfd, monkeypatch, tmp_path, failing):
    from rnn_harness.diagnosis.further_calls import advice_on

    before = []

    def watched(*evidence):
        before.append(capfd.readouterr())
        return advice_on(*evidence)

    monkeypatch.setattr(SEARCH, watched)
    after = cli(failing, "--json", tmp_path / "json")
    ((out, err),) = before
    assert out.endswith("FAIL\n") and "First wrong: " in err and "Diagnosis" not in err
    (diagnosis,) = json.loads((tmp_path / "json").read_text())["diagnosis"]
    first, repeat, _, last = after.err.splitlines()
    assert (after.code, after.out, first) == (1, "", f"Diagnosis: {diagnosis}")
    assert repeat.startswith("To repeat it") and last == "Validation failed"


def test_training_prints_its_verdict_before_the_search(cli, capfd, monkeypatch, tmp_path):
    from rnn_harness.diagnosis.search import explain

    before = []

    def watched(*evidence):
        before.append(capfd.readouterr())
        return explain(*evidence)

    monkeypatch.setattr("rnn_harness.diagnosis.search.explain", watched)
    after = cli(f"train --cell {LAYER} --inject-fault drop-bias --json", tmp_path / "json")
    ((out, err),) = before
    assert out.endswith("FAIL\n") and "First wrong: " in err and "Diagnosis" not in err
    (diagnosis,) = json.loads((tmp_path / "json").read_text())["diagnosis"]
    assert after.code == 1 and after.err.startswith(f"Diagnosis: {diagnosis}\nTo repeat it")


@pytest.mark.parametrize("crash", ["", "crash"])
def test_a_function_prints_its_verdict_before_the_search(tmp_path, crash):
    pytest.importorskip("torch")
    (tmp_path / "held.py").write_text(IGNORES_THE_GATE)
    words = *FUNCTION, f"--kernel={tmp_path}/held.py:kernel", f"--json={tmp_path / 'json'}"
    with harness(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"FAIL\n" in iter(process.stdout.readline, b"")
        (tmp_path / "draft").write_text(crash)
        (tmp_path / "draft").rename(tmp_path / "told")
        err = process.stderr.read().decode()
        assert process.wait() == 1 and err.endswith("Validation failed\n")
    report = json.loads((tmp_path / "json").read_text())
    assert (report["verdict"], report["first_failure"]["tensor"]) == ("fail", "output")
    said = report["warnings" if crash else "diagnosis"][0]
    assert said in err
    assert (
        "the kernel was running when its process ended, with 7" if crash else "ignores gate"
    ) in said


def test_a_search_that_runs_out_of_memory_keeps_the_verdict(cli, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(SEARCH, exhausted)
    result = cli(f"{LAYER} --inject-fault drop-bias --json -")
    assert (result.code, result.json["verdict"], result.json["diagnosis"]) == (1, "fail", [])
    assert "the search ran out of memory" in result.json["warnings"][-1]


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")
def test_ctrl_c_in_the_search_keeps_the_verdict_and_the_reports(tmp_path):
    (tmp_path / "slow.py").write_text(HANGS_IN_THE_SEARCH)
    flags = [f"--{form}={tmp_path / form}" for form in ("json", "junit", "html")]
    words = *LAYER.split(), f"--kernel={tmp_path}/slow.py:kernel", *flags
    with harness(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        kernel = pid_in(tmp_path / "waiting")
        assert b"FAIL\n" in iter(process.stdout.readline, b"")
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(b"Validation failed\n")
        assert process.wait() == 1
    assert soon(lambda: has_ended(kernel))
    report = json.loads((tmp_path / "json").read_text())
    assert (report["verdict"], report["first_failure"]["tensor"]) == ("fail", "h")
    assert "the search was interrupted" in report["warnings"][-1]
    assert ElementTree.parse(tmp_path / "junit").getroot().get("failures") == "1"
    assert "<title>fail" in (tmp_path / "html").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
def test_a_broken_stdout_costs_the_report_no_diagnosis(tmp_path):
    words = *LAYER.split(), "--inject-fault=drop-bias", f"--json={tmp_path / 'json'}"
    with open("/dev/full", "w") as full, harness(*words, stdout=full) as process:
        assert process.wait() == 2
    report = json.loads((tmp_path / "json").read_text())
    assert report["diagnosis"] == ["matches if the bias b is ignored"]
