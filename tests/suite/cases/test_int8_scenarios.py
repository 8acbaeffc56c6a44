"""`suite --int8` has integer cases in place of the float ones, and they reach a verdict."""

import pytest

from benchmarks import int8_kernels
from benchmarks.integer_kernels import correct
from rnn_harness import suite_cases, verify
from rnn_harness.data.datasets import data_of
from tests.support.sweeps import sample_or_sweep

pytestmark = pytest.mark.usefixtures("one_job_here")


def test_they_come_only_on_request():
    usual = suite_cases(cell="lstm", name="lstm/float/fwd/plain", options="all")
    assert not any(case.layer.int8 for case in usual)
    for int8, cells in (("full", {"lstm"}), ("torch", {"lstm", "gru"})):
        cases = suite_cases(int8=int8, options="all", random=8)
        assert {case.layer.int8 for case in cases} == {int8}
        assert {case.layer.cell for case in cases} == cells
        assert len({case.name for case in cases}) == len(cases)


def test_the_full_cases_have_every_cell_scale_and_both_ends_of_a_zero_point():
    cases = suite_cases(int8="full", name=["saturating", "scales-and-zero-points"])
    inputs = [arrays for case in cases for _, arrays in data_of(case)]
    assert {arrays["c_scale"].item() for arrays in inputs} == {2.0**-n for n in range(9, 16)}
    assert {-128, 127} < {arrays["x_zero_point"].item() for arrays in inputs}
    assert all(len({*arrays["w_x_scale"], *arrays["w_h_scale"]}) == 8 for arrays in inputs)


@sample_or_sweep("stride", 7, 1)
@pytest.mark.parametrize("int8", ["full", "torch", "onnxruntime"])
def test_a_correct_kernel_passes(int8, stride):
    kernel = correct if int8 == "full" else int8_kernels.Kernel()
    cases = suite_cases(int8=int8, options="all" if int8 == "full" else ())[::stride]
    assert [case.name for case in cases if verify(kernel, case).verdict != "pass"] == []


def test_onnx_runtime_takes_the_zero_points_of_both_directions():
    pytest.importorskip("onnxruntime")
    from rnn_harness.kernels.lookup import find_kernel

    (case,) = suite_cases(int8="onnxruntime", cell="lstm", name="uint8+channel-scales+stacked")
    assert verify(find_kernel("onnxruntime"), case).verdict == "pass"


def test_a_failure_stays_an_integer_case_as_it_shrinks(cli, tmp_path):
    source = tmp_path / "kernel.py"
    source.write_text(
        "from benchmarks.integer_kernels import Kernel\nrun = Kernel(fault='h-wraps')"
    )
    result = cli(f"suite --int8 full --name saturating --jobs 1 --kernel {source}:run")
    assert result.code == 1 and "h wraps round in int8" in result.out
    assert "--int8 full" in result.out.split("smallest case")[1]
    assert (
        "Untested options: peepholes, projection-size, cell-clip, coupled-gate, batch" in result.out
    )
