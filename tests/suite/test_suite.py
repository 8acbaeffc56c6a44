"""Suite files, selection, and what CI needs from a suite."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from examples.numpy_kernel import run
from rnn_harness import assert_correct, suite_cases
from tests.support.paths import misbehaving

pytestmark = pytest.mark.usefixtures("one_job_here")

PASSES, FAILS = "--sequence-size 2", "--sequence-size 2 --inject-fault drop-bias"
INCONCLUSIVE = "--sequence-size 40 --phase all --nonlinearity-type relu --data-set poplibs"
TOO_BIG = "--sequence-size 2 --bytes-per-tile 8"


@pytest.fixture
def suite(cli, tmp_path):
    def invoke(lines, flags="", *extra):
        (tmp_path / "cases.txt").write_text("\n".join(lines))
        return cli(f"suite --json - {flags}", *extra, tmp_path / "cases.txt")

    return invoke


def verdicts(result):
    return [case["verdict"] for case in result.json["cases"]]


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([PASSES, f"{PASSES} --compile-only"], 0),
        ([PASSES, INCONCLUSIVE], 3),
        ([INCONCLUSIVE, TOO_BIG], 4),
        ([TOO_BIG, FAILS], 1),
    ],
)
def test_the_worst_case_decides_the_exit_code(suite, lines, code):
    assert suite(lines).code == code


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(cli, tmp_path, encoding):
    text = (
        "# naïve comment, with 'a quote\r\n\r\n"
        "  --seq 2 --cell-order '{update, reset, cell}'  # why\r\n"
        "rnn-harness lstm\t--sequence-size=3\r\n"
    )
    (tmp_path / "cases.txt").write_bytes(text.encode(encoding))
    report = cli("suite --json - --cell gru --cell gru", tmp_path / "cases.txt").json
    assert [case["verdict"] for case in report["cases"]] == ["pass"]
    assert "{update,reset,cell}" in report["cases"][0]["command"]


def test_a_bad_line_is_reported_by_number_before_anything_runs(suite):
    result = suite([PASSES, "", "--sequence-size 0", "--sequence-size '1"], "--kernel absent.py:f")
    assert (result.code, result.out) == (2, "")
    assert "line 3: --sequence-size must be" in result.err
    assert "line 4: no closing quotation" in result.err


def test_the_listing_is_a_suite_file_of_the_same_cases(cli, suite):
    flags = "--name 'gru/half/all/*lengths*' --exclude mix"
    listed = cli(f"suite --list {flags}").out.splitlines()
    built_in = cli(f"suite --json - {flags}").json["cases"]
    assert [line.split("  # ")[1] for line in listed] == [case["name"] for case in built_in]
    assert [c["tensors"] for c in suite(listed).json["cases"]] == [c["tensors"] for c in built_in]


def test_shards_cover_every_case_once(cli):
    listing = "suite --list --cell rnn --random 7"
    shards = [cli(f"{listing} --shard {k}/3").out.splitlines() for k in (1, 2, 3)]
    assert sorted(line for shard in shards for line in shard) == sorted(
        cli(listing).out.splitlines()
    )
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_random_cases_follow_the_seed_and_the_filters(cli):
    def listed(flags):
        return cli(f"suite --list --name random --cell gru --data-type float {flags}").out

    assert listed("--random 9").startswith(listed("--random 4"))
    assert listed("--random 9").count("gru --seq") == 9
    assert listed("--random 4") != listed("--random 4 --seed 1")


@pytest.mark.parametrize(
    "flags",
    [
        "--shard 3/2",
        "--name absent",
        "--jobs 0",
        "--list --json x",
        "a b",
        "--shard 9999/9999 --exclude mix",
    ],
)
def test_a_bad_suite_flag_is_a_usage_error(cli, flags):
    result = cli(f"suite {flags}")
    assert (result.code, len(result.err.splitlines())) == (2, 1)


def test_an_expected_failure_passes_and_an_unexpected_pass_fails(suite, tmp_path):
    expected = tmp_path / "expected.txt"
    expected.write_text("# known\n*drop-bias\nno-such-case\n")
    result = suite([PASSES, FAILS], "--expected-failures", expected)
    assert (result.code, verdicts(result)) == (0, ["pass", "fail"])
    assert "'no-such-case' names no case" in result.err
    expected.write_text(f"{PASSES}\n{FAILS}\n")
    result = suite([PASSES, FAILS], "--expected-failures", expected)
    assert result.code == 1
    assert "Unexpected pass" in result.err


def test_a_suite_of_skipped_cases_does_not_pass(suite):
    result = suite([PASSES], "--kernel", misbehaving("unsupported"))
    assert (result.code, verdicts(result)) == (3, ["skipped"])


def test_a_crash_costs_one_case(suite):
    lines = [f"--sequence-size {steps}" for steps in (2, 3, 4)]
    result = suite(lines, "--jobs 1 --kernel", misbehaving("crashes_on_three_steps"))
    assert verdicts(result) == ["pass", "fail", "pass"]
    smallest = "--sequence-size 3 --batch-size 1 --input-size 1 --output-size 1"
    assert smallest in result.json["causes"][0]["command"]


def test_a_hang_costs_one_case(suite):
    lines = [f"--sequence-size {steps} --output-size 1" for steps in (1, 2)]
    result = suite(lines, "--timeout 1 --kernel", misbehaving("hangs_on_one_step"))
    assert verdicts(result) == ["fail", "pass"]


def test_a_failure_that_needs_an_earlier_case_is_repeated_with_it_at_any_job_count(cli, suite):
    lines = [f"--sequence-size 2 --output-size {width}" for width in (6, 3) * 20]
    kernel = misbehaving("spoilt_by_a_wide_call")
    one, three = (suite(lines, f"--jobs {jobs} --kernel", kernel).json for jobs in (1, 3))
    assert one == three
    pasted = one["causes"][0]["command"].removeprefix("rnn-harness")
    assert cli(pasted).code == 1
    assert cli(pasted.partition("--after")[0]).code == 0


def test_junit_counts_agree_with_its_cases(suite, tmp_path):
    suite([PASSES, FAILS, INCONCLUSIVE], "--junit", tmp_path / "junit.xml")
    element = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [element.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [[child.tag for child in case] for case in element] == [[], ["failure"], ["error"]]
    assert "the bias b is ignored" in element.find("testcase/failure").text


def test_ctrl_c_keeps_the_finished_cases_and_stops_the_kernel(tmp_path):
    cases, report, waiting = (tmp_path / name for name in ("cases.txt", "report.json", "waiting"))
    cases.write_text("--sequence-size 2\n--sequence-size 9\n")
    command = [
        "suite",
        cases,
        "--jobs=1",
        "--json",
        report,
        "--kernel",
        misbehaving("waits_on_nine_steps"),
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "rnn_harness", *command],
        env=os.environ | {"WAITING_FILE": str(waiting)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (waiting.exists() and waiting.read_text()):
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    saved = json.loads(report.read_text())
    assert (process.returncode, saved["verdict"], saved["counts"]) == (
        130,
        "inconclusive",
        {"pass": 1},
    )
    with pytest.raises(ProcessLookupError):
        os.kill(int(waiting.read_text()), 0)


@pytest.mark.parametrize(
    "case", suite_cases(data_type="half", phase="all", name="same-again"), ids=str
)
def test_cases_work_as_pytest_parameters(case):
    assert assert_correct(run, case).verdict == "pass"


def test_a_case_that_its_data_leave_open_is_settled_on_another_seed(cli):
    name = "gru-reset-after/bfloat16/all/unit-sizes"
    flags = f"--name {name} --seed 50 --kernel examples/numpy_kernel.py:run"
    line = cli(f"suite --list {flags}").out.partition("#")[0]
    assert cli(f"{line} --kernel examples/numpy_kernel.py:run").code == 3
    (case,) = cli(f"suite {flags} --json -").json["cases"]
    assert case["verdict"] == "pass"
    assert "--seed 51" in case["command"]


def test_a_crash_shows_the_kernels_line_and_not_the_harness(suite):
    result = suite([PASSES], "--kernel", misbehaving("segfaults"))
    assert "in segfaults" in result.err and "guarded_call" not in result.err


def test_a_failure_that_does_not_come_back_says_what_was_seen(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER_FILE", str(tmp_path / "marker"))
    result = suite([PASSES], "--kernel", misbehaving("fails_only_once"))
    assert result.code == 1
    assert "First wrong: h at step 0" in result.err and "not deterministic" in result.err


def test_the_warnings_of_passing_cases_are_shown_once(suite):
    result = suite([PASSES, "--sequence-size 3"], "--kernel", misbehaving("counts_its_steps"))
    assert (result.code, result.err.count("no output is named 'steps'")) == (0, 1)


def test_a_lines_missing_kernel_is_reported_before_anything_runs(suite):
    result = suite([PASSES, f"{PASSES} --kernel absent.py:run"])
    assert result.code == 2 and "line 2: --kernel: there is no file" in result.err


def test_lines_that_a_filter_leaves_out_are_counted(suite):
    result = suite([PASSES, f"lstm {PASSES}"], "--cell lstm --cell gru")
    assert verdicts(result) == ["pass"] and "leave out 1 of the file's lines" in result.err


def test_a_damaged_character_in_a_comment_does_no_harm(cli, tmp_path):
    (tmp_path / "cases.txt").write_bytes("--seq 2 # \ud800\n".encode("utf-16", "surrogatepass"))
    assert cli("suite --list", tmp_path / "cases.txt").code == 0


def test_each_failure_has_only_what_was_printed_for_it(cli, tmp_path):
    kernel, cases = tmp_path / "kernel.py", tmp_path / "cases.txt"
    kernel.write_text("def run(layer, inputs):\n    print('steps', layer.sequence_size)\n")
    cases.write_text("--seq 1\n--seq 2\n")
    report = cli(f"suite --json - --jobs 1 --kernel {kernel}:run", cases).json
    assert [case["warnings"] for case in report["cases"]] == [
        [f"the kernel printed: steps {steps}"] for steps in (1, 2)
    ]


def test_shrinking_keeps_to_one_of_two_errors_from_the_same_line(cli, tmp_path):
    kernel, cases = tmp_path / "kernel.py", tmp_path / "cases.txt"
    kernel.write_text(
        "def run(layer, inputs):\n"
        "    raise ValueError(f'{layer.sequence_size} reversed' if layer.reverse else 'other')\n"
    )
    cases.write_text("--seq 3 --reverse\n")
    (cause,) = cli(f"suite --json - --kernel {kernel}:run", cases).json["causes"]
    assert "--reverse" in cause["command"] and "--sequence-size 1 " in cause["command"]
