"""A user's cell under chunked kernels, parallel scans and wide states."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rnn_harness import Cell, Layer, assert_correct, suite_cases, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import generate, to_data_type
from rnn_harness.spec.case import Case
from rnn_harness.spec.cells import cell_named
from rnn_harness.spec.command import command_line
from rnn_harness.spec.layer import DATA_TYPES
from rnn_harness.verdict.expected import exact_results
from tests.support.chunked_kernels import GATED, STRONG, USUAL, WEAK, chunked, over_logarithms

sigmoid = Cell.activation("sigmoid")
TYPES = [*zip(DATA_TYPES, DATA_TYPES, strict=True), ("half", "float"), ("bfloat16", "float")]
NARROW = ("half", "bfloat16")


def layer_of(cell, data_type="float", state_type="float", steps=128, **settings):
    settings = {"phase": "all", "data_type": data_type, "state_type": state_type} | settings
    return Layer(cell, steps, 2, 8, **{"output_size": 8} | settings)


def tensors(kernel, layer, *variants, data="scaled"):
    case = Case(layer, data_set=(data,), data_variant=variants)
    return {t.name: t for t in check_kernel(case, kernel, diagnose=False).findings.tensors}


def having(verdict, found):
    return {name for name, tensor in found.items() if tensor.verdict == verdict}


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("cell", [USUAL, WEAK])
def test_a_chunked_kernel_passes(cell, types):
    found = tensors(chunked, layer_of(cell, *types))
    assert having("pass", found) == found.keys()


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(("cell", "variants"), [(STRONG, ()), (USUAL, ("last-dy",))])
def test_a_decays_gradient_may_be_a_difference_of_larger_terms(cell, variants, types):
    found = tensors(chunked, layer_of(cell, *types), *variants)
    assert not having("fail", found) and having("pass", found) >= {"y", "dq", "dk", "dx"}


def test_a_decay_may_be_a_difference_of_long_sums():
    assert_correct(partial(chunked, size=512), layer_of(STRONG, steps=512, phase="fwd"))
    assert_correct(over_logarithms, Layer(GATED, 1000, 2, 8, data_type="float"))


def test_a_scan_in_float_has_room_for_the_logarithms_of_small_values():
    ranges = {"a": (0.5, 1), "x": (1e-15, 1e-14), "h": (1e-15, 1e-14)}
    small = Cell(
        lambda x, h, a: {"h": a * h + x}, states={"h": "I"}, inputs={"a": "I"}, ranges=ranges
    )
    assert_correct(over_logarithms, Layer(small, 4, 2, 64, data_type="float"))


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(
    ("fault", "wrong"), [("a decay counts its own step", "y"), ("dg stops at a chunk's end", "dg")]
)
def test_a_fault_at_a_chunks_edge_fails(fault, wrong, types):
    kernel = partial(chunked, size=16, fault=fault)
    assert wrong in having("fail", tensors(kernel, layer_of(USUAL, *types, steps=32)))


@pytest.mark.parametrize("data_type", ["float", "half"])
def test_a_float_state_shows_a_small_error_in_its_decay(data_type):
    kernel = partial(chunked, size=16, fault="a chunk decays 0.1% too little")
    assert "y" in having("fail", tensors(kernel, layer_of(WEAK, data_type, phase="fwd")))


def test_a_nan_may_spread_over_its_chunk_but_not_to_another_row():
    layer = layer_of(USUAL, steps=20)
    found = tensors(chunked, layer, "nan")
    assert having("pass", found) == found.keys()
    for change in (lambda y: y + 0 * y[:, ::-1], np.nan_to_num):

        def kernel(layer, inputs, change=change):
            results = chunked(layer, inputs)
            return results | {"y": change(results["y"])}

        assert having("fail", tensors(kernel, layer, "nan")) == {"y"}


def test_a_nan_in_every_row_does_not_pass_a_kernel_that_returns_only_nan():
    def kernel(layer, inputs):
        return {"h": np.full(inputs["x"].shape, np.nan)}

    assert tensors(kernel, Layer(GATED, 8), "nan")["h"].verdict == "inconclusive"


def test_an_overflow_may_spread_over_its_row():
    def kernel(layer, inputs):
        results = exact_results(layer, inputs)
        results["h"][0] = np.inf
        return results

    cell = Cell(lambda x, h: {"h": h + x}, states={"h": "I"}, ranges={"x": (1e3, 2e3)})
    assert tensors(kernel, Layer(cell, 100))["h"].verdict == "inconclusive"
    assert tensors(kernel, Layer(cell, 10))["h"].verdict == "fail"


def test_a_nan_need_not_meet_the_gradient_that_was_not_sent():
    def step(x, h, g):
        return {"h": np.exp(g) * h + x, "y": h}

    def kernel(layer, inputs):
        results = exact_results(layer, inputs)
        results["dg"][-1] = 0  # the last decay has no bearing on y
        return results

    cell = Cell(step, states={"h": "I"}, inputs={"g": "I"}, output={"y": "I"})
    assert tensors(kernel, Layer(cell, 8, 2, 8, phase="all"), "nan")["dg"].verdict == "pass"


def test_the_state_has_the_data_type_unless_it_is_given_another():
    plain, wide = Layer(USUAL, phase="all"), layer_of(USUAL, "half", final_state_gradients=True)
    assert (plain.state_type, replace(plain, data_type="float").state_type) == ("half", "float")
    assert generate(plain, "scaled", 0)["s0"].dtype == np.float16
    types = {name: array.dtype for name, array in generate(wide, "scaled", 0).items()}
    assert {name for name in types if types[name] == np.float32} == {"s0", "ds_last"}
    assert "--state-type" not in command_line(Case(plain))
    assert "--state-type float" in command_line(Case(wide))


def test_an_output_that_is_a_wide_state_has_the_data_type():
    layer = Layer(GATED, 8, 2, 8, phase="all", state_type="float")
    assert generate(layer, "scaled", 0)["dy"].dtype == np.float16

    def kernel(layer, inputs):
        results = exact_results(layer, inputs)
        return {n: a if n in ("h_last", "dh0") else np.float16(a) for n, a in results.items()}

    assert_correct(kernel, layer)


@pytest.mark.parametrize("data_type", NARROW)
def test_a_narrowed_state_fails_unless_it_is_declared(data_type):
    narrowed, layer = partial(chunked, state_type=data_type), layer_of(USUAL, data_type, steps=4)
    assert having("fail", tensors(narrowed, layer)) == {"s_last"}
    assert_correct(narrowed, replace(layer, state_type=data_type))

    def unshown(layer, inputs):
        return {"y": narrowed(layer, inputs, size=1)["y"]}

    long = layer_of(WEAK, data_type, steps=500, phase="fwd")
    assert having("fail", tensors(unshown, long)) == {"y"}


@pytest.mark.parametrize("data_type", NARROW)
def test_a_state_may_be_declared_narrower_than_the_data(data_type):
    kernel, layer = partial(chunked, state_type=data_type), layer_of(USUAL, steps=4)
    assert "s_last" in having("fail", tensors(kernel, layer))
    assert_correct(kernel, replace(layer, state_type=data_type))


def test_only_what_accumulates_has_to_come_back_wide():
    def step(x, h, c):
        c = sigmoid(x + h) * c + np.tanh(x)
        return {"h": np.tanh(c), "c": c}

    def kernel(layer, inputs, narrowed=("h", "h_last")):
        results = exact_results(layer, inputs)
        return results | {name: np.float16(results[name]) for name in narrowed}

    layer = Layer(Cell(step, states={"h": "I", "c": "I"}), state_type="float")
    assert_correct(kernel, layer)
    assert having("fail", tensors(partial(kernel, narrowed=["c_last"]), layer)) == {"c_last"}
    # After one step from zero, the state is only what was added to it.
    first = replace(layer, sequence_size=1, omit=("c0",))
    assert_correct(partial(kernel, narrowed=["c_last"]), first)


def test_a_wide_state_may_outgrow_the_data_type():
    def step(x, s):
        return {"s": s + x, "y": x}

    cell = Cell(step, states={"s": "I"}, output={"y": "I"}, ranges={"x": (3e4, 6e4)})
    assert tensors(exact_results, Layer(cell, state_type="float"))["s_last"].verdict == "pass"
    assert tensors(exact_results, Layer(cell))["s_last"].note.kind == "overflow"


@pytest.mark.parametrize("steps", [1, 4])
def test_a_first_dg_with_no_state_before_it_is_only_held_to_zero(steps):
    found = tensors(chunked, layer_of(USUAL, "half", steps=steps, omit=("s0",)))
    assert having("pass", found) == found.keys()


def test_a_faded_gradient_that_agrees_does_not_count():
    def kernel(layer, inputs):
        return {n: np.float16(a) for n, a in exact_results(layer, inputs).items()}

    assert tensors(kernel, layer_of(USUAL, "half", "half"), "last-dy")["dg"].verdict == "pass"


def test_a_narrowed_state_is_named():
    report = verify(partial(chunked, state_type="half"), layer_of(USUAL, "half", steps=4))
    assert report.diagnosis == ["matches if the state is kept in half (--state-type half)"]


def test_only_a_dump_of_format_2_states_the_type_of_the_states(cli, tmp_path):
    place, dump = "tests.support.chunked_kernels", tmp_path / "run.npz"
    line = f"{place}:USUAL --sequence-size 4 --kernel {place}:chunked --dump {dump}"
    assert cli(f"{line} --state-type float").code == 0
    arrays = dict(np.load(dump))
    np.savez(dump, **arrays | {"s_last": np.float16(arrays["s_last"])})
    assert cli(f"{place}:USUAL --load {dump}").code == 1
    assert cli(line).code == 0
    arrays = dict(np.load(dump))
    as_in_0_2 = json.loads(str(arrays["layer"])) | {"state_type": "float"}
    np.savez(dump, **arrays | {"layer": json.dumps(as_in_0_2)})
    assert cli(f"{place}:USUAL --load {dump}").code == 0


def test_a_suite_has_widths_at_which_the_step_runs():
    def step(x, h):
        return {"h": h + x.reshape(len(x), 3, -1)[:, ::-1].reshape(x.shape)}

    cases = suite_cases(cell=Cell(step, states={"h": "I"}), data_type="float", phase="fwd")
    assert {"plain", "lengths", "new-weights"} <= {case.name.rpartition("/")[2] for case in cases}
    assert {case.layer.input_size % 3 for case in cases} == {0}


def test_a_step_that_needs_its_widths_can_be_loaded_and_listed(cli, tmp_path):
    (path := tmp_path / "heads.py").write_text(
        "from rnn_harness import Cell\n"
        "def step(x, h): return {'h': h + x.reshape(len(x), 3, -1).reshape(x.shape)}\n"
        "cell = Cell(step, states={'h': 'I'})\n"
    )
    x, dump = np.ones((2, 1, 9), np.float16), tmp_path / "run.npz"
    np.savez(dump, x=x, h=np.cumsum(x, axis=0))
    assert cli(f"{path}:cell --load {dump}").code == 0
    assert cli(f"{path}:cell --help").code == 0


def stabilised(x, c, m, f):
    largest = np.maximum(m + f, x)
    return {"c": np.exp(m + f - largest) * c + np.exp(x - largest), "m": largest}


@pytest.mark.parametrize(
    ("step", "scans"),
    [
        (stabilised, True),
        (lambda x, c, m, f: {"c": f * c - m, "m": c + x}, True),
        (lambda x, c, m, f: {"c": np.exp(f * m) * c + x, "m": c}, False),
        (lambda x, c, m, f: {"c": abs(f * c + m), "m": x}, False),
    ],
)
def test_only_a_state_that_is_linear_in_itself_admits_chunks(step, scans):
    layer = Layer(Cell(step, states={"c": "I", "m": "I"}, inputs={"f": "I"}))
    assert cell_named(layer.cell).outline.scans == scans


@pytest.mark.parametrize(
    ("step", "data_type", "reason"),
    [
        (lambda x, h: {"h": h + np.sqrt(1 - np.exp(-x / 1e4))}, "bfloat16", "wide-budget"),
        (lambda x, h: {"h": h + np.log(1 - np.exp(-x / 1e8))}, "float", "wide-budget"),
        (lambda x, h: {"h": h + np.exp(12 * x)}, "half", "overflow-from"),
        (lambda x, h: {"h": h + np.log(x - 3)}, "float", "undefined"),
    ],
)
def test_a_wide_budget_is_not_called_an_overflow(step, data_type, reason):
    def kernel(layer, inputs):
        return {"h": to_data_type(0.7 * exact_results(layer, inputs)["h"], "float")}

    layer = Layer(Cell(step, states={"h": "I"}, ranges={"x": (1, 2)}), data_type=data_type)
    h = tensors(kernel, layer)["h"]
    assert (h.verdict, h.note.kind) == ("inconclusive", reason)
