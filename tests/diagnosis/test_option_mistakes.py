"""The usual mistakes with the layer options are named, and so are others with options on."""

import numpy as np
import pytest

from benchmarks import option_mistakes
from benchmarks.option_mistakes import OPTION_MISTAKES, SIZES
from examples.numpy_kernel import NumpyKernel
from rnn_harness import BadInput, Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reports.sentences import word
from rnn_harness.spec.case import Case, DeviceOptions
from rnn_harness.spec.layer import layer_options
from tests.support import mistaken_kernels
from tests.support.cases import case_of
from tests.support.judging import changed

SMALL = SIZES | {"sequence_size": 4, "data_type": "float"}


def case_with(fault=None, **settings):
    device = DeviceOptions(inject_fault=fault, tiles_per_ipu=4) if fault else DeviceOptions()
    return Case(Layer(**SMALL | settings), device, data_set=("scaled",))


def failure(kernel, case):
    found = check_kernel(case, kernel).findings
    assert found.verdict == "fail"
    return found


def assert_named(kernel, case, words):
    (mistake,) = failure(kernel, case).mistakes
    assert words in word(mistake)


@pytest.mark.parametrize("mistake", OPTION_MISTAKES, ids=lambda mistake: mistake.kernel.__name__)
def test_a_mistake_with_an_option_is_named_alone(mistake):
    assert_named(mistake.kernel(), case_with(**mistake.settings), mistake.words)


def test_a_backward_slope_is_named_where_it_moves_the_corners_too():
    options = {"recurrent_activation": "hard_sigmoid", "hard_sigmoid_slope": 1 / 6, "phase": "all"}
    case = Case(Layer(**SIZES | options, data_type="float"), seed=6)
    assert_named(option_mistakes.GoesBackWithTheSlopeOfOnnx(), case, "--hard-sigmoid-slope 0.2")


def test_the_table_has_every_opt_in_option():
    flags = {f"--{each.name}" for each in layer_options("lstm").values() if each.opt_in}
    assert flags <= {part.strip("()") for each in OPTION_MISTAKES for part in each.words.split()}


def test_a_clip_that_is_misplaced_where_no_value_reaches_it_is_named_from_more_steps():
    kernel = option_mistakes.ClipsTheCellInstead()
    case = case_with(clip=3, sequence_size=1)
    assert_named(kernel, case, "--clip is taken for --cell-clip")


def test_batch_first_ignored_by_a_kernel_that_sees_only_memory():
    def kernel(layer, inputs):
        x = inputs["x"].reshape(layer.sequence_size, layer.batch_size, -1)
        outputs = option_mistakes.IgnoresBatchFirst()(layer, inputs | {"x": x})
        return outputs | {"h": outputs["h"].reshape(*inputs["x"].shape[:2], -1)}

    case = case_with(batch_first=True, batch_size=2)
    assert_named(kernel, case, "--batch-first is ignored for x and h")


@pytest.mark.parametrize(
    ("name", "settings", "ending"),
    [
        ("h", {"batch_first": True}, "without --batch-first; is that option ignored?"),
        ("h_last", {"batch_first": True, "num_layers": 3}, "does not apply to the states"),
        ("h", {}, "expected (4, 2, 12)"),
    ],
)
def test_a_wrong_shape_hints_at_batch_first(name, settings, ending):
    kernel = changed(NumpyKernel(), **{name: lambda array: array.swapaxes(0, 1)})
    assert word(failure(kernel, case_with(batch_size=2, **settings)).reason).endswith(ending)


def test_a_slip_is_named_in_a_batch_first_layer():
    class ForgetsTheBiasOfOneGate(NumpyKernel):
        def read(self, inputs):
            kept = np.repeat([0, 1, 1, 1], self.layer.output_size)
            return super().read(inputs | {"b": inputs["b"] * kept})

    case = case_with(batch_first=True, batch_size=2, projection_size=5, peepholes=True)
    assert_named(ForgetsTheBiasOfOneGate(), case, "the forget gate is computed without b")


def test_the_units_of_a_projected_output_are_counted_to_its_own_width():
    kernel = mistaken_kernels.writing(mistaken_kernels.zero_from(np.s_[..., 16:]), "h")
    assert_named(kernel, case_with(projection_size=20), "only the first 16 units")


def test_a_projections_gradient_has_no_gate_blocks():
    kernel = mistaken_kernels.writing(lambda gradient: gradient / 2, "dw_p")
    assert_named(kernel, case_with(projection_size=5, phase="all"), "a constant factor of 0.5")


@pytest.mark.parametrize(
    ("fault", "words"),
    [("bfloat16-state", "h is kept in bfloat16"), ("bfloat16-weights", "(w_x, w_h, w_p)")],
)
def test_a_planted_fault_reaches_the_projection(fault, words):
    case = case_with(fault, projection_size=5)
    assert_named(SimulatedDevice(case), case, words)


def test_a_cell_that_starts_far_from_zero_does_not_rule_the_true_mistake_out():
    case = case_with("double-bias", cell_clip=30, sequence_size=8, output_size=4)
    assert_named(SimulatedDevice(case), case, "the bias b is added twice")


def test_a_planted_fault_reverses_time_in_a_batch_first_layer():
    case = case_with("reverse-dy", batch_first=True, phase="bwd")
    assert_named(SimulatedDevice(case), case, "dy is read in reversed time order")


def test_a_narrow_state_is_blamed_neither_on_the_padding_nor_on_some_steps():
    case = case_of(
        "lstm --sequence-size 3 --batch-size 3 --input-size 3 --output-size 4 --num-layers 2 "
        "--variable-time-steps 3,3,1 --peepholes --seed 251 --tiles-per-ipu 8 "
        "--inject-fault bfloat16-state"
    )
    assert_named(SimulatedDevice(case), case, "is kept in bfloat16")


def test_a_fault_that_transposes_blocks_is_refused_where_they_are_not_square():
    with pytest.raises(BadInput, match="square blocks of w_h"):
        SimulatedDevice(case_with("transpose-feedback", projection_size=5))
