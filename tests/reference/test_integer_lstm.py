"""The integer budget admits each rounding that the scheme allows, and no more."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import fixed_point as fp
from benchmarks.integer_kernels import MAKES, Kernel
from rnn_harness.data.integer import dequantised, real
from rnn_harness.reference.integer import lstm
from rnn_harness.reference.integer.intervals import exactly, holds, rescaled
from rnn_harness.verdict.expected import padded_results, reference_of
from tests.support.integer import drawn, integer_layer, report_on
from tests.support.judging import gate

EVERY_INT16 = np.arange(-32768, 32768)
LITERT, MICRO = MAKES["like LiteRT"], MAKES["like TFLite Micro"]


def test_the_activations_bounds_are_the_largest_errors_of_the_libraries():
    def error(function, exact, bits=12):
        return np.abs(function(EVERY_INT16, bits) - 32768 * exact(EVERY_INT16 / 2**bits)).max()

    sigmoids = [error(m.sigmoid, lambda z: 1 / (1 + np.exp(-z))) for m in (LITERT, MICRO)]
    tanhs = [error(m.tanh, np.tanh, -power) for m in (LITERT, MICRO) for power in range(-15, -8)]
    assert 0 <= lstm.SIGMOID_ERROR - max(sigmoids) < 0.1
    assert 0 <= lstm.TANH_ERROR - max(tanhs) < 0.1


@pytest.mark.parametrize("factor", np.float32([8.76, 0.7, 0.3, 0.0123]))
def test_a_rescale_may_round_once_or_twice_but_not_truncate(factor):
    sums = np.arange(-4000, 4000)
    allowed = rescaled(exactly(sums), float(factor))
    for rescale in (fp.rescale_once, fp.rescale_twice, fp.rescale_in_float):
        assert holds(allowed, rescale(sums, factor)).all()
    assert holds(allowed, fp.rescale_once(sums, factor, fp.floor)).mean() < 0.85
    assert (allowed[1] - allowed[0]).max() <= 1


OPTIONS = [
    {"cell_order": ("output", "cell", "input", "forget"), "reverse": True, "omit": ("h0", "b")},
    {"peepholes": True, "cell_clip": 0.75, "coupled_gate": "input"},
    {"projection_size": 5, "coupled_gate": "forget", "omit": ("c0",)},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_with_no_rounding_and_nothing_to_saturate_it_is_the_float_lstm(options):
    layer = integer_layer(**options)
    inputs = drawn(layer, h_scale=0.02, w_h_scale=0.002)
    inputs |= {"hidden_scale": np.float32([0.02])} if layer.projection_size else {}
    unrounded = reference_of(layer).exact(inputs, rounds=False)
    in_float = padded_results(*dequantised(layer, inputs))
    for name in "hc":
        assert np.abs(real(layer, inputs | unrounded, name) - in_float[name]).max() < 1e-12


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("make", MAKES)
def test_every_make_passes_with_and_without_c(make, options):
    layer = integer_layer(**options)
    for shows, data in ((False, "scaled"), (True, "extreme")):
        assert report_on(Kernel(make, shows=shows), layer, drawn(layer, data)).verdict == "pass"


@pytest.mark.parametrize(("further", "verdict"), [(0, "pass"), (3, "fail")])
def test_activations_may_err_as_far_as_their_bounds_even_in_a_coupled_gate(further, verdict):
    def sigmoid(z):
        high = 32768 / (1 + np.exp(-z / 4096)) + lstm.SIGMOID_ERROR + further
        return np.minimum(high.astype(int), 32767)

    def tanh(z, bits=12):
        low = 32768 * np.tanh(np.abs(z) / 2**bits) - lstm.TANH_ERROR
        return np.sign(z) * np.ceil(low).astype(int)

    layer = integer_layer(2, 32, coupled_gate="input", omit=("c0",))
    kernel = Kernel(LITERT._replace(sigmoid=sigmoid, tanh=tanh), shows=True)
    assert report_on(kernel, layer, drawn(layer, c_scale=2**-15)).verdict == verdict


def test_the_cells_products_may_round_apart_or_together():
    layer = integer_layer()
    inputs = drawn(layer, c_scale=2**-9)
    for together in (False, True):
        kernel = Kernel(MICRO._replace(one_rounding=together), shows=True)
        assert report_on(kernel, layer, inputs).verdict == "pass"


def test_a_kernel_has_to_keep_to_one_order_of_saturation():
    layer = integer_layer(1, 64)
    inputs = drawn(layer, "extreme", w_h_scale=0.1)
    one, other = (Kernel(make)(layer, inputs)["h"] for make in (LITERT, MICRO))
    mixed = np.concatenate([one[:, :32], other[:, 32:]], axis=1)
    verdicts = [
        report_on(lambda *_, h=h: {"h": h}, layer, inputs).verdict for h in (one, other, mixed)
    ]
    assert verdicts == ["pass", "pass", "fail"]


def test_a_projections_input_may_saturate_at_the_mirrored_range():
    layer = integer_layer(projection_size=8)
    inputs = drawn(layer, "extreme")
    for factor, verdict in ((1, "pass"), (-1, "pass"), (0, "fail")):
        taken = inputs | {"hidden_zero_point": factor * inputs["hidden_zero_point"]}
        results = Kernel(shows=True)(layer, taken)
        assert report_on(lambda *_, r=results: r, layer, inputs).verdict == verdict


def test_the_cell_may_stop_a_step_short_of_int16s_end():
    layer = integer_layer()
    inputs = drawn(layer, "extreme")
    for least in (-32768, -32767):
        kernel = Kernel(MICRO._replace(least_cell=least), shows=True)
        assert kernel(layer, inputs)["c"].min() == least
        assert report_on(kernel, layer, inputs).verdict == "pass"


@pytest.mark.parametrize(
    ("limit", "verdict"), [(766, "fail"), (767, "pass"), (768, "pass"), (769, "fail")]
)
def test_the_cell_clip_may_be_truncated_or_rounded(limit, verdict):
    layer = integer_layer(cell_clip=767.7 / 1024)

    def kernel(layer, inputs):
        return Kernel(shows=True)(replace(layer, cell_clip=limit / 1024), inputs)

    assert report_on(kernel, layer, drawn(layer, c_scale=2**-10)).verdict == verdict


def test_each_h_narrows_a_hidden_cell_that_is_never_forgotten(monkeypatch):
    layer = integer_layer(300, 1)
    inputs = drawn(layer)
    gate(layer, inputs["b"], "forget")[:] = 2**22
    gate(layer, inputs["b"], "input")[:] = -4 / (inputs["x_scale"] * inputs["w_x_scale"][1])
    assert report_on(Kernel(), layer, inputs).verdict == "pass"
    monkeypatch.setattr(lstm.IntegerLstm, "narrowed", lambda self, c, *_: c)
    report = report_on(Kernel(), layer, inputs)
    assert (report.verdict, report.tensors[0].note) == ("inconclusive", "the budget is too wide")
    assert "have the kernel return c" in report.message


def test_a_coarser_table_passes_only_if_it_is_declared():
    coarse = MICRO._replace(tanh=lambda z, bits=12: (fp.table_tanh(z, bits) + 32) // 64 * 64)
    for declared, verdict in ((0, "fail"), (0.001, "pass")):
        layer = integer_layer(activation_error=declared)
        inputs = drawn(layer, c_scale=2**-12)
        assert report_on(Kernel(coarse, shows=True), layer, inputs).verdict == verdict
