"""One step of linear attention. Every row and head has its own matrix, so there is no matmul."""

import math
from collections.abc import Mapping, Sequence

from ..ir.formats import FLOAT
from ..ir.graph import Value
from .cell import DeviceCell


class LinearAttention(DeviceCell):
    """Computes in float, on arrays of (rows, key heads, heads that share one, K, V).

    An axis that a tensor lacks has size 1, so broadcasting shares the heads and sums the gradients.
    """

    output, emits_output, checkpointed = "y", False, True

    def step(self, now: Mapping[str, Value], state: Sequence[Value]) -> tuple[list[Value], Value]:
        g, spec, (stored,) = self.g, self.spec, state
        keys, values = spec.key_size, spec.value_size
        q, k = (self._by_head(now[name], keys, 1) for name in "qk")
        s, u = self._by_head(stored, keys, values), self._by_head(now["v"], 1, values)
        if "g" in now:
            logarithm = self._by_head(now["g"], keys if spec.decay == "key" else 1, 1)
            factor = g.narrowed(g.apply("exp", logarithm, name="decay"), spec.state_type)
            s = g.multiply(s, factor, name="decayed")
        if "beta" in now:
            error = g.elementwise("subtract", u, self._read(s, k, "recalled"), name="error")
            u = g.multiply(self._by_head(now["beta"], 1, 1), error, name="u")
        s = g.add(s, g.multiply(k, u, name="written"), name="s")
        y = g.cast(self._read(s, g.scale(q, 1 / math.sqrt(keys)), "y"), spec.data_type)
        rows = stored.shape[0]
        kept = g.reshape(g.cast(s, stored.type), stored.shape)
        return [kept], g.reshape(y, (rows, y.size // rows))

    def _by_head(self, flat: Value, keys: int, values: int) -> Value:
        (rows, width), heads = flat.shape, self.spec.heads
        sharing = width // (heads * keys * values)
        return self.g.reshape(self.g.cast(flat, FLOAT), (rows, heads, sharing, keys, values))

    def _read(self, s: Value, key: Value, name: str) -> Value:
        """keyᵀ·s."""
        g = self.g
        terms = g.multiply(s, key, name=f"{name}_terms")
        sums = g.apply("row_sum", g.transpose(terms, (0, 1, 2, 4, 3)), name=name)
        return g.reshape(sums, (*terms.shape[:3], 1, terms.shape[4]))
