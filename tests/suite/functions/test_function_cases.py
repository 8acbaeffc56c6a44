"""A function's cases reach each kind of fault, and suit any `args`."""

import random
from functools import cache
from unittest import SkipTest

import numpy as np
import pytest

from rnn_harness import BadInput, assert_correct, suite_cases, verify

torch = pytest.importorskip("torch")

from rnn_harness.spec.function_case import LAYOUTS  # noqa: E402
from rnn_harness.suite.functions.twists import laid_out  # noqa: E402
from tests.support import scans  # noqa: E402


def by_name(args, reference=scans.naive, **filters):
    return {str(case): case for case in suite_cases(reference=reference, args=args, **filters)}


@cache
def cases():
    return by_name(scans.args)


def test_each_size_meets_each_edge_in_each_type_and_phase():
    for data_type in ("float", "half", "bfloat16"):
        for phase in ("fwd", "all"):
            for size in ("rows", "steps"):
                for edge in (1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257):
                    case = cases()[f"{data_type}/{phase}/{size}-{edge}"]
                    assert (case.sizes[size], case.data_type) == (edge, data_type)
    assert cases()["float/all/plain"].sizes == {"rows": 2, "steps": 6}
    assert cases()["float/all/gate-up"].sizes == {"rows": 2, "steps": 70}


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (scans.forgets_each_chunk, "half/fwd/steps-17"),
        (scans.wrong_with_both_large, "half/all/rows-17+steps-17"),
        (scans.overflows, "float/all/gate-far-up"),
        (scans.wrong_in_inference, "float/fwd/plain"),
        (scans.wrong_in_half, "half/all/plain"),
        *((scans.ignores_strides, f"half/fwd/gate-{way}") for way in LAYOUTS if way != "offset"),
        (scans.ignores_incoming_strides, "half/all/incoming-gradients-strided"),
        (scans.ignores_incoming_strides, "half/all/incoming-gradients-broadcast"),
    ],
)
def test_a_fault_that_the_plain_case_lets_through_is_caught(kernel, name):
    assert_correct(kernel, cases()["float/all/plain"])
    assert_correct(scans.fast, cases()[name])
    assert verify(kernel, cases()[name]).verdict == "fail"


@pytest.mark.parametrize("phase", ["fwd", "all"])
@pytest.mark.parametrize(
    ("key", "verdict"),
    [
        (lambda gate: gate.shape, "fail"),
        (lambda gate: gate.data_ptr(), "fail"),
        (lambda gate: (gate.data_ptr(), gate._version), "pass"),
    ],
)
def test_a_stale_cache_fails_and_a_sound_one_passes(key, verdict, phase):
    assert verify(scans.Caching(key), cases()[f"float/{phase}/new-data"]).verdict == verdict


def test_a_result_that_the_next_call_overwrites_fails():
    assert_correct(scans.SharingItsResult(), cases()["float/fwd/same-again"])
    assert (
        verify(scans.SharingItsResult(), cases()["float/fwd/overlapping-calls"]).verdict == "fail"
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (3,), (0, 2), (2, 3, 4), (2, 3, 1, 5)])
def test_a_layout_keeps_the_values(layout, shape):
    tensor = torch.randn(shape)
    wanted = tensor[:1].expand(shape) if layout == "broadcast" and shape else tensor
    assert torch.equal(moved := laid_out(tensor, layout), wanted)
    assert moved.storage_offset() == (layout == "offset")


def test_a_case_on_which_the_reference_overflows_is_undecided():
    def grows(x):
        return x.exp().cumsum(0)

    case = by_name(lambda: (torch.randn(40),), grows)["own/fwd/x-far-up"]
    with pytest.raises(SkipTest, match="could not judge"):
        assert_correct(lambda x: x.logcumsumexp(0).exp(), case)


def test_a_failure_ends_in_a_command_or_in_none():
    case = cases()["float/fwd/steps-17"]
    with pytest.raises(AssertionError, match=r"function --kernel \S+scans.py:forgets_each_chunk "):
        assert_correct(scans.forgets_each_chunk, case)
    with pytest.raises(AssertionError, match="First wrong") as failure:
        assert_correct(lambda x, gate: scans.forgets_each_chunk(x, gate), case)
    assert "rnn-harness" not in str(failure.value)


def test_a_declaration_applies_to_a_case():
    def narrow(x, gate):
        return scans.fast(x.bfloat16(), gate.bfloat16()).float()

    case = cases()["float/fwd/steps-3"]
    assert verify(narrow, case).verdict == "fail"
    assert verify(narrow, case, state_type="bfloat16").verdict == "pass"


@pytest.mark.parametrize("form", [tuple, lambda both: dict(zip(("x", "gate"), both, strict=True))])
def test_ready_arguments_have_layouts_scales_and_other_data(form):
    own = by_name(form(scans.args()))
    assert {"own/all/plain", "own/fwd/x-pitched", "own/all/gate-down"} <= own.keys()
    assert verify(scans.Caching(lambda gate: gate.shape), own["own/all/new-data"]).verdict == "fail"
    assert_correct(scans.fast, own["own/all/new-data"])


def test_only_integers_are_sizes_and_only_what_requires_a_gradient_has_one():
    def args(width=4, causal=True, scale=0.5, name="x"):
        assert (causal, scale, name) == (True, 0.5, "x") and causal is True
        return (torch.randn(width), torch.arange(width))

    own = by_name(args, lambda x, places: x[places])
    assert {case.phase for case in own.values()} == {"fwd"}
    assert {size for case in own.values() for size in case.sizes} == {"width"}
    of_places = {name.partition("-")[2] for name in own if "/places-" in name}
    assert of_places == {"strided", "offset"}


def test_sizes_that_multiply_stay_bounded_and_the_defaults_run_once():
    def args(a=256, b=256, c=256):
        assert a * b * c <= 2**26
        return (torch.empty(a, b, c, dtype=torch.bool),)

    own = by_name(args, lambda x: ~x)
    assert own.pop("own/fwd/defaults").sizes == {"a": 256, "b": 256, "c": 256}
    assert {"own/fwd/c-257", "own/fwd/a-129+c-129"} <= own.keys()
    assert max(c.sizes["a"] * c.sizes["b"] * c.sizes["c"] for c in own.values()) < 2**20


def test_lanes_stay_few_though_the_reference_finds_them_cheap():
    def args(steps=70, rows=2, heads=4, keys=16):
        return torch.randn(rows, heads, steps, keys), torch.randn(rows, heads, steps, 8)

    own = by_name(args, lambda k, v: k.cumsum(2).sum(3, keepdim=True) * v)
    assert {"own/fwd/rows-257", "own/fwd/rows-17+heads-17", "own/fwd/keys-1025"} <= own.keys()
    assert max(case.sizes["rows"] * case.sizes["heads"] for case in own.values()) < 1100


def test_a_size_that_must_go_with_another_takes_it_along():
    def args(heads=2, value_heads=4):
        if value_heads % heads:
            raise NotImplementedError
        return (torch.randn(heads), torch.randn(value_heads))

    own = by_name(args, torch.outer)
    assert own["own/fwd/heads-17"].sizes == {"heads": 17, "value_heads": 17}
    assert not any(case.sizes["value_heads"] % case.sizes["heads"] for case in own.values())


def test_the_users_sizes_stand_in_for_those_that_a_kernel_declines():
    def six_steps_only(x, gate):
        if x.shape[1] != 6:
            raise NotImplementedError
        return scans.ignores_strides(x, gate)

    assert verify(six_steps_only, cases()["float/fwd/gate-strided"]).verdict == "fail"
    assert verify(six_steps_only, cases()["float/fwd/steps-17"]).unsupported


def test_a_type_that_args_ignores_is_not_taken_for_judged():
    own = by_name(lambda dtype=torch.float32: scans.args(), name="plain")
    assert_correct(scans.wrong_in_half, own["float/all/plain"])
    assert verify(scans.wrong_in_half, own["half/all/plain"]).unsupported


def test_a_case_has_the_same_values_whatever_args_draws_from():
    def args():
        seen.append((torch.rand(()).item(), np.random.rand(), random.random()))
        return scans.args()

    seen = []
    case = by_name(args)["own/fwd/plain"]
    for seed in (5, 5, 6):
        assert_correct(scans.fast, case, seed=seed)
    first, again, other = seen[-3:]
    assert first == again and not {*first} & {*other}


def declines(steps=3):
    raise NotImplementedError("no")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"args": lambda steps: ()}, "no default for steps"),
        ({"args": declines}, "args raised NotImplementedError: no, with steps=3"),
        ({"args": lambda: torch.ones(1)}, "args must be a tuple"),
        ({"args": (1,)}, "the reference raised TypeError"),
        ({"args": None}, "both reference and args"),
        ({"args": lambda: scans.args(), "data_type": "half"}, "needs a parameter `dtype`"),
        ({"args": (torch.ones(1, 1, 1),) * 2, "phase": "all"}, "no gradient to judge"),
        ({"phase": "wu"}, "no --phase wu"),
        ({"random": 3}, "for a layer's suite"),
    ],
)
def test_what_cannot_make_a_suite_is_refused(given, words):
    with pytest.raises(BadInput, match=words):
        suite_cases(**{"reference": scans.naive, "args": scans.args} | given)
