"""A reference with no Layer behind it can be judged, and its result put into words."""

import numpy as np
import pytest

from rnn_harness.reference.budget.number import Number
from rnn_harness.reference.budget.precision import LIMITS, Precision
from rnn_harness.reports.sentences import word
from rnn_harness.reports.wording import place
from rnn_harness.spec.findings import Finding, Findings
from rnn_harness.verdict.compare import compare_by
from rnn_harness.verdict.decide import decide, over_data_sets
from rnn_harness.verdict.rules import Rules
from rnn_harness.verdict.tensor_verdicts import assess

PRECISION = Precision(LIMITS["half"], LIMITS["float"], LIMITS["float"], accumulations=1)
INPUTS = {"x": np.random.default_rng(0).uniform(1, 2, (6, 5))}
RULES = {"sums": Rules(per_step=True, reverse=True, axes=("frame", "channel"))}


class SumsFromTheEnd:
    def exact(self, inputs):
        return {"sums": np.cumsum(inputs["x"][::-1], axis=0)[::-1]}

    def expectations(self, inputs, precision, outputs=None, on_progress=None):
        sums = self.exact(inputs)["sums"]
        return {"sums": Number(sums, None, precision).stored(sums, None)}


def judged(sums):
    expected = SumsFromTheEnd().expectations(INPUTS, PRECISION)["sums"]
    comparison = compare_by(RULES["sums"], expected, sums)
    return assess(RULES, "drawn", {"sums": sums}, [("sums", expected.value, comparison)])


def correct():
    return SumsFromTheEnd().exact(INPUTS)["sums"].astype(np.float16)


def test_a_correct_result_passes():
    assert over_data_sets(RULES, judged(correct()).tensors) == ("pass", [])


def test_the_first_wrong_element_is_worded_by_its_rules():
    sums = correct()
    sums[:4, 2] = 0
    found = judged(sums)
    assert over_data_sets(RULES, found.tensors) == ("fail", [])
    assert place(RULES["sums"].axes, found.first_failure.index) == "frame 3, channel 2"
    assert word(found.mismatches[0]).startswith("mismatch on element sums[3,2]: ")


@pytest.mark.parametrize(
    ("sums", "verdict", "warned"), [(correct(), "inconclusive", 1), (2 * correct(), "fail", 2)]
)
def test_a_doubt_withholds_a_pass_and_never_hides_a_failure(sums, verdict, warned):
    found = Findings(None, "", "", first_failure=judged(sums).first_failure)
    decide(found, [Finding("no-steps"), Finding("untouched")])
    assert (found.verdict, len(found.warnings)) == (verdict, warned)
    assert found.ended_by("no-steps") == (verdict == "inconclusive")
