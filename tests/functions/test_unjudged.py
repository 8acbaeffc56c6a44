"""Nothing that a call gives or changes goes unjudged in silence."""

import importlib
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import pytest

from rnn_harness import BadInput, assert_correct, verify
from tests.support.recurrences import draw, torch


@dataclass
class Cache:
    seen: int = 0
    ready: bool = False
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(2, int))
    limit: float = float("nan")


@pytest.mark.parametrize("forgotten", ["seen", "ready", "lengths"])
def test_plain_values_in_an_argument_are_results(forgotten):
    def reference(x, cache):
        cache.seen, cache.ready = cache.seen + len(x), True
        cache.lengths += len(x)
        return x.tanh()

    def kernel(x, cache):
        y = reference(x, cache)
        setattr(cache, forgotten, getattr(Cache(), forgotten))
        return y

    args = draw(5, 8), Cache()
    assert_correct(lambda x, cache: reference(x, cache), reference=reference, args=args)
    report = verify(kernel, reference=reference, args=args)
    assert report.verdict == "fail" and f"the kernel's cache.{forgotten} is" in report.message
    assert not args[1].lengths.any()


class Slotted:
    __slots__ = ("state",)

    def __init__(self, state):
        self.state = state


class Inherited(Slotted):
    __slots__ = ()


@pytest.mark.parametrize(
    "hold",
    [lambda t: deque([t]), lambda t: {"state": t}.values(), Inherited, lambda t: str(len(t))],
)
def test_a_result_in_any_container_is_judged(hold):
    def returning(rows):
        return lambda x: (x.tanh(), hold(x[:rows].exp()))

    verdicts = [verify(returning(n), reference=returning(3), args=(draw(5, 8),)) for n in (3, 2)]
    assert [each.verdict for each in verdicts] == ["pass", "fail"]


def test_an_iterator_is_refused():
    with pytest.raises(BadInput, match=r"output\[1\] is a list_iterator"):
        verify(torch.tanh, reference=lambda x: (x.tanh(), iter([x])), args=(draw(5),))


def test_a_reference_may_update_its_own_constants_but_nothing_of_the_callers():
    def reference(x):
        pool.copy_(x[0])
        return x.tanh()

    pool, args = torch.zeros(8), (draw(5, 8),)
    with pytest.raises(BadInput, match="copy_ updates a tensor that is no argument"):
        verify(torch.tanh, reference=reference, args=args)
    assert not pool.any()
    assert_correct(torch.sum, reference=lambda x: torch.tensor(0.0).add_(x.sum()), args=args)


def test_a_kernel_that_asks_for_the_deterministic_mode_takes_its_usual_path():
    def kernel(x):
        return x.tanh() if torch.are_deterministic_algorithms_enabled() else x

    usual = torch.are_deterministic_algorithms_enabled
    assert verify(kernel, reference=torch.tanh, args=(draw(5, 8),)).verdict == "fail"
    assert torch.are_deterministic_algorithms_enabled is usual and not usual()


def test_a_reference_that_is_not_implemented_skips_no_test():
    def reference(x):
        raise NotImplementedError("not for Half")

    with pytest.raises(BadInput, match="the reference raised NotImplementedError"):
        verify(torch.tanh, reference=reference, args=(draw(5),))


def test_a_reentrant_checkpoint_is_no_fault_of_the_kernel():
    from torch.utils.checkpoint import CheckpointFunction

    def kernel(x):
        return CheckpointFunction.apply(torch.tanh, False, x)

    with pytest.raises(BadInput, match="use_reentrant=False"):
        verify(kernel, reference=torch.tanh, args=(draw(5, grad=True),))


def test_an_old_pytorch_is_refused(monkeypatch):
    package = importlib.import_module("rnn_harness.functions")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1+cpu"))
    with pytest.raises(BadInput, match=r"needs PyTorch 2\.6 or later, and this is 2\.5\.1"):
        importlib.reload(package)


@pytest.mark.parametrize("remove", [list.pop, lambda cache: cache.__setitem__(0, None)])
def test_a_state_that_the_reference_removes_has_to_go(remove):
    def forgetful(x, cache):
        return x + cache[0]

    def reference(x, cache):
        y = forgetful(x, cache)
        remove(cache)
        return y

    args = draw(5, 8), [draw(8)]
    assert not assert_correct(lambda *a: reference(*a), reference=reference, args=args).warnings
    report = verify(forgetful, reference=reference, args=args)
    assert report.verdict == "fail" and "removes the tensor in cache[0]" in report.message


def test_a_tensor_that_only_the_kernel_stores_in_an_argument_is_named():
    def kernel(x, cache):
        cache["state"] = x[-1]
        return x.tanh()

    report = assert_correct(kernel, reference=lambda x, cache: x.tanh(), args=(draw(5, 8), {}))
    assert report.warnings == ["only the kernel has cache['state'], which went unjudged"]


@pytest.mark.parametrize(
    "make",
    [lambda n: {n}, range, [int, float].__getitem__, [torch.half, torch.float].__getitem__],
)
def test_any_result_that_has_a_value_is_compared(make):
    def returning(n):
        return lambda x: (x.tanh(), make(n))

    reports = [verify(returning(n), reference=returning(0), args=(draw(5, 8),)) for n in (0, 1)]
    assert [report.verdict for report in reports] == ["pass", "fail"]


def test_a_result_that_has_none_is_refused():
    with pytest.raises(BadInput, match=r"output\[1\] is a function"):
        verify(torch.tanh, reference=lambda x: (x.tanh(), lambda: x), args=(draw(5, 8),))
