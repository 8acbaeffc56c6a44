"""Plain and hard data for the pairs. Every tensor requires a gradient."""

from typing import NamedTuple

import torch
from torch.nn.functional import normalize

PLAIN = "plain"
KINDS = (PLAIN, "weak-decay", "strong-decay", "constant", "repeated-keys", "large")
_DECAYS = {"weak-decay": (1e-4, 1e-3), "strong-decay": (1, 12)}  # the range of -log(decay)


class Data(NamedTuple):
    kind: str
    dtype: torch.dtype
    steps: int

    def leaf(self, tensor, dtype=None):
        return tensor.to(dtype or self.dtype).contiguous().requires_grad_()

    def normal(self, *shape):
        return torch.randn(()).expand(shape) if self.kind == "constant" else torch.randn(shape)

    def uniform(self, low, high, *shape):
        share = torch.rand(()).expand(shape) if self.kind == "constant" else torch.rand(shape)
        return low + (high - low) * share

    def values(self, *shape, dtype=None):
        return self.leaf(self.normal(*shape) * (100 if self.kind == "large" else 1), dtype)

    def keys(self, *shape, time, unit=False):
        keys = self.normal(*shape)
        if self.kind == "repeated-keys":
            keys = keys.narrow(time, 0, 1).expand(shape)
        return self.leaf(normalize(keys, dim=-1) if unit else keys)

    def log_decay(self, *shape):
        """Not yet a leaf, since each pair spells its gates in its own way."""
        return -self.uniform(*_DECAYS.get(self.kind, (0.01, 0.5)), *shape)

    def decay_logit(self, *shape):
        g = self.log_decay(*shape)
        return g - torch.log(-g.expm1())

    def rate(self, *shape):
        return self.leaf(self.uniform(0, 1, *shape))

    def state(self, *shape):
        return self.values(*shape, dtype=torch.float)
