"""Two bidirectional GRU layers with dropout between them: PyTorch's, and a port of them."""

import torch

KEPT = 0.9


def args(steps=6, width=8, dtype=torch.bfloat16):
    levels = [torch.nn.GRU(n, width, bidirectional=True, dtype=dtype) for n in (width, 2 * width)]
    x = torch.randn(steps, 2, width, dtype=dtype, requires_grad=True)
    return (
        x,
        *(list(level.parameters()) for level in levels),
        torch.rand(steps, 2, 2 * width) < KEPT,
    )


def naive(x, lower, upper, mask):
    def level(x, weights):
        h0 = x.new_zeros(2, x.shape[1], weights[1].shape[1])
        return torch.gru(x, h0, weights, True, 1, 0.0, True, True, False)[0]

    return level(level(x, lower) * mask / KEPT, upper)


def fast(x, lower, upper, mask):
    below = both_ways(x, lower)
    return both_ways(below * mask / KEPT, upper)


def both_ways(x, weights):
    return torch.cat([sweep(x, *weights[:4]), sweep(x.flip(0), *weights[4:]).flip(0)], 2)


def sweep(x, w_x, w_h, b_x, b_h):
    w_x, w_h, b_x, b_h = (each.float() for each in (w_x, w_h, b_x, b_h))
    h, hs = torch.zeros(x.shape[1], w_h.shape[1]), []
    for projected in x.float() @ w_x.T + b_x:
        (xr, xz, xn), (hr, hz, hn) = projected.chunk(3, 1), (h @ w_h.T + b_h).chunk(3, 1)
        r, z = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
        h = torch.lerp(torch.tanh(xn + r * hn), h, z)
        hs.append(h)
    return torch.stack(hs).to(x.dtype)
