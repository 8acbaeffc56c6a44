"""Times a check of a gated delta rule against its step loop, and one run of that loop.

`python -m benchmarks.timed_function STEPS HEADS WIDTH` prints both, in seconds of processor time.
`naive`, `fast` and `args` also serve the suite that `make bench` times.
"""

import sys
import time

import torch
from torch.nn.functional import logsigmoid, normalize

from rnn_harness import assert_correct

CHUNK = 64


def args(steps=70, rows=1, heads=2, keys=16, values=16, dtype=torch.bfloat16):
    q, k = normalize(torch.randn(2, rows, heads, steps, keys), dim=-1).to(dtype)
    v = torch.randn(rows, heads, steps, values, dtype=dtype)
    g, beta = logsigmoid(torch.randn(rows, heads, steps, 1) + 3), torch.rand(rows, heads, steps, 1)
    tensors = q, k, v, g, beta.to(dtype), torch.randn(rows, heads, keys, values)
    return tuple(tensor.clone().requires_grad_() for tensor in tensors)


def naive(q, k, v, g, beta, s):
    ys = []
    steps = (each.float().split(1, 2) for each in (q, k, v, g, beta))
    for qt, kt, vt, gt, rate in zip(*steps, strict=True):
        s = s * gt.exp()
        s = s + kt.mT * (rate * (vt - kt @ s))
        ys.append(qt @ s)
    return torch.cat(ys, 2).to(v.dtype), s


def fast(q, k, v, g, beta, s):
    ys = []
    chunks = (each.float().split(CHUNK, 2) for each in (q, k, v, g, beta))
    for qs, ks, vs, gs, rates in zip(*chunks, strict=True):
        sums = gs.cumsum(2)
        between = (sums - sums.mT).tril().exp().tril()
        system, wanted = rates * between * (ks @ ks.mT), rates * (vs - sums.exp() * ks @ s)
        u = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
        ys.append(sums.exp() * qs @ s + between * (qs @ ks.mT) @ u)
        s = sums[:, :, -1:].exp() * s + (between[:, :, -1:] * ks.mT) @ u
    return torch.cat(ys, 2).to(v.dtype), s


def main(steps, heads, width):
    from benchmarks.timed_check import best_of  # a suite loads this file by itself

    def both_passes():
        results = naive(*tensors)
        torch.autograd.grad(results, tensors, [torch.ones_like(result) for result in results])

    torch.set_num_threads(1)
    torch.manual_seed(0)
    assert_correct(fast, reference=naive, args=args(steps=2))  # for the imports
    tensors = args(steps, 1, heads, width, width)
    start = time.process_time()  # best_of would keep the garbage collector off the check
    assert_correct(fast, reference=naive, args=tensors)
    print(time.process_time() - start, best_of(3, both_passes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
