"""The plain recurrence in float64. `q` comes scaled by 1/√K."""

from collections.abc import Callable

import numpy as np

from ..budget.number import Array
from .arrays import Steps, gathered

_SEGMENT = 32  # steps; the backward pass computes them again from the state at their start


def step(now: Steps, s: Array) -> tuple[Array, Array, Array]:
    """The decayed state, what is written to it, and the new state. Each input is one row."""
    d = np.exp(now.g).mT * s
    u = now.v if now.beta is None else now.beta * (now.v - now.k @ d)
    return d, u, d + now.k.mT * u


def step_back(now: Steps, d: Array, u: Array, dy: Array, ds: Array) -> tuple[Steps, Array]:
    """The gradients of one step's inputs, and of the state before it."""
    q, k, v, g, beta = now
    dq = dy @ d.mT + (dy @ u.mT) * k
    ds = ds + gathered(q.mT * dy, ds)
    dk, dv, dbeta = u @ ds.mT, k @ ds, None
    if beta is not None:
        dbeta, dv = dv @ (v - k @ d).mT, beta * dv
        dk -= dv @ d.mT
        ds -= k.mT * dv
    dg = np.vecdot(ds, d)[..., None, :]
    ds *= np.exp(g).mT
    return Steps(gathered(dq, q), gathered(dk, k), dv, gathered(dg, g), dbeta), ds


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
    found = []
    for segment, s in reversed(list(enumerate(starts))):
        saved = []
        for t in range(segment * _SEGMENT, dy.shape[-2])[:_SEGMENT]:
            now = steps.part(slice(t, t + 1))
            d, u, s = step(now, s)
            saved.append((now, d, u, dy[..., t : t + 1, :]))
        for each in reversed(saved):
            gradients, ds = step_back(*each, ds)
            found.append(gradients)
        on_steps(len(saved))
    return found[::-1], ds
