"""A suite imports a kernel only a few times, whether or not it can be forked."""

import sys

import pytest

from tests.support.sweeps import sampled

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks a kernel"),
    pytest.mark.usefixtures("one_job_here"),
]

NOT_LARGE = "--exclude steps --exclude inputs-25 --exclude units-12 --exclude many --exclude long"
THREAD = "threading.Thread(target=time.sleep, args=[999], daemon=True).start()"
KERNEL = """
import dataclasses, os, pathlib, subprocess, threading, time
from examples.numpy_kernel import run as correct

log = pathlib.Path(__file__).with_suffix(".log")
log.open("a").write("i")
importer, spoilt = os.getpid(), []
{setup}

def forked(layer, inputs):
    raise NotImplementedError(os.getpid() != importer)

def wrong(layer, inputs):
    return correct(dataclasses.replace(layer, reverse=False), inputs)

def raises(layer, inputs):
    return 1 / 0 if layer.reverse else correct(layer, inputs)

def spoils_its_process(layer, inputs):
    if layer.reverse:
        spoilt.append(True)
    return 1 / 0 if spoilt else correct(layer, inputs)

def crashes(layer, inputs):
    return os.abort() if layer.reverse else correct(layer, inputs)
"""


@pytest.fixture
def suite(cli, tmp_path):
    def invoke(setup, kernel, flags=f"--name rnn/half/fwd {NOT_LARGE} --jobs 2"):
        (tmp_path / "kernel.py").write_text(KERNEL.format(setup=setup))
        result = cli(f"suite {flags} --json - --kernel {tmp_path}/kernel.py:{kernel}")
        return result, len((tmp_path / "kernel.log").read_text())

    return invoke


@pytest.mark.parametrize(
    ("setup", "forks"),
    [
        ("", True),
        (THREAD, False),
        ("device = open(os.devnull)", False),
        ("server = subprocess.Popen(['sleep', '99'])", False),
    ],
)
def test_a_kernel_is_forked_only_if_its_import_holds_nothing(suite, setup, forks):
    (case,) = suite(setup, "forked", "--name rnn/half/fwd/plain")[0].json["cases"]
    assert case["message"].endswith(str(forks))


@sampled(
    "which",
    [f"{kernel}{how}" for kernel in ("correct", "wrong", "raises") for how in ("", "+thread")],
    sample=("raises", "correct+thread", "wrong+thread"),
)
def test_few_imports(cli, suite, which):
    kernel, _, threaded = which.partition("+")
    result, imports = suite(THREAD if threaded else "", kernel)
    assert imports <= (4 if kernel == "correct" else 8) and len(result.json["cases"]) > 50
    assert result.code == len(result.json["causes"]) == (kernel != "correct")
    for cause in result.json["causes"]:
        assert cli(cause["command"].removeprefix("rnn-harness")).code == 1


@pytest.mark.parametrize("setup", ["", THREAD], ids=["plain", "threaded"])
@pytest.mark.parametrize("kernel", ["spoils_its_process", "crashes"])
def test_a_failure_costs_only_its_own_case(suite, setup, kernel):
    result, _ = suite(setup, kernel, "--name rnn/half/fwd --exclude mix --jobs 1 --no-shrink")
    for case in result.json["cases"]:
        assert (case["verdict"] == "fail") == ("reverse" in case["name"]), case["name"]


def test_a_later_import_that_fails_costs_one_case(suite):
    setup = f"{THREAD}\nassert len(log.read_text()) != 3"
    result, _ = suite(setup, "crashes", "--name rnn/half/fwd --exclude mix --jobs 1 --no-shrink")
    (lost,) = (case for case in result.json["cases"] if case["verdict"] == "inconclusive")
    assert result.code == 1 and "loaded earlier, but not this time" in lost["message"]
    assert result.json["counts"]["pass"] > 30
