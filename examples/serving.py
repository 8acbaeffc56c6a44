"""A gated delta rule as a server runs it: prefill, then decode, on a pool of states.

    assert_correct(fast, reference=naive, args=args)

q, k and v are (rows, heads, steps, width), and the raw gates a and b are (rows, heads, steps, 1).
Each row's state is `pool[slot]`, and is updated in place. Slot -1 marks a row of padding. A row
that is not `resumed` starts from zero, whatever its slot holds.
"""

import torch
from torch.nn.functional import normalize, softplus

CHUNK = 16


def args(prompt=40, rows=2, heads=2, width=16, dtype=torch.bfloat16):
    """A prompt and three more tokens, for `rows` requests and one row of padding."""
    sequence = (rows + 1, heads, prompt + 3)
    return {
        **{name: torch.randn(*sequence, width, dtype=dtype) for name in ("q", "k", "v")},
        **{name: torch.randn(*sequence, 1, dtype=dtype) for name in ("a", "b")},
        "A_log": torch.empty(heads, 1, 1).uniform_(-1, 1),
        "dt_bias": torch.empty(heads, 1, 1).uniform_(-5, -3),
        "pool": torch.randn(2 * rows, heads, width, width),
        "slots": torch.cat([2 * torch.randperm(rows), torch.tensor([-1])]),
        "resumed": torch.arange(rows + 1) % 2 == 0,
        "prompt": prompt,
    }


def naive(q, k, v, a, b, A_log, dt_bias, pool, slots, resumed, prompt):
    """One token at a time, in float. It has no need to know where the prompt ends."""
    q, k = normalize(q.float(), dim=-1), normalize(k.float(), dim=-1)
    decay, beta = torch.exp(-A_log.exp() * softplus(a.float() + dt_bias)), b.float().sigmoid()
    s, ys = pool[slots] * resumed.view(-1, 1, 1, 1), []
    for t in range(v.shape[2]):
        s = s * decay[:, :, t, None]
        s = s + k[:, :, t, :, None] * beta[:, :, t, None] * (
            v[:, :, t, None] - k[:, :, t, None] @ s
        )
        ys.append(q[:, :, t, None] @ s)
    live = slots >= 0
    pool[slots[live]] = s[live]
    return torch.cat(ys, 2).to(v.dtype) * live.view(-1, 1, 1, 1)


def fast(q, k, v, a, b, A_log, dt_bias, pool, slots, resumed, prompt):
    y, live = torch.zeros_like(v), slots >= 0
    slots = slots[live]
    q, k, v, a, b = (each[live].float() for each in (q, k, v, a, b))
    g = -A_log.exp() * softplus(a + dt_bias)
    tokens = normalize(q, dim=-1), normalize(k, dim=-1), v, g, b.sigmoid()
    pool[slots[~resumed[live]]] = 0
    ys = [prefill(*(each[:, :, :prompt] for each in tokens), pool, slots)]
    for t in range(prompt, v.shape[2]):
        ys.append(decode(*(each[:, :, t, None] for each in tokens), pool, slots))
    y[live] = torch.cat(ys, 2).to(y.dtype)
    return y


def prefill(q, k, v, g, beta, pool, slots):
    """A chunk at a time: one triangular solve finds all that the chunk writes."""
    s, ys = pool[slots], []
    for at in range(0, v.shape[2], CHUNK):
        qs, ks, vs, gs, betas = (each[:, :, at : at + CHUNK] for each in (q, k, v, g, beta))
        sums = gs.cumsum(2)
        between = (sums - sums.mT).tril().exp().tril()  # the decay from each step to each later one
        system, wanted = betas * between * (ks @ ks.mT), betas * (vs - sums.exp() * ks @ s)
        u = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
        ys.append(sums.exp() * qs @ s + between * (qs @ ks.mT) @ u)
        s = sums[:, :, -1:].exp() * s + (between[:, :, -1:] * ks.mT) @ u
    pool[slots] = s
    return torch.cat(ys, 2)


def decode(q, k, v, g, beta, pool, slots):
    state = pool[slots] * g.exp()
    state += k.mT @ (beta * (v - k @ state))
    pool[slots] = state
    return q @ state


def mistaken(q, k, v, a, b, A_log, dt_bias, pool, slots, resumed, prompt):
    """Takes slot 0 for padding."""
    slots = torch.where(slots > 0, slots, -1)
    return fast(q, k, v, a, b, A_log, dt_bias, pool, slots, resumed, prompt)
