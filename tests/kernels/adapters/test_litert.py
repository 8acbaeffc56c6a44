"""LiteRT as the kernel of a layer."""

import pytest

from rnn_harness import Layer, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import generate
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.spec.case import Case

pytest.importorskip("ai_edge_litert")

FULL = {"int8": "full"}


def layer(cell="lstm", **settings):
    return Layer(cell, 12, 3, 5, 9, "float", **{"activation": "tanh"} | settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("litert", {"peepholes": True, "projection_size": 4, "cell_clip": 0.75}),
        ("litert", {"coupled_gate": "input", "peepholes": True, "omit": ("b", "h0")}),
        ("litert", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("litert", {"packed": True, "no_input_weights": True, "activation": "relu"}),
        ("litert", {"cell": "rnn", "reverse": True}),
        ("litert", {"batch_first": True, "cell_clip": 1.3, "peepholes": True, **FULL}),
        ("litert:reference", {"coupled_gate": "input", "omit": ("b", "h0", "c0"), **FULL}),
        ("litert:stream", {"cuts": (3, 0, 1), "other_stream": "older"}),
        ("litert:stream", FULL),
    ],
)
def test_litert_passes_with_its_options(name, settings):
    assert verify(find_kernel(name), layer(**settings)).verdict == "pass"


def test_an_integer_projection_passes_without_a_hidden_zero_point():
    """LiteRT takes that one with the opposite sign."""
    projecting = layer(projection_size=4, **FULL)
    inputs = generate(projecting, "scaled", 2)
    inputs["hidden_zero_point"][:] = 0
    outcome = check_kernel(Case(projecting), find_kernel("litert"), loaded=inputs)
    assert outcome.findings.verdict == "pass"


def test_c_is_shown_only_if_calls_of_one_step_give_the_same_bits():
    from tests.support import faulty_litert

    inputs = generate(layer(), "scaled", 0)
    assert "c" in find_kernel("litert")(layer(), inputs)
    assert "c" not in faulty_litert.wipes_between_calls(layer(), inputs)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cell": "gru"}, "LiteRT has no gru"),
        ({"clip": 1.0}, "LiteRT has no --clip"),
        ({"variable_time_steps": (2,)}, "--variable-time-steps"),
        ({"int8": "torch"}, "LiteRT needs --int8 full"),
    ],
)
def test_what_litert_lacks_is_named(settings, words):
    report = verify(find_kernel("litert"), layer(**settings))
    assert report.verdict == "inconclusive"
    assert words in report.message
