"""The serving example, and a sample of the benchmark that measures the verdict on functions."""

import pytest

from rnn_harness import assert_correct, verify

torch = pytest.importorskip("torch")

from benchmarks.functions.faults import FAULTS, host  # noqa: E402
from benchmarks.functions.rivals import RIVALS, one_call, rejecting  # noqa: E402
from benchmarks.functions.runs import PairRun  # noqa: E402
from examples import serving  # noqa: E402


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.float])
def test_the_serving_example_passes_and_its_mistake_fails(dtype):
    def args():
        return serving.args(dtype=dtype)

    report = assert_correct(serving.fast, reference=serving.naive, args=args)
    assert {tensor.name for tensor in report.tensors} == {"output", "pool"}
    report = verify(serving.mistaken, reference=serving.naive, args=args)
    assert {tensor.name for tensor in report.tensors if tensor.verdict == "fail"} == {
        "output",
        "pool",
    }
    assert not any("ignores resumed" in each for each in report.diagnosis)


@pytest.mark.parametrize("name", FAULTS)
def test_a_host_passes_and_each_fault_still_finds_its_place(name):
    correct = host(name)
    assert_correct(correct.fast, reference=correct.naive, args=correct.args)
    for fault in FAULTS[name]:  # one that raised would be caught for the wrong reason
        assert one_call(host(name, fault).fast, correct.args(dtype=torch.float))[0]


@pytest.mark.parametrize("name", ["lstm", "lstm-cell"])
def test_a_pair_passes(name):
    assert PairRun(name, "half", "plain", 20, 0).score().verdict == "pass"


def test_the_rivals_accept_the_reference_and_reject_a_wrong_gradient():
    module = host("gla", "gradient-cut-between-chunks")
    args = module.args(dtype=torch.float)
    assert rejecting(module.naive, module.naive, args, "float") == set()
    assert rejecting(module.fast, module.naive, args, "float") == set(RIVALS)
