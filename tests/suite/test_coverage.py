"""Weight gradients are tried at every length in every type, and the summary says what was not."""

from itertools import product

import pytest

from benchmarks.kernels import Narrow
from examples.numpy_kernel import NumpyKernel
from rnn_harness import suite_cases
from rnn_harness.checking.check import check_kernel
from rnn_harness.spec.cells import CELLS
from rnn_harness.suite.cases.generated import Space

pytestmark = pytest.mark.usefixtures("one_job_here")

RNN = Space(CELLS["rnn"], {})
KERNEL = """
from examples.numpy_kernel import run

def short_gradients(layer, inputs):
    if layer.phase != "fwd" and (layer.data_type == "half" or layer.sequence_size > 8):
        raise NotImplementedError
    return run(layer, inputs)
"""


class LosesSteps(NumpyKernel):
    """An RNN whose three parameters' gradients lack the steps for which `lost` holds."""

    def __init__(self, lost):
        self.lost = lost

    def __call__(self, layer, inputs):
        self.additions = 0
        return super().__call__(layer, inputs)

    def accumulate(self, so_far, more):
        step = self.layer.sequence_size - 1 - self.additions // 3
        self.additions += 1
        return so_far if self.lost(step) else so_far + more


def verdict(case, kernel):
    return check_kernel(case, kernel, diagnose=False).findings.verdict


@pytest.mark.parametrize("step", [0, 511, 512, 1024])
def test_one_lost_step_in_1025_fails_in_bfloat16(step):
    case = RNN.case_named("rnn/bfloat16/all/mix+steps-1025")
    assert verdict(case, LosesSteps(lambda t: t == step)) == "fail"


def test_every_length_meets_every_type_in_both_phases_with_weight_gradients():
    layers = [RNN.case(row).layer for row in RNN.rows]
    met = {(each.sequence_size, each.data_type, each.phase) for each in layers}
    assert met >= set(product((64, 65, 1025), ("half", "float", "bfloat16"), ("wu", "all")))


@pytest.mark.parametrize(
    "name", ["many-rows", "three-layers", "long-sums", "long-sums+deep+lengths"]
)
def test_the_hardest_sums_are_decided_in_bfloat16(name):
    def blank(layer, inputs):
        return {n: a * (not n.startswith("dw")) for n, a in NumpyKernel()(layer, inputs).items()}

    cases = suite_cases(cell="rnn", name=f"bfloat16/all/{name}")
    case = next(case for case in cases if case.name == f"rnn/bfloat16/all/{name}")
    assert (verdict(case, Narrow()), verdict(case, blank)) == ("pass", "fail")


def test_the_summary_says_where_the_sizes_stopped_short_and_what_was_left_out(cli, tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)
    line = f"suite --cell rnn --kernel {tmp_path}/k.py:short_gradients --jobs 1 --exclude mix"
    result = cli(f"{line} --exclude float/ --name plain --name '*/long' --name '*/long-sums'")
    assert result.code == 0
    assert (
        "  Largest sizes tried, rnn: 300 steps, 4 rows, 7 inputs, 9 units; but\n"
        "    only 5 steps for input gradients and weight gradients in bfloat16\n"
        "    nothing for input gradients and weight gradients in half\n"
    ) in result.out
    assert "a NaN on its way back" in result.out and "GRU" not in result.out
    assert "a NaN on its way back" not in cli(f"{line} --name half/fwd/plain").out
