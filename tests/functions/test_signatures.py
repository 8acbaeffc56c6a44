"""Real signatures are taken as they are, and a kernel has to give what its reference gives."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from unittest import SkipTest

import pytest

from rnn_harness import BadInput, Layer, assert_correct, verify
from tests.support.recurrences import (
    TYPES,
    draw,
    names,
    said,
    scan_args,
    scan_at_once,
    scan_loop,
    then,
    torch,
)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_results_are_named_after_the_references_parameters(dtype):
    report = assert_correct(
        lambda *a: scan_at_once(*a), reference=scan_loop, args=scan_args(dtype=dtype)
    )
    assert names(report) == ["output[0]", "output[1]", "dx", "dg", "dh0"]
    assert report.warnings == []


def test_args_may_be_named_or_come_from_a_seeded_function():
    seen = []

    def args(steps=5):
        seen.append(x := torch.randn(2, steps, 8, requires_grad=True))
        return {"g": -torch.rand(2, steps, 8), "x": x}

    for seed in (1, 1, 2):
        report = assert_correct(scan_at_once, reference=scan_loop, args=args, seed=seed)
        assert names(report) == ["output[0]", "output[1]", "dx"]
    assert torch.equal(seen[0], seen[1]) and not torch.equal(seen[0], seen[2])


def test_flags_integers_and_nested_results():
    def function(scan, xs, options, lengths, flip, unused, factor):
        y, h = scan(xs[0].flip(1) if flip else xs[0], options["g"])
        ends = torch.stack([y[row, int(n) - 1] for row, n in enumerate(lengths.tolist())])
        return {"y": [factor * y, None], "last": (h, ends), "top": y.argmax(1), "on": y > 0, "n": 3}

    x, g, _ = scan_args()
    args = [x], {"g": g}, torch.tensor([3, 12]), True, None, 0.5
    reference = partial(function, scan_loop)
    report = assert_correct(partial(function, scan_at_once), reference=reference, args=args)
    assert {
        "output['y'][0]",
        "output['top']",
        "output['on']",
        "output['n']",
        "dxs[0]",
        "doptions['g']",
    } <= set(names(report))

    def last_is_top(*args):
        return reference(*args) | {"top": torch.full((2, 8), 11)}

    assert names(verify(last_is_top, reference=reference, args=args), "fail") == ["output['top']"]


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_complex_numbers(dtype):
    def loop(x, rate):
        h, outputs = torch.zeros_like(x[0]), []
        for step in x:
            outputs.append(h := rate.exp() * h + step)
        return torch.stack(outputs).real, h.conj()

    def by_fft(x, rate):
        powers = (rate * torch.arange(len(x))[:, None]).exp()
        spectra = (torch.fft.fft(each, 2 * len(x), dim=0) for each in (x, powers))
        h = torch.fft.ifft(next(spectra) * next(spectra), dim=0)[: len(x)]
        return h.real, h[-1].conj()

    x, rate = (
        torch.complex(draw(10, 8), draw(10, 8, seed=1)),
        torch.complex(-draw(8).abs() / 5, draw(8, seed=2)),
    )
    args = tuple(each.to(dtype).requires_grad_() for each in (x, rate))
    assert len(names(assert_correct(by_fft, reference=loop, args=args))) == 4
    assert verify(lambda x, r: by_fft(x, r.conj()), reference=loop, args=args).verdict == "fail"


def test_double_arguments_need_double_arithmetic_and_float_ones_do_not():
    def in_double(x):
        return x.double().tanh().cumsum(0).to(x.dtype)

    def in_float(x):
        return x.float().tanh().cumsum(0).to(x.dtype)

    x = draw(30, 8, grad=True)
    assert_correct(in_float, reference=in_double, args=(x,))
    assert_correct(
        lambda x: x.tanh().flip(0).flip(0).cumsum(0), reference=in_double, args=(x.double(),)
    )
    assert verify(in_float, reference=in_double, args=(x.double(),)).verdict == "fail"


def test_copies_keep_strides_and_shared_memory():
    fused, seen = draw(2, 12, 17), []
    x, g = fused[..., 1:9], fused[..., 9:].abs_().neg_()
    args = x.requires_grad_(), g, draw(8).expand(2, 8).requires_grad_()

    def kernel(*given):
        seen.extend(given)
        return scan_at_once(*given)

    assert "dh0" in names(assert_correct(kernel, reference=scan_loop, args=args))
    layouts = [[(t.stride(), t.storage_offset()) for t in each] for each in (seen, args)]
    assert layouts[0] == layouts[1]
    assert seen[0].untyped_storage() is seen[1].untyped_storage() is not x.untyped_storage()


def test_one_tensor_given_twice_has_one_gradient():
    x = draw(6, 8, grad=True)
    report = assert_correct(lambda a, b: b * a, reference=lambda a, b: a * b, args=(x, x))
    assert names(report) == ["output", "da"]


def pool_step(x, pool, slots):
    pool[slots] = pool[slots] * 0.9 + x
    return pool[slots].tanh()


def pool_args():
    pool = draw(40, 16, seed=1)
    pool[7] = torch.nan
    return draw(2, 16), pool, torch.tensor([5, 0])


def test_an_argument_that_is_updated_in_place_is_a_result():
    args = pool_args()
    assert names(assert_correct(lambda *a: pool_step(*a), reference=pool_step, args=args)) == [
        "output",
        "pool",
    ]
    assert torch.equal(args[1][:7], pool_args()[1][:7])
    forgets = verify(
        lambda x, pool, s: pool_step(x, pool.clone(), s), reference=pool_step, args=args
    )
    assert names(forgets, "fail") == ["pool"]


@pytest.mark.parametrize(("name", "index"), [("pool", (39, 3)), ("x", (1, 2))])
def test_what_the_reference_leaves_untouched_keeps_its_bits(name, index):
    def kernel(x, pool, slots):
        y, target = pool_step(x, pool, slots), {"x": x, "pool": pool}[name]
        target[index] = torch.nextafter(target[index], torch.tensor(torch.inf))
        return y

    report = verify(kernel, reference=pool_step, args=pool_args())
    assert (report.first_failure.tensor, report.first_failure.index) == (name, index)
    assert "leaves untouched" in said(report)


def test_a_write_into_an_arguments_gaps_fails():
    def kernel(x):
        x.as_strided((1,), (1,), 1).zero_()
        return x.tanh()

    report = verify(kernel, reference=torch.tanh, args=(draw(4, 16)[:, ::2],))
    assert report.verdict == "fail" and "gaps" in report.message


@dataclass
class Cache:
    state: object = None


@pytest.mark.parametrize("start", [None, draw(2, 8)], ids=["empty", "filled"])
def test_a_tensor_that_is_put_into_an_argument_is_a_result(start):
    def step(x, cache):
        cache.state = x.tanh() + (0 if cache.state is None else cache.state)

    args = draw(2, 8, seed=1), Cache(start)
    assert names(assert_correct(partial(step), reference=step, args=args)) == ["cache.state"]
    assert verify(lambda x, cache: None, reference=step, args=args).verdict == "fail"


def test_a_computed_argument_may_be_updated_in_place_under_autograd():
    def step(h, x):
        return h.mul_(0.5).add_(x).tanh()

    args = 2 * draw(4, 8, grad=True), draw(4, 8, seed=1, grad=True)
    report = assert_correct(partial(step), reference=step, args=args)
    assert names(report) == ["output", "h", "dh", "dx"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y, h: y, "returns output, and the reference output[0], output[1]"),
        (lambda y, h: None, "returns output = None"),
        (lambda y, h: (y, None), "output[1] = None"),
        (lambda y, h: (y, h, h), "output[2]"),
        (lambda y, h: (y, h[None]), "has shape (1, 2, 8); expected (2, 8)"),
        (lambda y, h: (y.transpose(0, 1), h), "axes in another order"),
        (lambda y, h: (y, h.long()), "int64 on cpu, and the reference's float on cpu"),
        (lambda y, h: (y, h.to("meta")), "on meta"),
        (lambda y, h: (y, h[99]), "raised IndexError"),
        (lambda y, h: (y.detach(), h.detach()), "gives no gradient for x"),
        (lambda y, h: (torch.empty_like(y) + 0 * y, h), "NaN"),
    ],
)
def test_results_of_another_form_fail(change, words):
    report = verify(then(scan_at_once, change), reference=scan_loop, args=scan_args())
    assert report.verdict == "fail" and words in said(report)


def test_a_narrower_result_passes_only_where_the_reference_never_casts_back():
    x, g, _ = scan_args(units=32, dtype=torch.bfloat16)
    narrow = then(scan_at_once, lambda y, h: (y, h.bfloat16()))
    assert verify(narrow, reference=scan_loop, args=(x, g)).verdict == "fail"
    all_float = then(lambda x, g: scan_loop(x.float(), g), lambda y, h: y)
    report = assert_correct(then(scan_at_once, lambda y, h: y), reference=all_float, args=(x, g))
    assert report.warnings == ["the kernel's output is bfloat16, and the reference's float"]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x: None, (draw(4),)),
        (lambda x: x.tanh(), (torch.zeros(4, 8),)),
        (lambda x: x.tanh(), (torch.zeros(0, 8),)),
        (lambda x: x.sqrt(), (draw(4, 8),)),
        (lambda x: (x * 1e5).tanh() + x * 1e5, (draw(4, 8).half(),)),
        (lambda x: x * 1e-7, (draw(4, 8).half(),)),
        (torch.no_grad()(lambda x: x.tanh()), (draw(4, 8, grad=True),)),
    ],
    ids=["no result", "zeros", "empty", "NaN", "overflow", "underflow", "no gradient"],
)
def test_nothing_passes_that_was_not_judged(function, args):
    report = verify(partial(function), reference=function, args=args)
    assert report.verdict == "inconclusive" and report.message


def test_a_logarithm_of_zero_is_a_value_to_match():
    def masked(x, fill=-torch.inf):
        return x.tanh().masked_fill(torch.eye(8, dtype=torch.bool), fill)

    assert_correct(partial(masked), reference=masked, args=(draw(8, 8),))
    assert verify(partial(masked, fill=0), reference=masked, args=(draw(8, 8),)).verdict == "fail"


def test_a_kernel_may_decline_and_is_told_if_it_is_the_reference():
    def declines(x):
        raise NotImplementedError("no floats")

    with pytest.raises(SkipTest, match="no floats"):
        assert_correct(declines, reference=torch.tanh, args=(draw(4),))
    report = assert_correct(torch.tanh, reference=torch.tanh, args=(draw(4),))
    assert report.warnings == ["the kernel is the reference itself"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"args": None}, "both reference and args"),
        ({"args": draw(4)}, r"such as \(x,\)"),
        ({"args": lambda: 1 / 0}, "args raised ZeroDivisionError"),
        ({"args": ()}, "the reference raised TypeError"),
        ({"reference": draw(4)}, "must be functions or modules"),
        ({"layer": Layer()}, "not both"),
        ({"data_sets": "scaled"}, "data_sets is for a layer"),
        ({"operand_type": "fp8"}, "one of tf32, bfloat16"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_refused(given, words):
    with pytest.raises(BadInput, match=words):
        verify(torch.tanh, **{"reference": torch.tanh, "args": (draw(4),)} | given)


def test_there_is_no_tolerance_to_set():
    with pytest.raises(TypeError, match="rtol"):
        verify(torch.tanh, reference=torch.tanh, args=(draw(4),), rtol=0.1)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_state_is_left_as_it_was(mode):
    def state():
        flags = torch.backends.mkldnn.enabled, torch.get_deterministic_debug_mode()
        return torch.get_rng_state().tolist(), torch.is_grad_enabled(), flags

    args = scan_args()
    with mode():
        before = state()
        wrong = then(scan_at_once, lambda y, h: (y + torch.rand(()), h))
        assert "dx" in names(verify(wrong, reference=scan_loop, args=args))
        assert state() == before
    assert [each.grad for each in args] == [None] * 3


def test_pytorch_is_imported_only_for_a_reference():
    code = "import sys; from rnn_harness import verify; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_sparse_argument_is_refused_by_name():
    args = draw(4, 4).to_sparse(), draw(4, 4)
    with pytest.raises(BadInput, match="the argument w is a sparse or nested tensor"):
        verify(torch.mm, reference=lambda w, x: w @ x, args=args)
