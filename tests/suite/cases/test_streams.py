"""A stream's suite: its cases, and what it reports of a failure."""

import shlex

import pytest

from benchmarks import stream_kernels as libraries
from rnn_harness import stream_kernel, suite_cases
from rnn_harness.checking.check import check_kernel
from rnn_harness.kernels.opening import InProcess
from rnn_harness.reports.sentences import word
from rnn_harness.spec.streams import blocks_of, obstacle, stream_fields
from rnn_harness.suite.failures.investigate import Failed, investigate
from tests.support.paths import ROOT

STREAMS = ROOT / "tests/support/streams.py"


def test_every_case_is_one_that_a_stream_can_have():
    cases = suite_cases(cell="rnn", options=["stream", "all"], random=40)
    layers = [call.layer for case in cases for call in (case, *case.after)]
    assert 200 < len(cases) < 600 and not any(map(obstacle, layers))
    assert all(case.layer.cuts and len(blocks_of(case.layer)) > 1 for case in cases)
    for group in ([c for c in cases if c.generated], [c for c in cases if not c.tentative]):
        blocks = [blocks_of(case.layer) for case in group]
        assert max(map(max, blocks)) > 1024 and max(map(len, blocks)) > 512
        assert any(0 in each for each in blocks)
        assert len({(c.layer.other_stream, c.layer.same_weights) for c in group}) == 7


def test_other_suites_have_no_cuts():
    cases = suite_cases(cell="rnn", options="all", random=10)
    assert not any(stream_fields(case.layer) for case in cases)


@pytest.mark.sweep
def test_the_suite_finds_cuts_that_a_narrow_library_takes(cli):
    only = "--cell rnn --data-type float --name mix --exclude long-block --exclude hundreds"
    result = cli(f"suite --kernel {STREAMS}:for_audio {only} --jobs 1 --json -")
    passed = " ".join(c["name"] for c in result.json["cases"] if c["status"] == "pass")
    assert result.code == 0
    for label in ("empty-block", "long-then-steps", "after-another", "newer-same-weights"):
        assert label in passed


def test_a_lost_state_is_one_cause_of_two_steps(cli):
    names = "--name gru/half/fwd/uneven --name gru/half/fwd/interleaved-with-older"
    result = cli(f"suite --kernel {STREAMS}:never_saves {names} --jobs 1")
    assert result.code == 1 and "Cause 1: 6 failing" in result.out
    assert "is lost between calls" in result.out
    command = next(line for line in result.out.splitlines() if "--sequence-size" in line)
    assert "--sequence-size 2 " in command and "--cuts '{1}'" in command
    assert cli(shlex.join(shlex.split(command)[1:])).code == 1


class Runner:
    def __init__(self, library):
        self.library = library

    def refreshes_cheaply(self, case):
        return True

    def run(self, case, fresh=False, diagnose=False):
        return check_kernel(case, InProcess(stream_kernel(self.library())), diagnose=False)


class RaisesWhenEmpty(libraries.Library):
    def feed_nothing(self, stream):
        raise ValueError("need at least one array to stack")


class LosesALongBlock(libraries.Library):
    def save(self, stream, block, finals):
        super().save(stream, block, finals if libraries.steps_in(block) <= 20 else {})


class WrapsEarly(libraries.Library):
    def save(self, stream, block, finals):
        stream["state"] = finals if stream["calls"] % 5 else {}


@pytest.mark.parametrize(
    ("library", "name", "need"),
    [
        (RaisesWhenEmpty, "empty-block", "an empty block (--cuts 1,0)"),
        (LosesALongBlock, "long-then-steps", "a block of 21 steps (--cuts 21)"),
        (WrapsEarly, "uneven-blocks", "6 calls of one step (--cuts 1)"),
        (
            libraries.SharesItsWeights,
            "interleaved-with-newer",
            "a second stream (--other-stream newer)",
        ),
        (libraries.SavesTheFirstFrame, "long-then-steps", "more than 2 steps"),
    ],
)
def test_cuts_shrink_to_what_a_failure_needs(library, name, need):
    case = suite_cases(cell="rnn", name=f"rnn/float/fwd/{name}", options="stream")[0]
    runner = Runner(library)
    shrunk = investigate(runner, Failed.of(0, runner.run(case).findings), shrinking=True)
    assert word(shrunk.needs()[-1]) == need
    assert Runner(libraries.Library).run(shrunk.smallest.case).findings.verdict == "pass"
