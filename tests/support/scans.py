"""A gated scan in PyTorch: its plain reference, its arguments, and kernels with one fault each."""

import ctypes
import time

import torch
from torch.nn.functional import softplus


def naive(x, gate):
    h, hs = 0, []
    for value, decay in zip(x.float().unbind(1), softplus(gate.float()).unbind(1), strict=True):
        hs.append(h := h * torch.exp(-decay) + value)
    return torch.stack(hs, 1).to(x.dtype)


def args(rows=2, steps=6, dtype=torch.float32):
    return tuple(torch.randn(rows, steps, 4).to(dtype).requires_grad_() for _ in "xg")


def fast(x, gate, softplus=softplus):
    decay, h, span = torch.exp(-softplus(gate.float())), x.float(), 1
    while span < x.shape[1]:
        h = torch.cat([h[:, :span], h[:, span:] + decay[:, span:] * h[:, :-span]], 1)
        decay = torch.cat([decay[:, :span], decay[:, span:] * decay[:, :-span]], 1)
        span *= 2
    return (h + 0 * decay).to(x.dtype)


def forgets_each_chunk(x, gate):
    return torch.cat(
        [fast(*pair) for pair in zip(x.split(16, 1), gate.split(16, 1), strict=True)], 1
    )


def overflows(x, gate):
    return fast(x, gate, lambda raw: torch.log1p(raw.exp()))


def _as_if_contiguous(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def ignores_strides(x, gate):
    return fast(x, _as_if_contiguous(gate))


def ignores_incoming_strides(x, gate):
    if (h := fast(x, gate)).requires_grad:
        h.register_hook(_as_if_contiguous)
    return h


def wrong_with_both_large(x, gate):
    return fast(x, gate) * (1.5 if min(x.shape[:2]) > 16 else 1)


def wrong_in_inference(x, gate):
    return fast(x, gate) * (1 if torch.is_grad_enabled() else 1.5)


def wrong_in_half(x, gate):
    return fast(x, gate) * (1.5 if x.dtype == torch.float16 else 1)


class Caching:
    """Keeps the last gate under a key, which a sound cache's would change with its values."""

    def __init__(self, key):
        self.key, self.last = key, (None, None, None)

    def __call__(self, x, gate):
        if self.last[0] != self.key(gate):
            self.last = self.key(gate), gate.detach().clone(), gate  # so no other has its address
        return fast(x, gate - gate.detach() + self.last[1])


class SharingItsResult:
    buffer = torch.empty(0)

    def __call__(self, x, gate):
        if self.buffer.shape != x.shape:
            self.buffer = torch.empty_like(x)
        return self.buffer.copy_(fast(x, gate))


# Each of the three misbehaves in its own way at some number of rows.
def troubled_kernel(x, gate):
    if len(x) == 3:
        ctypes.string_at(0)
    if len(x) == 48:
        time.sleep(60)
    return fast(x, gate)


def troubled_reference(x, gate):
    if len(x) == 15 and torch.is_grad_enabled():
        time.sleep(0.7)
    if len(x) == 16:
        ctypes.string_at(0)
    assert len(x) != 17, "not so many"
    return naive(x, gate)


def troubled_args(rows=2, steps=6, dtype=torch.float32):
    if rows == 31:
        raise NotImplementedError("a prime")
    return args(rows // (rows != 32), steps, dtype)


drawn_on_import = torch.nn.GRU(3, 4)


def through_the_module(x):
    return drawn_on_import(x)


def module_args(steps=3):
    return (torch.randn(steps, 2, 3),)
