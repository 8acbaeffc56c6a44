"""Linear-attention kernels in PyTorch that round as real ones do, with gradients by autograd.

They share nothing with the reference's chunked form but the algebra.
"""

import numpy as np
import torch

from rnn_harness.data.packing import as_given, padded_inputs
from rnn_harness.kernels.adapters.torch_kernel import TYPES, TorchKernel, zero_states

torch.set_num_threads(1)


class _Rounded(torch.autograd.Function):
    """A value is stored in the type, and so is its gradient."""

    @staticmethod
    def forward(context, value, type):
        context.type = type
        return value.to(type).float()

    @staticmethod
    def backward(context, gradient):
        return gradient.to(context.type).float(), None


def rounded(value, type_name):
    return value if type_name == "float" else _Rounded.apply(value, TYPES[type_name])


class StepLoop:
    """Computes in float, and rounds its results. Each decision is a method, for faults to change.

    Inside, a sequence is (B, heads, S, width), with every input repeated for each output head.
    """

    options = "all"

    def __call__(self, layer, inputs):
        self.layer, padded = layer, padded_inputs(layer, inputs)
        self.lengths = padded.pop("lengths", np.full(layer.batch_size, layer.sequence_size))
        outputs = TorchKernel(self.forward)(layer, zero_states(layer) | padded)
        return as_given(layer, {n: np.float32(array) for n, array in outputs.items()}, inputs)

    def forward(self, layer, inputs):
        return self.results(**{name: tensor.float() for name, tensor in inputs.items()})

    def results(self, q, k, v, s0, g=None, beta=None):
        layer = self.layer
        valid = self.valid()[:, None, :, None]

        def inside(sequence):
            sequence = sequence if sequence.ndim == 4 else sequence[..., None]
            return torch.where(valid, self.shared(sequence.permute(1, 2, 0, 3)), 0)

        if layer.empty_rows == "zero":
            s0 = torch.where(valid[:, :, :1], s0, 0)
        g = torch.zeros(v.shape[:3]) if g is None else g
        q, k, v, g = map(inside, (q, k, v, g))
        beta = None if beta is None else inside(beta)
        y, s = self.sweep(q * self.scale(), k, v, g, beta, self.initial(self.shared(s0)))
        s_last = s[:, :: s.shape[1] // layer.value_heads]
        return {"y": self.stored(y.permute(2, 0, 1, 3)), "s_last": s_last}

    def valid(self):
        return torch.tensor(np.arange(self.layer.sequence_size) < self.lengths[:, None])

    def shared(self, array):
        heads = max(self.layer.query_heads, self.layer.value_heads)
        return array.repeat_interleave(heads // array.shape[1], 1)

    def scale(self):
        return self.layer.key_size**-0.5

    def initial(self, s0):
        return s0

    def stored(self, value):
        return rounded(value, self.layer.data_type)

    def inner(self, value):
        return value

    def kept(self, s):
        return rounded(s, self.layer.state_type)

    def sweep(self, q, k, v, g, beta, s):
        outputs = []
        betas = [None] * q.shape[2] if beta is None else beta.split(1, 2)
        for now in zip(*(each.split(1, 2) for each in (q, k, v, g)), betas, strict=True):
            y, s = self.step(*now, s)
            outputs.append(y)
        return torch.cat(outputs, 2), s

    def step(self, q, k, v, g, beta, s):
        r, s = self.inner, self.kept(s * g.exp().mT)
        u = v if beta is None else r(beta * r(v - r(k @ r(s))))
        s = self.kept(s + k.mT * u)
        return r(q) @ r(s), s


class NarrowLoop(StepLoop):
    """Rounds everything but the carried state and the decay."""

    def inner(self, value):
        return self.stored(value)


class Chunked(NarrowLoop):
    """Rounds each matmul's operands. The first chunk may be shorter, as in a packed batch."""

    def __init__(self, size=64, first=0):
        self.size, self.first = size, first

    def sweep(self, q, k, v, g, beta, s):
        outputs, steps = [], q.shape[2]
        edges = sorted({0, *range(self.first, steps, self.size), steps})
        for self.index, span in enumerate(map(slice, edges, edges[1:])):
            now = (None if each is None else each[:, :, span] for each in (q, k, v, g, beta))
            y, s = self.chunk(*now, s)
            outputs.append(y)
        return torch.cat(outputs, 2), s

    def summed(self, g):
        return g.cumsum(2)

    def between(self, sums):
        """The decay from each step to each later one, as (B, heads, to, from, 1 or K)."""
        later = torch.ones(sums.shape[2], sums.shape[2], dtype=torch.bool).tril()[..., None]
        return torch.where(later, sums[:, :, :, None] - sums[:, :, None], -torch.inf).exp()

    def carried(self, s, sums):
        return s * sums[:, :, -1:].exp().mT

    def chunk(self, q, k, v, g, beta, s):
        r, sums = self.inner, self.summed(g)
        between, state = self.between(sums), r(s)

        def pairs(a):
            if between.shape[-1] == 1:
                return r(a) @ k.mT * between[..., 0]
            return (r(a)[:, :, :, None] * between * k[:, :, None]).sum(-1)

        if beta is not None:
            identity = torch.eye(k.shape[2])
            triangle = identity + pairs(k * beta).tril(-1)
            inverse = r(torch.linalg.solve_triangular(triangle, identity, upper=False))
            w = r(inverse @ r(k * beta * sums.exp()))
            v = r(r(inverse @ r(v * beta)) - w @ state)
        y = r(q * sums.exp()) @ state + r(pairs(q)) @ v
        written = r(k * (sums[:, :, -1:] - sums).exp()).mT @ v
        return y, self.kept(self.carried(s, sums) + written)


class DecayFromQueriesAndKeys(Chunked):
    """Gets dg as flash-linear-attention does: within a chunk, it sums the stored q·dq - k·dk."""

    def __call__(self, layer, inputs):
        plain = not (layer.packed or layer.batch_first) and layer.query_heads == layer.value_heads
        if not (plain and layer.update_rule == "gated" and layer.phase != "fwd"):
            raise NotImplementedError
        found = super().__call__(layer, inputs)
        terms = inputs["q"] * found["dq"] - inputs["k"] * found["dk"]
        terms, dg = terms if layer.decay == "key" else terms.sum(-1), found["dg"]
        for t in reversed(range(len(dg) - 1)):
            rows = (self.lengths > t + 1) & bool((t + 1) % self.size)
            dg[t, rows] = dg[t + 1, rows] + terms[t, rows]
        return found


CORRECT = {
    "step loop in float": StepLoop,
    "step loop, every result rounded": NarrowLoop,
    "chunks of 64": Chunked,
    "chunks of 16": lambda: Chunked(16),
    "chunks of 48, the first of 5": lambda: Chunked(48, 5),
    "dg from dq and dk": DecayFromQueriesAndKeys,
}
