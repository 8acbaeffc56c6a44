"""A suite does not pass on cases that were never judged."""

from contextlib import closing

import pytest

from rnn_harness import Layer
from rnn_harness.spec.case import Case, KernelOptions
from rnn_harness.spec.findings import Finding, Findings
from rnn_harness.suite.results import Results, status_of
from rnn_harness.suite.running.runner import KernelRunner

pytestmark = pytest.mark.usefixtures("one_job_here")

LSTM = "lstm --sequence-size 3 --data-set scaled"
CRASHES = """
import rnn_harness
from onnx.reference import ReferenceEvaluator

broken = False

@rnn_harness.onnx_kernel
def run(model, feeds):
    global broken
    broken |= "sequence_lens" in feeds
    if broken:
        raise RuntimeError("an illegal memory access")
    return ReferenceEvaluator(model).run(None, feeds)
"""


@pytest.fixture
def crashes(tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "k.py").write_text(CRASHES)
    return f"{tmp_path}/k.py:run"


@pytest.mark.parametrize(
    ("flag", "code", "counts"),
    [
        ("", 3, {"pass": 2, "inconclusive": 1, "skipped": 1}),
        ("--max-skipped 1", 3, {"pass": 2, "inconclusive": 1, "skipped": 1}),
        ("--max-skipped 2", 0, {"pass": 2, "skipped": 2}),
    ],
)
def test_a_runtimes_crash_needs_an_allowance(cli, tmp_path, crashes, flag, code, counts):
    options = "", "--variable-time-steps 2", "--activation swish", ""
    (lines := tmp_path / "cases.txt").write_text("".join(f"{LSTM} {each}\n" for each in options))
    result = cli(f"suite {flag} --jobs 1 --json - --kernel", crashes, lines)
    assert (result.code, result.json["counts"]) == (code, counts)
    assert "an illegal memory access" in result.err
    assert ("--max-skipped 2 would take them all" in result.err) == bool(code)


def test_further_cases_avoid_only_the_errors_that_are_reported(crashes):
    case = Case(Layer("lstm", variable_time_steps=(2,)), user=KernelOptions(crashes))
    with KernelRunner() as runner:
        assert not runner.refuses(case, errors=())
        assert runner.refuses(case, errors=[runner.run(case).findings.reason.subject])


def verdict_of(*outcomes):
    """Each is a type, and the kind of reason for which its generated case has no verdict."""
    with closing(Results(len(outcomes))) as results:
        for position, (data_type, kind) in enumerate(outcomes):
            case = Case(Layer(data_type=data_type), generated=True, tentative=True)
            found = Findings(case, "inconclusive" if kind else "pass", "")
            found.reason = Finding(kind) if kind else None
            results.add(position, found, status_of(found, ()))
        return results.verdict


def test_only_the_data_can_leave_a_generated_case_undecided():
    assert verdict_of(("half", None), ("half", "undecided"), ("half", "untested")) == "pass"
    assert verdict_of(("half", None), ("half", "may-be-output")) == "inconclusive"
    assert verdict_of(("half", None), ("half", "no-result")) == "inconclusive"


def test_a_type_in_which_nothing_was_decided_is_no_pass():
    assert verdict_of(("float", None), ("half", "undecided")) == "inconclusive"
    assert verdict_of(("float", None), ("half", "unsupported")) == "pass"


def test_further_cases_are_only_those_that_show_a_planted_fault(cli, tmp_path):
    (known := tmp_path / "known.txt").write_text("*")
    flags = "--cell rnn --data-type half --phase fwd --exclude steps --exclude inputs --no-shrink"
    result = cli(
        f"suite {flags} --inject-fault ignore-reverse --jobs 1 --json - --expected-failures", known
    )
    assert (result.code, list(result.json["counts"])) == (0, ["expected failure"])
