"""The plain recurrence in float64. `q` comes scaled by 1/√K."""

from collections.abc import Callable

import numpy as np

from ..budget.number import Array
from .arrays import Steps, gathered

_SEGMENT = 32  # steps; the backward pass computes them again from the state at their start
_HALVES = np.full((2, 1), 0.5)


def step(now: Steps, s: Array) -> tuple[Array, Array, Array]:
    """The decayed state, what it lacks of v, and the new state. Each input is one row."""
    d = np.exp(now.g).mT * s
    u = lack = now.v
    if now.beta is not None:
        lack = now.v - now.k @ d
        u = now.beta * lack
    s = _outer(now.k, u)
    s += d
    return d, lack, s


def step_back(now: Steps, d: Array, lack: Array, dy: Array, ds: Array) -> Steps:
    """The gradients of one step's inputs. `ds` becomes that of the state before it."""
    q, k, _, g, beta = now
    u = lack if beta is None else beta * lack
    dq = dy @ d.mT + (dy @ u.mT) * k
    ds += gathered(_outer(q, dy), ds)
    dk, dv, dbeta = u @ ds.mT, k @ ds, None
    if beta is not None:
        dbeta, dv = dv @ lack.mT, beta * dv
        dk -= dv @ d.mT
        ds -= _outer(k, dv)
    dg = np.vecdot(ds, d)[..., None, :]
    ds *= np.exp(g).mT
    return Steps(gathered(dq, q), gathered(dk, k), dv, gathered(dg, g), dbeta)


def _outer(a: Array, b: Array) -> Array:
    """aᵀ·b of two rows, as two halves: numpy gives BLAS, which is faster, only real sums."""
    product: Array = a.repeat(2, axis=-2).mT @ (_HALVES * b)
    return product


def forward(
    steps: Steps, s: Array, on_steps: Callable[[int], None]
) -> tuple[Array, list[Array], Array]:
    """Every step's output, the state at the start of each segment, and the final state."""
    outputs, starts = [], []
    for t in range(steps.q.shape[-2]):
        if t % _SEGMENT == 0:
            starts.append(s)
        now = steps.part(slice(t, t + 1))
        *_, s = step(now, s)
        outputs.append(now.q @ s)
        on_steps(1)
    return np.concatenate(outputs, axis=-2), starts, s


def backward(
    steps: Steps, starts: list[Array], dy: Array, ds: Array, on_steps: Callable[[int], None]
) -> tuple[list[Steps], Array]:
    """The gradients of each step's inputs, and of the initial state."""
    found, ds = [], ds.copy()
    for segment, s in reversed(list(enumerate(starts))):
        saved = []
        for t in range(segment * _SEGMENT, dy.shape[-2])[:_SEGMENT]:
            now = steps.part(slice(t, t + 1))
            d, lack, s = step(now, s)
            saved.append((now, d, lack, dy[..., t : t + 1, :]))
        found += [step_back(*each, ds) for each in reversed(saved)]
        on_steps(len(saved))
    return found[::-1], ds
