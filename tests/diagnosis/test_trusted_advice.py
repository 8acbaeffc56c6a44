"""Advice has to hold on fresh data, and at an ordinary size."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import Narrow
from examples import numpy_kernel
from examples.numpy_kernel import NumpyKernel, run
from rnn_harness import Layer
from rnn_harness.checking.check import check_device, check_kernel
from rnn_harness.data.datasets import generate
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reports.wording import diagnosis_of
from rnn_harness.spec.case import DENSE_DATA_SETS, Case, DeviceOptions
from rnn_harness.spec.findings import Finding, KernelFailure
from tests.support import mistaken_kernels as k
from tests.support.cases import case_of
from tests.support.chunked_kernels import USUAL, chunked
from tests.support.judging import changed

ORDINARY = Layer("gru", 4, 2, 8, 8, data_type="float")
ONE_ELEMENT = Layer("gru", 1, 1, 1, 1, data_type="float")
NO_BIAS = k.reading(np.zeros_like, "b")


def said(kernel, layer, loaded=None, seed=None):
    case = Case(layer, data_set=("scaled",), seed=seed)
    found = check_kernel(case, kernel, loaded=loaded).findings
    assert found.verdict == "fail"
    return diagnosis_of(found)


def only_at(size, kernel):
    def fixed(layer, inputs):
        if layer != size:
            raise NotImplementedError("one size only")
        return kernel(layer, inputs)

    return fixed


def no_step_sees_the_last(layer, inputs):
    one = replace(layer, sequence_size=1)
    return {"h": np.concatenate([run(one, inputs | {"x": x[None]})["h"] for x in inputs["x"]])}


class SquashesTwice(NumpyKernel):
    def lstm(self, *operands):
        (h, c), back = super().lstm(*operands)
        return [np.tanh(h), c], back


@pytest.mark.parametrize(
    ("sizes", "data_type", "seed"),
    [((1, 1, 1, 1), "float", None), ((1, 1, 1, 1), "half", 2), ((4, 2, 8, 8), "bfloat16", 2)],
)
def test_a_mistake_that_hardly_shows_is_no_matter_of_precision_or_scale(sizes, data_type, seed):
    lines = said(SquashesTwice(), Layer("lstm", *sizes, data_type), seed=seed)
    assert [line for line in lines if not line.startswith("the wrong elements")] == []


def test_a_tiny_case_gets_the_name_that_an_ordinary_one_does():
    tiny = replace(ONE_ELEMENT, sequence_size=2, data_type="half")
    words = "matches if every step starts from h0: h is not carried on"
    assert said(no_step_sees_the_last, tiny) == [words]


def test_a_mistake_that_needs_one_row_is_still_named():
    def kernel(layer, inputs):
        return (NO_BIAS if layer.batch_size == 1 else run)(layer, inputs)

    assert said(kernel, ONE_ELEMENT) == ["matches if the bias b is ignored"]


def test_a_larger_case_does_not_lend_its_own_mistake():
    def kernel(layer, inputs):
        return (
            NO_BIAS(layer, inputs) if layer.output_size > 1 else {"h": run(layer, inputs)["h"] + 1}
        )

    assert said(kernel, ONE_ELEMENT) == []


def test_a_mistake_that_fresh_data_do_not_bear_out_is_not_named():
    kernels = iter([NO_BIAS])
    assert said(lambda layer, inputs: next(kernels, run)(layer, inputs), ORDINARY) == []


@pytest.mark.parametrize(
    ("layer", "lines"),
    [(ONE_ELEMENT, []), (replace(ORDINARY, batch_size=1), ["matches if the bias b is ignored"])],
)
def test_without_other_sizes_the_run_itself_has_to_show_enough(layer, lines):
    assert said(only_at(layer, NO_BIAS), layer) == lines
    inputs = generate(layer, "scaled", 1)
    results = NO_BIAS(layer, inputs)
    assert said(lambda layer, _: results, layer, loaded=inputs) == lines


def test_a_kernel_that_hangs_is_not_called_again():
    layers = []

    def kernel(layer, inputs):
        layers.append(layer)
        if layer != ONE_ELEMENT:
            raise KernelFailure(Finding("timeout"))
        return NO_BIAS(layer, inputs)

    assert said(kernel, ONE_ELEMENT) == []
    assert len(layers) - layers.count(ONE_ELEMENT) == 1


def test_a_named_mistake_comes_without_a_near_miss():
    (line,) = said(k.reading(k.narrowed("half"), "w_x", "w_h"), ORDINARY)
    assert line == "matches if the weights (w_x, w_h) are rounded to half"


@pytest.mark.parametrize(
    ("data_type", "factor", "lines"),
    [
        ("bfloat16", 1.06, ["matches if dw_h is multiplied by a constant factor of 1.06"]),
        ("bfloat16", 1.028, []),
        ("half", (1, 1, 1, 1.01), ["the wrong elements of dw_h lie only in the output gate"]),
        ("half", (1, 1, 1, 0.98), ["the wrong elements of dw_h lie only in the output gate"]),
    ],
)
def test_errors_that_lean_one_way_are_no_near_miss(data_type, factor, lines):
    kernel = changed(Narrow(), dw_h=lambda dw: dw * np.repeat(np.broadcast_to(factor, 4), 16))
    assert said(kernel, Layer("lstm", 8, 2, 8, 16, data_type, phase="all")) == lines


def test_the_narrowed_state_of_a_users_cell_is_named():
    def kernel(layer, inputs):
        return chunked(layer, inputs, state_type="half")

    layer = Layer(USUAL, 4, 2, 8, 8, "half", state_type="float")
    assert said(kernel, layer) == ["matches if the state is kept in half (--state-type half)"]


def test_narrow_weights_are_not_taken_for_a_narrow_state():
    case = case_of(
        "gru --sequence-size 7 --batch-size 4 --input-size 33 --output-size 9 --reverse --seed 3 "
        "--variable-time-steps 6,1,0,7 --tiles-per-ipu 16 --inject-fault bfloat16-weights"
    )
    (line,) = diagnosis_of(check_device(case, SimulatedDevice(case)).findings)
    assert line.endswith("are rounded to bfloat16")


def test_an_activation_that_is_too_low_is_not_taken_for_half_partials():
    layer = Layer("rnn", 40, 3, 96, 64, "half", activation="relu")
    device = DeviceOptions(
        tiles_per_ipu=16, bytes_per_tile=2**30, inject_fault="inexact-activation"
    )
    case = Case(layer, device, data_set=DENSE_DATA_SETS, seed=103)
    faulty = SimulatedDevice(case)
    found = check_kernel(case, lambda layer, inputs: {"h": faulty(layer, inputs)["h"]}).findings
    assert found.verdict == "fail"
    assert "half-partials" not in [mistake.kind for mistake in found.mistakes]


@pytest.mark.parametrize("data_type", ["float", "half"])
def test_a_noisy_gradient_is_not_excused_by_activations_that_the_forward_pass_cleared(data_type):
    def kernel(layer, inputs):
        found = numpy_kernel.run(layer, inputs)
        noise = np.random.default_rng(0).uniform(-0.3, 0.3, found["dx"].shape)
        return found | {"dx": found["dx"] + noise * np.abs(found["dx"]).mean()}

    found = check_kernel(Case(Layer("lstm", 32, 8, 64, 64, data_type, phase="all")), kernel)
    assert (found.findings.verdict, found.findings.near_miss) == ("fail", None)


def test_padding_is_not_blamed_where_there_is_none():
    layer = Layer("gru", 6, 3, 8, 8, "half", reverse=True, variable_time_steps=(6,))
    found = check_kernel(Case(layer), k.AtSeams(1, k.narrowed("bfloat16"))).findings
    assert found.verdict == "fail" and "padded" not in " ".join(diagnosis_of(found))
