"""Gated linear attention for training: raw gates, ragged rows, and states for a prefix cache.

The kernel works in chunks, and feeds its matmuls in the data type.
"""

import torch
from torch.nn.functional import logsigmoid

CHUNK = 16


def args(steps=40, rows=2, keys=8, values=8, dtype=torch.bfloat16):
    q, k, a = torch.randn(3, rows, 2, steps, keys, dtype=dtype)
    v = torch.randn(rows, 2, steps, values, dtype=dtype)
    bias, s0 = torch.empty(2, keys).uniform_(1, 5), torch.randn(rows, 2, keys, values)
    leaves = (each.clone().requires_grad_() for each in (q, k, v, a, bias, s0))
    return *leaves, torch.cat([torch.tensor([steps]), torch.randint(steps + 1, (rows - 1,))])


def naive(q, k, v, a, bias, s0, lengths):
    decay = torch.sigmoid(a.float() + bias[:, None])
    s, ys, cache = s0, [], [s0]
    for t, (qt, kt, vt, kept) in enumerate(
        zip(*(each.float().split(1, 2) for each in (q, k, v, decay)), strict=True)
    ):
        valid = (t < lengths).view(-1, 1, 1, 1)
        s = torch.where(valid, kept.mT * s + kt.mT * vt, s)
        ys.append(valid * (qt @ s))
        if (t + 1) % CHUNK == 0:
            cache.append(s)
    return {"y": torch.cat(ys, 2).to(v.dtype), "state": s, "cache": torch.stack(cache).detach()}


def fast(q, k, v, a, bias, s0, lengths):
    steps = v.shape[2]
    valid = (torch.arange(steps) < lengths[:, None])[:, None, :, None]
    g = valid * logsigmoid(a.float() + bias[:, None])
    operands = valid * q, valid * k, v, g
    state, ys, cache = s0, [], [s0]
    for at in range(0, steps, CHUNK):
        y, state = chunk(*(each[:, :, at : at + CHUNK] for each in operands), state)
        ys.append(y)
        if at + CHUNK <= steps:
            cache.append(state)
    y = torch.cat(ys, 2).to(v.dtype)
    return {"y": y, "state": state, "cache": torch.stack(cache).detach()}


def chunk(q, k, v, g, state):
    def product(left, right):
        return left.to(v.dtype).float() @ right.to(v.dtype).float()

    sums = g.cumsum(2)
    later = torch.ones(v.shape[2], v.shape[2], dtype=torch.bool).tril()[..., None]
    between = torch.where(later, sums[:, :, :, None] - sums[:, :, None], -torch.inf).exp()
    pairs = (q[:, :, :, None] * between * k[:, :, None]).sum(-1)
    y = product(q * sums.exp(), state) + product(pairs, v)
    return y, sums[:, :, -1:].exp().mT * state + product((k * between[:, :, -1]).mT, v)
