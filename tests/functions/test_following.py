"""A reference is either followed, or refused with the name of what stands in the way."""

import ctypes
import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from rnn_harness import BadInput, assert_correct, verify
from rnn_harness.host import resources
from tests.support.recurrences import delta_args, delta_loop, draw, names, torch


def function_with(backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, dy):
            return backward(dy, *context.saved_tensors)

    return Square.apply


@pytest.fixture(scope="module")
def library():
    library = torch.library.Library("harness_tests", "DEF")
    for name, body in {
        "any_type": lambda x: x * x,
        "casts": lambda x: x.float() * x.float(),
        "checks": lambda x: x * torch.mv(x, torch.ones(8))[:, None],
        "rolls_dice": lambda x: x * torch.rand_like(x),
    }.items():
        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, body, "CPU")
    yield torch.ops.harness_tests
    del library


def by_pointer(x):
    y = torch.zeros_like(x)
    ctypes.memmove(y.data_ptr(), x.data_ptr(), 16)
    return y


def behind_the_back(x):
    y = torch.zeros_like(x)
    ctypes.memmove(y.untyped_storage().data_ptr(), x.untyped_storage().data_ptr(), x.nbytes)
    return y * y


def in_another_thread(x):
    with ThreadPoolExecutor() as pool:
        return pool.submit(torch.square, x.detach()).result()


def hushed(x):
    with suppress(Exception):
        x.detach().numpy()
    return x * x


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x * torch.rand_like(x), "aten::rand_like is random"),
        (lambda x: x * x * (1 + random.random()), "a second call gives another output"),
        (lambda x: torch.from_numpy(np.square(x.detach().numpy())), "Tensor.numpy"),
        (lambda x: torch.tensor(np.square(x.detach())), "Tensor.__array__"),
        (lambda x: torch.tensor(x.tolist()), "Tensor.tolist"),
        (lambda x: x * math.exp(x.detach().max()), "Tensor.__float__"),
        (lambda x: x * torch.tensor([row.detach().sum() for row in x.T]), "torch.stack"),
        (lambda x: x * torch.full((8,), x.detach().max()), "_local_scalar_dense"),
        (lambda x: (x.detach().view(torch.int32) & -256).view(torch.float32), r"view\(dtype\)"),
        (lambda x: x.to_sparse().to_dense(), "sparse"),
        (function_with(lambda dy, x: torch.from_numpy(2 * dy.numpy()) * x), "Tensor.numpy"),
        (by_pointer, "Tensor.data_ptr"),
        (behind_the_back, "code that PyTorch does not see"),
        (hushed, "Tensor.numpy"),
        (in_another_thread, "no operator computes its output"),
    ],
)
def test_a_reference_that_cannot_be_followed_is_refused(reference, words):
    with pytest.raises(BadInput, match=f"cannot be followed.*{words}"):
        verify(torch.square, reference=reference, args=(draw(4, 8, grad=True),))


def test_a_compiled_operator_needs_float64(library):
    args = (draw(4, 8),)
    assert_correct(torch.square, reference=library.any_type, args=args)
    for name in ("casts", "checks", "rolls_dice"):
        with pytest.raises(BadInput, match=f"harness_tests::{name}"):
            verify(torch.square, reference=getattr(library, name), args=args)


def scripted():
    return torch.jit.CompilationUnit("def f(x):\n  return x * x\n").f


def with_out(x):
    y = torch.empty(0)
    torch.mul(x, x, out=y)
    return y


def by_mask(x):
    y = torch.empty_like(x)
    y[x > 0], y[x <= 0] = x[x > 0] ** 2, x[x <= 0] ** 2
    return y


def looking(x):
    assert not x.isnan().any() and f"{x.max():.2f}" and repr(x)
    return x * x if x.abs().max().item() > 0.1 else x


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: (x / x.abs().max().item()) ** 2 * x.abs().max().item() ** 2,
        torch.inference_mode()(
            lambda x: torch.matmul(x[..., None, None], x[..., None, None]).reshape(x.shape)
        ),
        lambda x: x.flatten()[x.flatten().nonzero()].view(x.shape) ** 2,
        lambda x: x.sort().values.gather(1, x.argsort().argsort()) * x,
        lambda x: scripted()(x),
        with_out,
        by_mask,
        looking,
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_values_may_decide_what_a_reference_does(reference, dtype):
    args = (draw(4, 8, dtype=torch.float32 if reference is with_out else dtype),)
    assert_correct(torch.square, reference=reference, args=args)
    assert verify(lambda x: 1.2 * x * x, reference=reference, args=args).verdict == "fail"


def test_a_backward_pass_of_ones_own_on_either_side():
    right, wrong = function_with(lambda dy, x: 2 * dy * x), function_with(lambda dy, x: dy * x)
    args = (draw(4, 8, grad=True),)
    assert len(names(assert_correct(torch.square, reference=right, args=args))) == 2
    assert names(verify(wrong, reference=torch.square, args=args), "fail") == ["dargs[0]"]


def test_positions_in_float_are_not_rounded():
    def masked(x, extra=0):
        return x * (torch.arange(30.0) + 3 < 19 + extra)

    args = (draw(4, 30, dtype=torch.bfloat16),)
    assert_correct(partial(masked), reference=masked, args=args)
    assert verify(partial(masked, extra=1), reference=masked, args=args).verdict == "fail"


def test_a_replay_touches_only_each_steps_own_part_of_a_sequence():
    from rnn_harness.functions.calls import Hooks
    from rnn_harness.functions.expected import Expected

    def work(steps):
        tape = Expected(delta_loop, delta_args(steps, keys=4), True, 0, Hooks()).tape
        views = (view for step in tape.steps if step.operator for view in step.changed)
        return sum(math.prod(view.shape) for view in views), tape.peak

    assert all(long < 4.1 * short for long, short in zip(work(40), work(10), strict=True))


def test_a_run_past_the_hosts_memory_is_refused_long_before_it_gets_there(monkeypatch):
    monkeypatch.setattr(resources, "memory_limit", lambda: 2**30)
    steps = []

    def loop(x):
        state = torch.ones(256, 256)
        for step in x:
            steps.append(state := state * step)
        return state

    with pytest.raises(BadInput, match=r"needs about [678]\.\d GiB of host memory"):
        verify(loop, reference=loop, args=(draw(10_000, 256, grad=True),))
    assert len(steps) < 200
    with pytest.raises(BadInput, match="host memory"):
        verify(loop, reference=loop, args=(draw(256).expand(2**30, 256),))


@pytest.mark.sweep  # importing the compiler takes seconds
def test_a_compiled_reference_runs_as_it_is_written_but_a_hidden_body_is_refused():
    args = (draw(4, 8, grad=True),)
    compiled = torch.compile(lambda x: x * x, backend="eager")
    assert len(names(assert_correct(torch.square, reference=compiled, args=args))) == 2
    with pytest.raises(BadInput, match="cannot be followed: cond"):
        verify(
            torch.cos,
            reference=lambda x: torch.cond(x.sum() > 99, torch.sin, torch.cos, (x,)),
            args=args,
        )
