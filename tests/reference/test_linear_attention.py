"""Linear attention's values, and each rule of its budget on a correct kernel that needs it."""

import numpy as np
import pytest

from rnn_harness import BadInput, Layer, verify
from rnn_harness.data.datasets import generate
from rnn_harness.data.packing import Run
from rnn_harness.reference.attention.arrays import Steps
from rnn_harness.reference.attention.chunked import Chunk
from rnn_harness.spec.case import Case
from rnn_harness.spec.cells.attention import UPDATE_RULES
from rnn_harness.spec.tensors import outputs_of
from rnn_harness.verdict.expected import exact_results, expected_results
from rnn_harness.verdict.judge import judge
from tests.support.cases import widened
from tests.support.judging import changed, setting

SMALL = {"sequence_size": 5, "batch_size": 2, "key_size": 3, "value_size": 4}
FORMS = [
    *({"update_rule": rule} for rule in UPDATE_RULES),
    {"decay": "key", "value_heads": 4},
    {"decay": "key", "update_rule": "gated", "query_heads": 6},
    {"query_heads": 4, "variable_time_steps": (3, 0)},
    {"variable_time_steps": (0, 4), "empty_rows": "zero"},
]
LONG = "long-memory"


def layer_with(**settings):
    usual = {"sequence_size": 150, "heads": 1, "phase": "all", "final_state_gradients": True}
    return Layer("linear-attention", **usual | settings)


def verdicts(kernel, layer, inputs):
    tensors = judge(Case(layer), Run("scaled", inputs, kernel(layer, inputs))).tensors
    return {tensor.name: tensor.verdict for tensor in tensors}


@pytest.fixture(scope="module")
def kernels():
    pytest.importorskip("torch")
    from benchmarks import attention_kernels

    return attention_kernels


def test_the_recurrence_by_hand():
    layer = layer_with(**SMALL, heads=2, value_heads=4, decay="key")
    inputs = widened(generate(layer, "scaled", 1))
    row, head = 1, 2  # the third value head shares the second key head
    s = inputs["s0"][row, head]
    for t in range(5):
        q, k = inputs["q"][t, row, 1], inputs["k"][t, row, 1]
        d = np.exp(inputs["g"][t, row, head])[:, None] * s
        s = d + np.outer(k, inputs["beta"][t, row, head] * (inputs["v"][t, row, head] - d.T @ k))
    exact = exact_results(layer, inputs)
    np.testing.assert_allclose(exact["y"][4, row, head], q @ s / 3**0.5)
    np.testing.assert_allclose(exact["s_last"][row, head], s)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_gradients_match_finite_differences(form):
    layer = layer_with(**SMALL | {"heads": 2} | form)
    inputs, random = widened(generate(layer, "scaled", 1)), np.random.default_rng(0)

    def loss(name, change):
        results = exact_results(layer, inputs | {name: inputs[name] + change})
        return (results["y"] * inputs["dy"]).sum() + (results["s_last"] * inputs["ds_last"]).sum()

    exact = exact_results(layer, inputs)
    for name in inputs.keys() - {"dy", "ds_last", "lengths"}:
        way = random.normal(size=inputs[name].shape)
        slope = (loss(name, 1e-6 * way) - loss(name, -1e-6 * way)) / 2e-6
        assert (exact[f"d{name}"] * way).sum() == pytest.approx(slope, rel=1e-6, abs=1e-7), name


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_chunked_form_strays_from_the_recurrence_only_by_its_noise(form):
    """Or a mistake in it would widen the budget unseen."""
    layer = layer_with(
        **SMALL | {"heads": 2, "sequence_size": 40} | form, data_type="float", chunk_size=16
    )
    expected = expected_results(Case(layer), generate(layer, "scaled", 1), {}, lambda steps: None)
    assert expected.keys() == outputs_of(layer).keys()
    for name, number in expected.items():
        assert number.threshold.max() < 1e-4 * np.abs(number.value).max(), name


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("layer._PART", 1),
        ("layer._PART", 36),
        *(("sampled_budget._KEPT_BYTES", n) for n in (0, 400, 10**6)),
    ],
)
def test_the_limits_on_memory_change_no_result(monkeypatch, form, limit, value):
    """Heads may be taken in parts, and a backward pass may find all, some or no chunks kept."""
    layer = layer_with(**SMALL | {"heads": 2, "sequence_size": 70} | form, chunk_size=16)
    inputs, shares = generate(layer, "scaled", 1), []
    usual = expected_results(Case(layer), inputs, {}, lambda share: None)
    monkeypatch.setattr(f"rnn_harness.reference.attention.{limit}", value)
    for name, number in expected_results(Case(layer), inputs, {}, shares.append).items():
        np.testing.assert_allclose(number.value, usual[name].value, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(number.budget, usual[name].budget, rtol=1e-5)
    assert sum(shares) == pytest.approx(1)


def test_a_strong_decay_overflows_nothing_in_the_chunked_form():
    ones = np.ones((1, 1, 1, 64, 4), np.float32)
    steps = Steps(ones, ones / 2, ones, -50 * np.float64(ones), ones[..., :1])
    chunk = Chunk(steps, np.ones((1, 1, 1, 4, 4), np.float32), lambda value: value)
    np.testing.assert_allclose(chunk.output(), 2, rtol=1e-5)


# fmt: off
NEEDS = {
    "equal values err alike": ("Chunked", (), ("constant", LONG), {"sequence_size": 60}),
    "any step may be an edge":
        ("Chunked", (48, 5), ("repeated-steps", LONG), {"decay": "key", "key_size": 16}),
    "a short sequence may have edges too": ("Chunked", (48, 5), ("repeated-steps", LONG),
        {"decay": "key", "key_size": 16, "sequence_size": 60}),
    "the inverse's gradient has two terms":
        ("Chunked", (48, 5), ("constant", LONG), {"data_type": "float", "seed": 5}),
    "a chunk sums its decays in float":
        ("Chunked", (), ("resets",), {"data_type": "float", "update_rule": "gated"}),
    "like additions stagnate": ("StepLoop", (), ("repeated-steps",),
        {"data_type": "float", "update_rule": "linear", "sequence_size": 600}),
    "a narrow state loses its weak decays": ("StepLoop", (), (LONG,), {"update_rule": "gated",
        "state_type": "bfloat16", "sequence_size": 600, "key_size": 8, "value_size": 8,
        "heads": 3}),
    "dg is a difference of two sums":
        ("DecayFromQueriesAndKeys", (), ("repeated-steps", LONG), {"update_rule": "gated"}),
}
# fmt: on


@pytest.mark.parametrize("rule", NEEDS)
def test_the_budget_allows_that(kernels, rule):
    name, arguments, variants, settings = NEEDS[rule]
    layer = layer_with(**{key: value for key, value in settings.items() if key != "seed"})
    inputs = generate(layer, "scaled", settings.get("seed", 1), variants)
    found = verdicts(getattr(kernels, name)(*arguments), layer, inputs)
    assert "fail" not in found.values() and "pass" in found.values(), found


def test_a_small_state_may_lose_its_digits_as_an_operand_in_half(kernels):
    layer = layer_with(sequence_size=4, update_rule="linear", phase="fwd")
    inputs = generate(layer, "scaled", 1)
    inputs |= {"s0": inputs["s0"] * 1e-6, "q": inputs["q"] * 1000, "v": inputs["v"] * 0}
    assert verdicts(kernels.Chunked(), layer, inputs)["y"] == "pass"


def test_a_lone_value_borrows_its_neighbours_spread():
    layer = layer_with(update_rule="linear", key_size=1, value_size=1, batch_size=50, phase="fwd")
    inputs = generate(layer, "scaled", 1)
    inputs["q"][:], inputs["v"][:] = 1 + inputs["q"] / 8, 0  # every step has about the same spread
    limits = expected_results(Case(layer), inputs, {}, lambda steps: None)["y"].threshold
    assert (limits.min(axis=0) > 0.6 * np.median(limits, axis=0)).all()


@pytest.mark.parametrize(("name", "at", "value"), [("s0", 0, 1e5), ("v", 68, np.nan)])
def test_an_overflow_or_a_nan_leaves_its_head_unjudged(kernels, name, at, value):
    layer = layer_with(sequence_size=80, heads=2, phase="fwd", update_rule="gated")
    inputs = generate(layer, "scaled", 1)
    inputs[name][at, 0, 0] = value
    assert verdicts(kernels.Chunked(64, 5), layer, inputs)["y"] == "inconclusive"


def test_a_state_in_16_bits_fails_unless_it_is_declared(kernels):
    def narrow(layer, inputs):
        return kernels.StepLoop()(layer_with(update_rule="gated", state_type="half"), inputs)

    for declared, verdict in (("float", "fail"), ("half", "pass")):
        layer = layer_with(update_rule="gated", state_type=declared)
        assert verdicts(narrow, layer, generate(layer, "scaled", 1, (LONG,)))["y"] == verdict


def test_close_agreement_checks_an_output_whose_budget_is_wide():
    layer = layer_with(state_type="bfloat16", phase="fwd")
    inputs = generate(layer, "scaled", 1, ("positive", LONG))
    exact = verdicts(exact_results, layer, inputs)
    off = verdicts(lambda *call: {"y": 1.2 * exact_results(*call)["y"]}, layer, inputs)
    assert exact["y"] == "pass" and off["y"] != "pass"


@pytest.mark.parametrize("steps", [1, 3])
def test_the_first_dg_without_an_initial_state_is_held_to_zero(kernels, steps):
    layer = layer_with(sequence_size=steps, omit=("s0",))
    assert verify(kernels.Chunked(), layer).verdict == "pass"
    wrong = changed(kernels.Chunked(), dg=setting(0, 0.1))
    assert verify(wrong, layer).first_failure.tensor == "dg"


def test_only_the_states_have_the_state_type():
    types = {n: a.dtype for n, a in generate(layer_with(), "scaled", 1).items()}
    assert {name for name in types if types[name] == np.float32} == {"s0", "ds_last"}


@pytest.mark.parametrize(
    "settings",
    [{"heads": 2, "value_heads": 3}, {"value_heads": 2, "query_heads": 2}, {"output_size": 8}],
)
def test_a_wrong_layer_is_refused(settings):
    with pytest.raises(BadInput):
        layer_with(**settings)


def test_bare_arrays_give_their_layer(cli, tmp_path):
    layer = layer_with(**SMALL, value_heads=2, update_rule="gated", decay="key")
    inputs = generate(layer, "scaled", 1)
    np.savez(tmp_path / "a.npz", **inputs, **exact_results(layer, inputs))
    report = cli("linear-attention --json - --load", tmp_path / "a.npz").json
    assert {t["name"]: t["verdict"] for t in report["tensors"]} == dict.fromkeys(
        outputs_of(layer), "pass"
    )
