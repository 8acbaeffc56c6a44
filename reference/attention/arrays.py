"""What both forms of linear attention take and give."""

from typing import NamedTuple

from ..budget.number import Array

Arrays = dict[str, Array]
STATES = ("s_last", "ds0")  # the other results are sequences


class Steps(NamedTuple):
    """Some steps' inputs, or their gradients. A step of zeros leaves the state as it is."""

    q: Array
    k: Array
    v: Array
    g: Array  # of width 1 or K; zeros, under a rule that has no decay
    beta: Array | None  # of width 1; only the delta rules have it

    def part(self, span: slice) -> "Steps":
        q, k, v, g, beta = self
        at = ..., span, slice(None)
        return Steps(q[at], k[at], v[at], g[at], None if beta is None else beta[at])


def gathered(gradient: Array, like: Array) -> Array:
    """Sums a gradient over the axes that `like` is broadcast along. Its leading axes stay."""
    if gradient.shape[-3:] == like.shape[-3:]:
        return gradient
    shared = tuple(a for a in range(-3, 0) if like.shape[a] == 1 and gradient.shape[a] > 1)
    return gradient.sum(shared, keepdims=True) if shared else gradient
