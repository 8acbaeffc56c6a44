"""onnx_kernel: the models that it writes, and what it makes of a runtime's answers."""

import subprocess
import sys
from functools import partial
from types import MappingProxyType
from unittest import SkipTest

import numpy as np
import pytest

from rnn_harness import BadInput, Layer, assert_correct, onnx_kernel, verify
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.spec.case import Case
from rnn_harness.spec.findings import NoVerdict
from tests.support.paths import ROOT

onnx = pytest.importorskip("onnx")


def layer(cell="lstm", **settings):
    sizes = {"batch_size": 3, "input_size": 5, "output_size": 6, "data_type": "float"}
    return Layer(cell, **sizes | settings)


def by_reference(model, feeds):
    return find_kernel("onnx.reference").evaluate(model, feeds)


def handed(**settings):
    """The first model that a runtime gets, and its feeds."""
    calls = []

    def refuse(*call):
        calls.append(call)
        raise RuntimeError

    verify(onnx_kernel(refuse), layer(**settings))
    return calls[0]


def test_the_package_does_not_import_onnx():
    code = "import sys; from rnn_harness import onnx_kernel; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_plain_model_has_its_weights_inside_and_no_default_attribute():
    model, feeds = handed()
    assert [weight.name for weight in model.graph.initializer] == ["W", "R", "B"]
    assert [given.name for given in model.graph.input] == list(feeds)
    assert list(feeds) == ["X", "initial_h", "initial_c"]
    assert [attribute.name for attribute in model.graph.node[0].attribute] == ["hidden_size"]


@pytest.mark.parametrize("data_type", ["half", "float", "bfloat16"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_onnx_accepts_a_model_with_every_option(data_type, batch_first):
    model, feeds = handed(
        data_type=data_type,
        batch_first=batch_first,
        bidirectional=True,
        variable_time_steps=(4, 1, 2),
        peepholes=True,
        clip=1,
        coupled_gate="forget",
        recurrent_activation="hard_sigmoid",
        hard_sigmoid_slope=1,
    )
    onnx.checker.check_model(model, full_check=True)
    assert feeds["X"].shape == ((3, 4, 5) if batch_first else (4, 3, 5))


def test_a_refusal_skips_the_case_with_the_runtimes_words():
    def refuse(model, feeds):
        raise NotImplementedError("no kernel\n   for this node")

    report = verify(onnx_kernel(refuse), layer())
    assert report.unsupported
    assert report.message.endswith("this case: no kernel for this node")


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        (lambda model, feeds: feeds["x"], "KeyError"),
        (lambda model, feeds: model.serialise(), "AttributeError"),
        (np.errstate(all="ignore")(lambda model, feeds: feeds["x"]), "KeyError"),
        (lambda model: [], "TypeError"),
        (partial(lambda device, model: [], "cpu"), "TypeError"),
        (lambda model, feeds: MappingProxyType(feeds), "must return a list"),
        (lambda model, feeds: None, "must return a list [Y, Y_h, Y_c], not NoneType"),
        (lambda *call: by_reference(*call)[:2], "its list has 2"),
        (lambda *call: [y.squeeze() for y in by_reference(*call)], "Y has shape (4, 3, 6)"),
    ],
)
def test_a_bug_in_evaluate_fails_and_is_no_refusal(evaluate, message):
    report = verify(onnx_kernel(evaluate), layer())
    assert (report.verdict, message in report.message) == ("fail", True)


def test_a_generator_may_refuse_too():
    def refuse(model, feeds):
        yield feeds["X"]
        raise NotImplementedError("no such kernel")

    assert verify(onnx_kernel(refuse), layer()).unsupported


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        (lambda model, feeds: onnx.helper.tensor_dtype_to_np_dtype(-1), "KeyError"),
        (lambda model, feeds: feeds["X"].reshape(1), "ValueError: cannot reshape"),
        (lambda model, feeds: (1 / 0 for _ in feeds), "ZeroDivisionError"),
    ],
)
def test_any_other_error_leaves_no_verdict(evaluate, message):
    report = verify(onnx_kernel(evaluate), layer())
    assert (report.verdict, report.unsupported) == ("inconclusive", False)
    assert message in report.message


@pytest.mark.parametrize("tentative", [False, True])
def test_assert_correct_raises_for_a_crash_and_tries_no_other_seed(tentative):
    crashes = [RuntimeError("an illegal memory access")]

    def evaluate(model, feeds):
        if crashes:
            raise crashes.pop()
        return by_reference(model, feeds)

    case = Case(layer(), tentative=tentative, spare_seeds=1)
    with pytest.raises((AssertionError, SkipTest), match="an illegal memory access") as raised:
        assert_correct(onnx_kernel(evaluate), case)
    assert raised.type is AssertionError


@pytest.mark.parametrize("name", ["onnxruntime", "onnx.reference"])
def test_a_built_in_runtime_translates_only_the_refusals_that_it_knows(name):
    pytest.importorskip(name)
    kernel = find_kernel(name)
    assert verify(kernel, layer("rnn", activation="relu", batch_first=True)).unsupported
    model, _ = handed()
    with pytest.raises(NoVerdict):
        kernel.run_model(model, {})


def test_it_takes_only_a_function():
    with pytest.raises(BadInput, match="takes a function"):
        onnx_kernel("model.onnx")


@pytest.mark.parametrize(
    ("ends_at", "declared", "verdict"),
    [
        ("zero", "zero", "pass"),
        ("initial", "zero", "fail"),
        ("zero", "keep", "pass"),  # ONNX leaves it open
        ("initial", "keep", "pass"),
        ("junk", "keep", "fail"),
    ],
)
def test_the_runtimes_own_final_state_of_an_empty_row_is_judged(ends_at, declared, verdict):
    def evaluate(model, feeds):
        y, final = by_reference(model, feeds)
        y[:, :, 1] = 0
        final[:, 1] = {"zero": 0, "initial": feeds["initial_h"][:, 1], "junk": np.pi}[ends_at]
        return y, final

    ragged = layer("gru", variable_time_steps=(4, 0, 4), empty_rows=declared)
    assert verify(onnx_kernel(evaluate), ragged).verdict == verdict
