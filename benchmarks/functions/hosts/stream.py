"""A block of an audio stream: a causal convolution, and then an RNN with int8 weights.

Each stream reads its convolution's window from one block of `windows`, which others may share,
and writes it to a block of its own. `h` is updated in place.
"""

import torch
from torch.nn.functional import conv1d, dropout

TAPS, BUFFER = 4, 64


def args(frames=12, streams=2, width=8, dtype=torch.bfloat16):
    w_x, w_h = torch.randint(-127, 128, (2, width, width), dtype=torch.int8)
    return {
        "x": torch.randn(streams, frames, width, dtype=dtype),
        "taps": torch.randn(TAPS, width, dtype=dtype) / 2,
        "w_x": w_x,
        "w_h": w_h,
        "scales": torch.tensor([1.0, 0.9]) / (127 * width**0.5),
        "windows": torch.randn(streams + 2, TAPS - 1, width, dtype=dtype),
        "shared": torch.zeros(streams, dtype=torch.long),
        "own": 1 + torch.randperm(streams),
        "h": torch.rand(streams, width),
        "training": False,
    }


def naive(x, taps, w_x, w_h, scales, windows, shared, own, h, training):
    window, ys = windows[shared], []
    for frame in x.split(1, 1):
        window = torch.cat([window[:, 1 - TAPS :], frame], 1)
        u = dropout((window.float() * taps).sum(1), 0.1, training)
        ys.append(h.copy_(torch.tanh(u @ (w_x * scales[0]) + h @ (w_h * scales[1]))).clone())
    windows[own] = window[:, 1:]
    return torch.stack(ys, 1).to(x.dtype)


def fast(x, taps, w_x, w_h, scales, windows, shared, own, h, training):
    history = torch.cat([windows[shared], x], 1)
    windows[own] = history[:, 1 - TAPS :]
    filtered = conv1d(history.mT.float(), taps.T[:, None].float(), groups=x.shape[2]).mT
    sums = torch.zeros(x.shape)
    sums += dropout(filtered, p=0.1, training=training) @ w_x.float() * scales[0]
    state, states = h, []
    for block in sums.split(BUFFER, 1):
        for frame in block.unbind(1):
            state = torch.tanh(frame + state @ w_h.float() * scales[1])
            states.append(state)
    h.copy_(states[-1])
    return torch.stack(states, 1).to(x.dtype)
