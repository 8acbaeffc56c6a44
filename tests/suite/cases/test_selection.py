"""A filter spares the making of other cases, and loses none of its own."""

import pytest

from rnn_harness import suite_cases
from rnn_harness.suite.cases.selection import picks

pytestmark = pytest.mark.usefixtures("one_job_here")


@pytest.fixture(scope="module")
def names():
    return [str(case) for case in suite_cases(cell="rnn")]


@pytest.mark.parametrize(
    "pattern",
    ["nn/half/f", "16/wu/", "wd/plain", "r?n/*/wu/*aligned*", "*at*/no-h[0]", "*[f/]/[ab]*/plain"],
)
def test_a_name_picks_the_same_as_from_the_whole_list(names, pattern):
    picked = [name for name in names if picks(pattern, name)]
    assert [str(case) for case in suite_cases(cell="rnn", name=pattern)] == picked


def test_an_expected_failure_may_name_a_case_that_is_not_chosen(cli, tmp_path):
    (known := tmp_path / "known.txt").write_text("gru/half/all/plain")
    result = cli("suite --cell rnn --name float/fwd/plain --jobs 1 --expected-failures", known)
    assert (result.code, result.err) == (0, "")
