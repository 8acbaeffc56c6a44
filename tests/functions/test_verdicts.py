"""Correct fast forms pass, faults fail and are named, and the reports show it."""

from functools import partial, reduce

import pytest

from rnn_harness import assert_correct, verify
from tests.support.recurrences import (
    TYPES,
    F,
    delta_args,
    delta_chunks,
    delta_loop,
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
@pytest.mark.parametrize("data", ["plain", "strong decay", "no decay", "constant", "one step"])
def test_a_chunked_kernel_passes(dtype, data):
    decay = {"strong decay": 30, "no decay": 0}.get(data, 0.2)
    args = delta_args(1 if data == "one step" else 20, dtype=dtype, decay=decay)
    if data == "constant":
        args = [(t * 0 + t.flatten()[0]).detach().requires_grad_() for t in args]
    assert_correct(delta_chunks, reference=delta_loop, args=args)


def test_decays_from_running_sums_pass_beside_resets():
    x, g, h0 = scan_args(64, grad=False)
    g[:, 1:60:3] = -40
    assert_correct(scan_at_once, reference=scan_loop, args=(x, g.requires_grad_(), h0))


def test_a_gradient_that_cancels_to_zero_passes():
    def by_difference(x, g):
        return x * (0.3 * g).exp() / (0.3 * g).exp()

    args = draw(4, 8, grad=True), draw(4, 8, seed=1, grad=True)
    assert_correct(by_difference, reference=lambda x, g: x + 0 * g, args=args)
    assert (
        verify(lambda x, g: x + g - g.detach(), reference=lambda x, g: x + 0, args=args).verdict
        == "fail"
    )


@pytest.mark.parametrize("dtype", TYPES[:2], ids=str)
def test_a_comparison_that_rounding_flips_is_no_alarm_and_hides_no_fault(dtype):
    def relu_layer(x, w):
        return (x.float() @ w.float() / 3).relu().to(x.dtype)

    def scaled_first(x, w, factor=1):
        return (x / 3 @ w).relu() * factor

    x, w = draw(200, 16, dtype=dtype), draw(16, 16, seed=1, dtype=dtype)
    x[0, :2], x[0, 2:], w[:2, 0] = torch.tensor([1.5, 1.25]), 0, torch.tensor([1.25, -1.5])  # a tie
    args = x.requires_grad_(), w
    assert verify(scaled_first, reference=relu_layer, args=args).verdict != "fail"
    assert "output" in names(verify(scaled_first, reference=relu_layer, args=args))
    assert (
        verify(partial(scaled_first, factor=1.02), reference=relu_layer, args=args).verdict
        == "fail"
    )


def test_a_small_channel_keeps_a_small_budget():
    x, g, _ = scan_args(dtype=torch.bfloat16, grad=False)
    x[..., 3] *= 1e-3
    wrong = then(scan_at_once, lambda y, h: (y * (torch.arange(8) != 3), h))
    assert names(verify(wrong, reference=scan_loop, args=(x, g)), "fail") == ["output[0]"]


def test_a_sloppy_reference_gives_no_pass_to_a_fault():
    def sloppy(x):
        total = torch.zeros_like(x[0])
        for step in x:
            total = total + step
        return total

    def short(x):
        return x[2:].float().sum(0).to(x.dtype)

    args = (draw(600, 32, dtype=torch.bfloat16),)
    report = verify(short, reference=sloppy, args=args)
    assert report.verdict == "inconclusive" and "keep its state in float" in report.message
    assert (
        verify(short, reference=lambda x: x.float().sum(0).to(x.dtype), args=args).verdict == "fail"
    )


def tf32(values):
    return (
        values
        + ((values.detach().view(torch.int32) & -(2**13)).view(torch.float32) - values).detach()
    )


def coarse_sigmoid(x):
    return x.sigmoid() + 5e-5 * (40 * x.detach()).sin()


@pytest.mark.parametrize(
    ("kernel", "reference", "args", "declared"),
    [
        (partial(delta_chunks, operand=tf32), delta_loop, delta_args(), {"operand_type": "tf32"}),
        (
            partial(delta_chunks, size=4, carry=lambda s: s.bfloat16().float()),
            delta_loop,
            delta_args(dtype=torch.bfloat16),
            {"state_type": "bfloat16"},
        ),
        (coarse_sigmoid, torch.sigmoid, (draw(20, 16),), {"activation_error": 0.0001}),
        (
            lambda x: F.hardshrink(x * 1e-3, 2**-14),
            lambda x: x * 1e-3,
            (draw(20, 16).half(),),
            {"flush_subnormals": True},
        ),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_a_looser_kernel_declares_it(kernel, reference, args, declared):
    report, ((name, value),) = verify(kernel, reference=reference, args=args), declared.items()
    assert report.verdict == "fail" and f"passes with {name}={value!r}" in said(report)
    assert_correct(kernel, reference=reference, args=args, **declared)
    wrong = lambda first, *rest: kernel(first * 1.2, *rest)  # noqa: E731
    assert verify(wrong, reference=reference, args=args, **declared).verdict == "fail"


def test_a_kernel_in_its_datas_type_throughout():
    def narrow(x, g, h):
        outputs = [h := g[:, t].to(x.dtype).exp() * h.to(x.dtype) + x[:, t] for t in range(40)]
        return torch.stack(outputs, 1), h.float()

    args = scan_args(40, dtype=torch.float16)
    assert verify(narrow, reference=scan_loop, args=args).verdict == "fail"
    assert_correct(narrow, reference=scan_loop, args=args, state_type="data")


def with_argument(at, change):
    return lambda *args: delta_chunks(*args[:at], change(args[at]), *args[at + 1 :])


def only(index, change):
    def changed(y, s):
        y = y.clone()
        y[index] = change(y[index])
        return y, s

    return then(delta_chunks, changed)


FAULTS = {
    "lie from index 16 of axis 1 on": partial(delta_chunks, carry=lambda s: s.flip(0)),
    "output[0] is multiplied by a constant factor of 4": then(
        delta_chunks, lambda y, s: (4 * y, s)
    ),
    "the kernel ignores s0": with_argument(5, lambda s0: None),
    "the kernel ignores beta": with_argument(4, torch.ones_like),
    "ignores the gradient that arrives at output[1]": then(
        delta_chunks, lambda y, s: (y, s.detach())
    ),
    "axes 1 and 2 of output[1] are swapped": then(delta_chunks, lambda y, s: (y, s.mT)),
    "reads s0 with axes 1 and 2 swapped": with_argument(5, lambda s0: s0.mT),
    "output[1] lies on the 16-bit grid of bfloat16": then(
        delta_chunks, lambda y, s: (y, s.bfloat16().float())
    ),
    "are all zero and lie only at index 1 of axis 0, from index 12 of axis 2 on": only(
        (1, ..., slice(12, None)), torch.zeros_like
    ),
    "at intervals of 4 from index 3 of axis 1 on": only(
        (slice(None), slice(3, None, 4)), torch.neg
    ),
    "lie up to index 4 of axis 1": only((slice(None), slice(5)), torch.neg),
}


@pytest.mark.parametrize("words", FAULTS)
@pytest.mark.parametrize("dtype", TYPES[:2], ids=str)
def test_a_fault_is_named(words, dtype):
    report = verify(FAULTS[words], reference=delta_loop, args=delta_args(dtype=dtype))
    assert report.verdict == "fail" and words in said(report)
    assert "near miss" not in said(report) or "grid" in words


def test_ignored_flags_and_strides_and_misplaced_results_are_named():
    def reference(x, normalise):
        x = F.normalize(x, dim=-1) if normalise else x
        return x.tanh(), x.sigmoid()

    args = draw(8, 6).T, True
    for words, kernel in {
        "the kernel ignores normalise": lambda x, _: reference(x, False),
        "the strides of x are ignored": lambda x, n: reference(x.as_strided((6, 8), (8, 1)), n),
        "output[0] are returned as output[1]": lambda *args: reference(*args)[::-1],
    }.items():
        assert words in said(verify(kernel, reference=reference, args=args))


def test_the_failure_fits_a_screen_and_has_no_placeholder():
    with pytest.raises(AssertionError) as failure:
        assert_correct(only((1, 7, 3), lambda y: y + 1), reference=delta_loop, args=delta_args())
    first, second = str(failure.value).splitlines()
    assert first == "First wrong: output[0] element [1, 7, 3], on given data"
    assert second.startswith("  It is ")


def test_every_report_takes_a_function(capsys):
    from rnn_harness.checking.chart_data import figures_of
    from rnn_harness.functions.check import check_function
    from rnn_harness.reports.html.page import run_page
    from rnn_harness.reports.terminal import Terminal

    outcome = check_function(partial(delta_chunks, carry=torch.neg), delta_loop, delta_args())
    Terminal().show(outcome.findings)
    assert capsys.readouterr().out.startswith("partial against delta_loop\n")
    figures = figures_of(outcome)
    assert figures.heat_maps[0][:4] == ("output[0]", "given", ("axis 1", "axis 2"), (20, 16))
    assert figures.heat_maps[0].shares[:16].max() <= 1 < figures.heat_maps[0].shares[16:].max()
    assert "by axis 1 and axis 2" in "".join(run_page("", outcome.findings, figures))


def test_each_repeated_call_is_judged():
    from rnn_harness.functions.check import check_function

    factors = iter([1, 1, 2])
    flaky = then(scan_at_once, lambda y, h: (y * next(factors, 1), h))
    found = check_function(flaky, scan_loop, scan_args(), repeat=4, diagnose=False).findings
    assert found.verdict == "fail" and found.warnings[0].details["call"] == 3


def test_a_chunked_delta_rule_passes_on_keys_that_are_alike():
    q, k, v, g, beta, s0 = delta_args(64, dtype=torch.float16, decay=0.002, grad=False)
    args = q, k[:, :1].expand_as(k), v, g, torch.full_like(beta, 0.95), s0
    kernel = partial(delta_chunks, size=64)
    assert_correct(kernel, reference=delta_loop, args=args)
    assert verify(kernel, reference=delta_loop, args=args, chunk_size=1).verdict == "fail"


def test_a_scan_in_logarithms_passes_and_a_long_one_declares_its_length():
    def loop(z, x):
        h, gates = 0, z.sigmoid()
        return torch.stack(
            [h := (1 - gate) * h + gate * step for gate, step in zip(gates, x, strict=True)]
        )

    def scan(z, x):
        sums = -F.softplus(z).cumsum(0)
        return (sums + (x.log() - F.softplus(-z) - sums).logcumsumexp(0)).exp()

    def args(steps):
        return draw(steps, 16, grad=True), draw(steps, 16, seed=1).sigmoid()

    assert_correct(scan, reference=loop, args=args(64))
    assert "passes with chunk_size=220 " in said(verify(scan, reference=loop, args=args(220)))
    z, x = args(300)
    steep = (6 * z).detach().requires_grad_(), x
    assert_correct(scan, reference=loop, args=steep, chunk_size=300)
    wrong = verify(lambda z, x: scan(z, x) * 1.01, reference=loop, args=steep, chunk_size=300)
    assert wrong.verdict == "fail"
    assert_correct(scan, reference=loop, args=args(4), chunk_size=4096)


def given_decay_loop(a, x):
    h = x[:, 0] * 0
    return torch.stack([h := a[:, t] * h + x[:, t] for t in range(x.shape[1])], 1)


def test_a_decay_that_is_an_argument_may_go_through_its_logarithm():
    def kernel(a, x):
        return scan_at_once(x, a.log())[0]

    args = (2 * draw(2, 64, 8, seed=1) - 2).sigmoid().requires_grad_(), draw(2, 64, 8, grad=True)
    assert_correct(kernel, reference=given_decay_loop, args=args)
    steeper = lambda a, x: kernel(a + 0.01 * (a - a.detach()), x)  # noqa: E731
    assert names(verify(steeper, reference=given_decay_loop, args=args), "fail") == ["da"]


def test_an_error_that_stands_out_at_one_step_gets_no_pass_from_a_wide_budget():
    def kernel(a, x, last=1.0):
        y = given_decay_loop(a.float(), x.float())
        y[:, -1] *= last
        return y.bfloat16()

    args = torch.full((2, 200, 16), 0.99).bfloat16(), draw(2, 200, 16, dtype=torch.bfloat16)
    assert_correct(kernel, reference=given_decay_loop, args=args)
    report = verify(partial(kernel, last=1.05), reference=given_decay_loop, args=args)
    assert report.verdict == "inconclusive"


def test_an_exact_zero_may_come_as_a_difference():
    def by_fft(x):
        spectra = torch.fft.rfft(x, 64), torch.fft.rfft(torch.ones(32), 64)
        return torch.fft.irfft(spectra[0] * spectra[1])[:, :32]

    assert_correct(by_fft, reference=lambda x: x.cumsum(1), args=(draw(2, 32).sign(),))


def test_a_gradient_that_cancels_in_the_reference_is_zero():
    def normalised(x, scale):
        return x * scale.exp() / (3 * scale.exp())

    args = draw(4, 8, grad=True), draw(4, 8, seed=1, grad=True)
    assert_correct(lambda x, scale: x / 3, reference=normalised, args=args)


def test_a_kernel_in_float_on_double_arguments_is_told_what_to_declare():
    args = (draw(20, 16, dtype=torch.float64),)
    report = verify(lambda x: x.float().tanh().double(), reference=torch.tanh, args=args)
    assert report.verdict == "fail" and "passes with state_type='float'" in said(report)


def test_an_ignored_scale_and_a_forgotten_update_are_named():
    def reference(x, pool, scale):
        pool[1] = x[0].tanh()
        return x * scale

    args = draw(4, 8), draw(3, 8, seed=1), 0.25
    unscaled = said(verify(lambda x, p, _: reference(x, p, 1), reference=reference, args=args))
    assert "factor of 4" in unscaled and "ignores scale" in unscaled
    forgetful = verify(lambda x, _, scale: x * scale, reference=reference, args=args)
    assert "leaves pool as it was" in said(forgetful)


def test_a_rate_that_overflows_inside_the_reference_is_undecided():
    x, g, _ = scan_args(grad=False)
    loop, fast = (lambda x, g, a, f=f: f(x, a.exp() * g) for f in (scan_loop, scan_at_once))
    assert (
        verify(fast, reference=loop, args=(x, g, torch.full((8,), 90.5))).verdict == "inconclusive"
    )


def test_a_kernel_may_agree_with_the_references_own_run():
    def sloppy(x):
        return reduce(torch.add, x)

    assert_correct(partial(sloppy), reference=sloppy, args=(draw(900, 32, dtype=torch.bfloat16),))


def test_a_reference_that_narrows_inside_needs_no_more_digits():
    def tripled(x):
        return (x + x + x).tanh().bfloat16()

    assert_correct(lambda x: (3 * x).bfloat16().tanh(), reference=tripled, args=(draw(9, 9),))


def test_a_sum_of_ones_that_stalls_in_the_reference_is_followed():
    args = (torch.ones(600, 4, dtype=torch.bfloat16),)
    assert_correct(lambda x: x.sum(0), reference=lambda x: reduce(torch.add, x), args=args)


def test_the_last_steps_error_reaches_every_gradient_of_a_decay():
    def kernel(x, g, h0, leak=0.0):
        """Its dg is a running sum from the end, which starts from the state as stored in half."""
        y, h = scan_at_once(x, g, h0)
        error = (h.half() - h + leak * h).detach()
        return y / 64, h + error * (g - g.detach()).sum(1)

    def reference(x, g, h0):
        y, h = scan_loop(x, g, h0)
        return y / 64, h

    args = scan_args(40, dtype=torch.float16)
    assert_correct(kernel, reference=reference, args=args)
    leaky = verify(partial(kernel, leak=0.05), reference=reference, args=args)
    assert names(leaky, "fail") == ["dg"]


def test_flags_are_called_ignored_only_if_no_row_reads_them():
    def reference(x, doubled):
        return x.tanh() * (1 + doubled[:, None])

    def skipping(x, doubled):
        return reference(x, doubled) * torch.tensor([[1], [0], [0]])

    args = draw(3, 8), torch.tensor([True, False, True])
    assert "ignores" not in said(verify(skipping, reference=reference, args=args))
    report = verify(lambda x, _: x.tanh(), reference=reference, args=args)
    assert "the kernel ignores doubled" in said(report)


def test_sums_of_logarithms_that_lose_whole_units_cause_no_failure():
    def reference(x, g):
        h, hs = torch.zeros_like(x[:, 0]).float(), []
        for step, decay in zip(x.unbind(1), g.unbind(1), strict=True):
            hs.append(h := decay.float().exp() * h + step)
        return torch.stack(hs, 1)

    def kernel(x, g):
        """In bfloat16 throughout, where a sum past 256 is a multiple of 2."""
        sums, later = g.cumsum(1), torch.ones(64, 64, dtype=torch.bool).triu(1)[..., None]
        decays = (sums[:, :, None] - sums[:, None]).masked_fill(later, -torch.inf).exp()
        return (decays * x[:, None]).sum(2).float()

    g = torch.where(draw(2, 64, 8, seed=1) > 0, -16, -0.9)
    args = draw(2, 64, 8).bfloat16(), g.bfloat16()
    report = verify(kernel, reference=reference, args=args, state_type="data")
    assert report.verdict == "inconclusive"


def test_a_softmax_of_equal_values_may_leave_rounding_in_its_gradient():
    def reference(x, w):
        return (x.softmax(-1) * w).sum(-1)

    def kernel(x, w, leak=2**-23):
        """Its weighted mean is one rounding off."""
        return reference(x, w) + leak * (w.detach() * (x - x.detach()) / 16).sum(-1)

    x = (1e-12 * draw(32, 16, seed=1)).requires_grad_()
    args = x, (draw(32, 1) + torch.zeros(16)).requires_grad_()
    assert verify(kernel, reference=reference, args=args).verdict != "fail"
    assert verify(partial(kernel, leak=1e-3), reference=reference, args=args).verdict == "fail"


def test_the_newest_term_may_have_the_error_of_a_running_sum():
    def reference(x, g):
        h, hs = torch.zeros_like(x[:, 0]), []
        for step, decay in zip(x.unbind(1), g.unbind(1), strict=True):
            hs.append(h := decay.exp() * h + step)
        return torch.stack(hs, 1)

    def kernel(x, g):
        """The weight of 1 is exp2 of a difference of sums near 600, one or two last places off."""
        return reference(x * torch.exp2(draw(2, 64, 8, seed=2).sign() * 2.0**-14), g)

    args = draw(2, 64, 8), torch.full((2, 64, 8), -6.5)
    assert_correct(kernel, reference=reference, args=args)
