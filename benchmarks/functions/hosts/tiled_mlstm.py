"""The mLSTM, with its stabiliser m. The kernel pads the steps to whole tiles."""

import torch
from torch.nn.functional import logsigmoid, pad

TILE, EPS = 16, 1e-6


def args(steps=32, width=8, dtype=torch.bfloat16):
    q, k, v = torch.randn(3, 2, steps, width)
    i, f = torch.randn(2, 2, steps, 1)
    return tuple(each.to(dtype).requires_grad_() for each in (q / width**0.5, k, v, i - 2, f + 3))


def zero_states(k, v):
    rows, keys = len(k), k.shape[2]
    return torch.zeros(rows, keys, v.shape[2]), torch.zeros(rows, keys, 1), torch.zeros(rows, 1, 1)


def naive(q, k, v, i, f):
    (c, n, m), ys = zero_states(k, v), []
    steps = (each.float().split(1, 1) for each in (q, k, v, i, f))
    for qt, kt, vt, it, ft in zip(*steps, strict=True):
        old = m + logsigmoid(ft)
        m = torch.maximum(old, it)
        kept, added = (old - m).exp(), (it - m).exp() * kt.mT
        c, n = kept * c + added * vt, kept * n + added
        ys.append(qt @ c / (torch.maximum((qt @ n).abs(), (-m).exp()) + EPS))
    return torch.cat(ys, 1).to(v.dtype), (c.detach(), n.detach(), m.detach())


def fast(q, k, v, i, f):
    def tiles(sequence, fill=0.0):
        return pad(sequence.float(), (0, 0, 0, -v.shape[1] % TILE), value=fill).split(TILE, 1)

    (c, n, m), ys = zero_states(k, v), []
    causal = torch.ones(TILE, TILE, dtype=torch.bool).tril()
    gates = tiles(i, -torch.inf), tiles(logsigmoid(f.float()))
    for qs, ks, vs, inputs, g in zip(tiles(q), tiles(k), tiles(v), *gates, strict=True):
        sums = g.cumsum(1)
        logs = torch.where(causal, sums - sums.mT + inputs.mT, -torch.inf)
        top = torch.maximum(m + sums, logs.amax(2, keepdim=True))
        kept, weights = (m + sums - top).exp(), (logs - top).exp()
        pairs = qs @ ks.mT * weights
        total = kept * (qs @ n) + pairs.sum(2, keepdim=True)
        ys.append((kept * (qs @ c) + pairs @ vs) / (torch.maximum(total.abs(), (-top).exp()) + EPS))
        kept, added, m = kept[:, -1:], weights[:, -1:] * ks.mT, top[:, -1:]
        c, n = kept * c + added @ vs, kept * n + added.sum(2, keepdim=True)
    y = torch.cat(ys, 1)[:, : v.shape[1]]
    return y.to(v.dtype), (c.detach(), n.detach(), m.detach())
