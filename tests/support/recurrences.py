"""Recurrences in PyTorch, each as a step loop and in a fast form. Importing this needs torch."""

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional
TYPES = torch.float32, torch.float16, torch.bfloat16


def draw(*shape, seed=0, dtype=torch.float32, grad=False):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(dtype).requires_grad_(grad)


def scan_loop(x, g, h0=None):
    h, outputs = torch.zeros_like(x[:, 0]).float() if h0 is None else h0, []
    for t in range(x.shape[1]):
        h = g[:, t].float().exp() * h + x[:, t].float()
        outputs.append(h)
    return torch.stack(outputs, 1).to(x.dtype), h


def scan_at_once(x, g, h0=None):
    sums, steps = g.float().cumsum(1), x.shape[1]
    later = torch.ones(steps, steps, dtype=torch.bool).triu(1)[..., None]
    decays = (sums[:, :, None] - sums[:, None]).masked_fill(later, -torch.inf).exp()
    h = (decays * x.float()[:, None]).sum(2) + (0 if h0 is None else sums.exp() * h0[:, None])
    return h.to(x.dtype), h[:, -1]


def scan_args(steps=12, units=8, dtype=torch.float32, grad=True):
    x, g = draw(2, steps, units), F.logsigmoid(draw(2, steps, units, seed=1) + 2)
    return tuple(t.requires_grad_(grad) for t in (x.to(dtype), g, draw(2, units, seed=2)))


def delta_loop(q, k, v, g, beta, s0=None):
    dtype, (q, k, v, g, beta) = v.dtype, (each.float() for each in (q, k, v, g, beta))
    s = v.new_zeros(len(q), k.shape[-1], v.shape[-1]) if s0 is None else s0
    y = torch.zeros_like(v)
    for t in range(q.shape[1]):
        s = s * g[:, t, None, None].exp()
        written = (v[:, t] - (s * k[:, t, :, None]).sum(1)) * beta[:, t, None]
        s = s + k[:, t, :, None] * written[:, None]
        y[:, t] = torch.einsum("bk,bkv->bv", q[:, t], s)
    return y.to(dtype), s


def delta_chunks(q, k, v, g, beta, s0=None, size=16, carry=lambda s: s, operand=None):
    """As on a GPU: every matmul's operands have the data type. `carry` changes the state."""
    dtype, (q, k, v, g, beta) = v.dtype, (each.float() for each in (q, k, v, g, beta))

    def dot(a, b):
        narrow = operand or (lambda values: values.to(dtype).float())
        return narrow(a) @ narrow(b)

    s, ys = v.new_zeros(len(q), k.shape[-1], v.shape[-1]) if s0 is None else s0, []
    for qs, ks, vs, gs, rate in zip(*(t.split(size, 1) for t in (q, k, v, g, beta)), strict=True):
        sums, rate, eye = gs.cumsum(1)[..., None], rate[..., None], torch.eye(gs.shape[1])
        decays = (sums - sums.mT).masked_fill(eye.cumsum(0) == 0, -torch.inf).exp()
        triangle = eye + (dot(ks * rate, ks.mT) * decays).tril(-1)
        inverse = torch.linalg.solve_triangular(triangle, eye.expand_as(triangle), upper=False)
        written = dot(inverse, vs * rate) - dot(dot(inverse, ks * rate * sums.exp()), s)
        ys.append(dot(qs, s) * sums.exp() + dot(dot(qs, ks.mT) * decays, written))
        s = carry(s * sums[:, -1:].exp() + dot(ks.mT, written * (sums[:, -1:] - sums).exp()))
    return torch.cat(ys, 1).to(dtype), s


def delta_args(steps=20, keys=16, dtype=torch.float32, decay=0.2, grad=True):
    q, k, v = (draw(2, steps, keys, seed=seed) for seed in range(3))
    g, beta = decay * F.logsigmoid(draw(2, steps, seed=3)), draw(2, steps, seed=4).sigmoid()
    narrow = (each.to(dtype) for each in (q, F.normalize(k, dim=-1), v))
    tensors = *narrow, g, beta.to(dtype), draw(2, keys, keys, seed=5)
    return tuple(each.requires_grad_(grad) for each in tensors)


def then(function, change):
    """The function, with `change` applied to its results."""
    return lambda *args: change(*function(*args))


def said(report):
    return " | ".join([report.message, *report.diagnosis, *report.warnings])


def names(report, verdict="pass"):
    return [tensor.name for tensor in report.tensors if tensor.verdict == verdict]
