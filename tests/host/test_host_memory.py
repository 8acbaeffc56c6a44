"""A run that would not fit this computer is refused, by an estimate that errs on the safe side."""

import re
import subprocess
import sys

import pytest

from rnn_harness.host import resources
from tests.support.cases import case_of
from tests.support.paths import ROOT

# VmHWM starts afresh in a new program; ru_maxrss would include the test process's own peak.
RUN_AND_PRINT_STATUS = """
import sys
from rnn_harness.cli.main import run
code = run(sys.argv[1:])
print(open("/proc/self/status").read())
sys.exit(code)
"""


def test_a_huge_run_is_refused_with_the_limit_but_may_be_compiled(cli):
    line = "lstm --sequence-size 1000000 --batch-size 1000 --output-size 1000 --device-type Cpu"
    code, out, err = cli(line)
    assert (code, out) == (2, "")
    assert re.fullmatch(r"error: .*host memory.*the limit is [\d,.]+ GiB.*--compile-only\n", err)
    assert cli(f"{line} --compile-only").code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "flags",
    [
        "rnn --sequence-size 2 --input-size 1024 --output-size 1024",
        "lstm --sequence-size 8 --batch-size 256 --output-size 128",
        "lstm --sequence-size 1 --batch-size 1024 --device-type Sim2 --tiles-per-ipu 16",
        "gru --sequence-size 80 --batch-size 80 --input-size 1 --output-size 1 --packed "
        "--with-real-time-steps true",
        "lstm --sequence-size 2 --ipus 64 --tiles-per-ipu 4096 --num-layers 4 --shards 2",
        "linear-attention --sequence-size 1 --batch-size 6 --key-size 128 --value-size 128",
    ],
)
def test_the_estimate_bounds_the_measured_peak(flags, tmp_path):
    line = f"{flags} --phase all --data-set scaled"
    result = subprocess.run(
        [sys.executable, "-c", RUN_AND_PRINT_STATUS, *line.split(), "--dump", tmp_path / "run.npz"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    peak = 1024 * int(re.search(r"VmHWM:\s+(\d+) kB", result.stdout)[1])
    assert peak < resources.memory_needed(case_of(line)) < 4 * peak
