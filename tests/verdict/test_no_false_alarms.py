"""Correct kernels on data whose rounding errors line up, or whose values overflow."""

import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import Sequential
from rnn_harness.checking.check import check_kernel
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.spec.tensors import outputs_of
from tests.support.cases import case_of
from tests.support.judging import assert_passes, inputs_for, small_layer

pytestmark = pytest.mark.usefixtures("no_diagnosis")

SCALED = "--phase all --data-set scaled --seed 2 --tiles-per-ipu 4"


def failing(case, kernel):
    """The tensors that fail when the kernel keeps its traces to itself. The output has to pass."""

    def without_traces(layer, inputs):
        kinds, outputs = outputs_of(layer), kernel(layer, inputs)
        return {name: a for name, a in outputs.items() if name in kinds and not kinds[name].trace}

    report = check_kernel(case, without_traces).findings
    assert [t.verdict for t in report.tensors if t.name == "h"] == ["pass"], report.reason
    assert any(t.verdict == "pass" for t in report.tensors if t.name.startswith("d"))
    return [tensor.name for tensor in report.tensors if tensor.verdict == "fail"]


@pytest.mark.parametrize(
    "line",
    [
        "gru --sequence-size 500 --batch-size 2 --input-size 8 --output-size 16 "
        "--data-variant long-memory --steps-per-wu 1",
        "lstm --sequence-size 60 --batch-size 4 --input-size 16 --data-variant last-dy",
        "lstm --sequence-size 150 --batch-size 4 --input-size 16 --data-variant last-dy "
        "--data-type float",
    ],
)
def test_long_chains(line):
    case = case_of(f"{line} {SCALED}")
    assert not failing(case, SimulatedDevice(case))


def test_sequential_sums_of_constant_data():
    sizes = "--sequence-size 30 --batch-size 3 --input-size 64 --output-size 48"
    case = case_of(f"gru {sizes} {SCALED} --data-type float --data-variant constant")
    assert not failing(case, Sequential())


def test_a_stack_that_only_multiplies_uses_one_error_several_times():
    sizes = "--sequence-size 3 --batch-size 64 --input-size 8 --output-size 1 --num-layers 3"
    linear = "--activation identity --recurrent-activation identity --omit b"
    case = case_of(f"lstm {sizes} {linear} --phase all --data-type float --seed 999")
    assert not failing(replace(case, data_set=("cancelling",)), Sequential())


class InLanes(Sequential):
    """Each of four lanes sums every fourth term."""

    def matmul(self, a, b, start=0):
        return start + sum(super(InLanes, self).matmul(a[:, k::4], b[k::4]) for k in range(4))


@pytest.mark.parametrize(
    ("kernel", "run"), [(Sequential(), 512), (Sequential(), 256), (InLanes(), 1)]
)
def test_a_running_total_that_climbs_and_falls(kernel, run):
    layer = small_layer(activation="tanh", data_type="float", input_size=1024)
    inputs = inputs_for(layer)
    signs = np.resize(np.repeat(np.float32([1, -1]), run), 1024)[:, None]
    inputs["x"], inputs["w_x"] = np.abs(inputs["x"]), 4 * np.abs(inputs["w_x"]) * signs
    assert_passes(kernel, layer, inputs)


@pytest.mark.parametrize(
    "flags",
    [
        "--sequence-size 50 --input-size 1 --seed 424 --recurrent-activation tanh "
        "--final-state-gradients",
        "--sequence-size 20 --input-size 70 --seed 101 --activation gelu_erf --bidirectional "
        "--omit h0 --origin-mode false --data-set extreme",
    ],
)
def test_a_gru_that_overflows_on_the_way(cli, flags):
    line = f"gru --batch-size 9 --output-size 33 --phase all --tiles-per-ipu 16 {flags}"
    result = cli(line)
    assert result.code in (0, 3)
    assert re.search(r"overflow from step [1-9]", result.out)  # so the steps before were judged


def test_a_training_step_that_overflows_on_the_way(cli):
    sizes = "--sequence-size 5 --batch-size 2 --input-size 20 --output-size 3 --seed 441"
    result = cli(f"train --cell gru {sizes} --activation relu --reduction sum --loss-scale 65504")
    assert result.code == 3
