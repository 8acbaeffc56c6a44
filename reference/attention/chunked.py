"""One chunk of steps at once, as fast kernels take them. `r` marks each place where one may round.

With G the running sum of g, and P(a)[i, j] = Σ a[i]·k[j]·exp(G[i] - G[j]) for j ≤ i:

    u = (I + P(beta·k) below its diagonal)⁻¹ · beta·(v - (k·exp(G))·s)      or u = v
    y = (q·exp(G))·s + P(q)·u
    s = exp(G[-1])·s + (k·exp(G[-1] - G))ᵀ·u
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain

import numpy as np

from ..budget.number import Array
from .arrays import Steps, gathered

Round = Callable[[Array], Array]


class Decays:
    """The factors exp(G[i] - G[j]) of a chunk. No exponent is above 0, so none can overflow."""

    def __init__(self, g: Array, type: np.dtype[np.floating]) -> None:
        """The chunk's length is a power of two."""
        self.type, sums, self.by_head = type, np.cumsum(g, axis=-2), g.shape[-1] == 1
        self.from_start, self.to_end = self._exp(sums), self._exp(sums[..., -1:, :] - sums)
        self.whole = self.from_start[..., -1:, :].mT
        self.lower = _triangle(g.shape[-2], 0, type)
        if self.by_head:
            self.between = self._exp((sums - sums.mT) * self.lower) * self.lower
            return
        # By key, the decay from j to i is split at the middle of the least block that holds both.
        self.levels = []
        for half in (2**level for level in range(g.shape[-2].bit_length() - 1)):
            early, late = _halves(sums, half)
            middle = early[..., -1:, :]
            self.levels.append((half, self._exp(middle - early), self._exp(late - middle)))

    def _exp(self, exponent: Array) -> Array:
        return np.asarray(np.exp(exponent.astype(self.type)))

    def pairs(self, a: Array, k: Array) -> Array:
        """P(a)."""
        if self.by_head:
            return np.asarray(a @ k.mT * self.between)
        shape = np.broadcast_shapes(a.shape, k.shape, self.to_end.shape)[:-1]
        found = np.zeros((*shape, shape[-1]), self.type)
        np.einsum("...ii->...i", found)[...] = np.vecdot(a, k)
        for half, late_a, early_k, _, _ in self._blocks(a, k):
            _quarters(found, half)[1][...] = late_a @ early_k.mT
        return found

    def pairs_back(self, a: Array, k: Array, gradient: Array) -> tuple[Array, Array]:
        """The gradients of a and k. That of G is a·da - k·dk."""
        if self.by_head:
            gradient = gradient * self.between
            return gradient @ k, gradient.mT @ a
        diagonal = np.einsum("...ii->...i", gradient)[..., None]
        da, dk = diagonal * k, diagonal * a
        for half, late_a, early_k, to_middle, from_middle in self._blocks(a, k):
            corners = _quarters(gradient, half)[1]
            _halves(da, half)[1][...] += corners @ early_k * from_middle
            _halves(dk, half)[0][...] += corners.mT @ late_a * to_middle
        return da, dk

    def _blocks(self, a: Array, k: Array) -> Iterator[tuple[int, Array, Array, Array, Array]]:
        for half, to_middle, from_middle in self.levels:
            late_a, early_k = _halves(a, half)[1] * from_middle, _halves(k, half)[0] * to_middle
            yield half, late_a, early_k, to_middle, from_middle


@cache
def _triangle(size: int, diagonal: int, type: np.dtype[np.floating]) -> Array:
    return np.tri(size, k=diagonal, dtype=type)


def _halves(sequence: Array, half: int) -> tuple[Array, Array]:
    """Views of the earlier and the later steps of each block."""
    blocks = sequence.reshape(*sequence.shape[:-2], -1, 2, half, sequence.shape[-1])
    return blocks[..., 0, :, :], blocks[..., 1, :, :]


def _quarters(square: Array, half: int) -> tuple[Array, Array, Array]:
    """Views of A, C and D, for each block [[A, 0], [C, D]] on the diagonal."""
    count = square.shape[-1] // (2 * half)
    blocks = square.reshape(*square.shape[:-2], count, 2 * half, count, 2 * half)
    blocks = np.einsum("...ninj->...nij", blocks)
    return blocks[..., :half, :half], blocks[..., half:, :half], blocks[..., half:, half:]


class Chunk:
    """One chunk's forward pass, which keeps all that its backward pass reads."""

    def __init__(self, steps: Steps, s: Array, r: Round) -> None:
        self.steps, self.s, self.r = steps, s, r
        q, k, v, g, beta = steps
        self.decays = decays = Decays(g, s.dtype)
        self.k, self.state = r(k), r(s)
        if beta is None:
            self.u = r(v)
        else:
            self.below = _triangle(k.shape[-2], -1, s.dtype)
            kb = k * beta
            self.kb, self.vb, self.kg = r(kb), r(v * beta), r(kb * decays.from_start)
            self.inverse = r(_inverse(r(decays.pairs(self.kb, self.k) * self.below)))
            self.w = r(self.inverse @ self.kg)
            self.u = r(r(self.inverse @ self.vb) - r(self.w @ self.state))
        self.k_end = r(k * decays.to_end)
        self.q, self.q_start = r(q), r(q * decays.from_start)
        self.scores = r(decays.pairs(self.q, self.k))

    @property
    def after(self) -> Array:
        """The state at the end, which a backward pass does without."""
        return np.asarray(self.s * self.decays.whole + self.k_end.mT @ self.u)

    @property
    def nbytes(self) -> int:
        """What it takes to keep this until the backward pass."""
        levels = () if self.decays.by_head else self.decays.levels
        held = chain(self.steps, vars(self).values(), vars(self.decays).values(), *levels)
        return sum(each.nbytes for each in held if isinstance(each, np.ndarray))

    def writes_alike(self) -> Array:
        return _alike(self.k_end, self.u)

    def reads_alike(self, dy: Array) -> Array:
        return np.asarray(_alike(self.q_start, dy).max(axis=-3, keepdims=True))

    def output(self) -> Array:
        r = self.r
        return r(r(self.q_start @ self.state) + r(self.scores @ self.u))

    def backward(self, dy: Array, ds: Array) -> tuple[Steps, Array]:
        """The gradients of the steps' inputs, and of the state before them."""
        r, decays, (q, k, v, g, beta) = self.r, self.decays, self.steps
        dy, d_after = r(dy), r(ds)
        du = r(gathered(self.scores.mT @ dy, v) + self.k_end @ d_after)
        dq, dk = decays.pairs_back(self.q, self.k, r(dy @ self.u.mT))
        dq = r(dq) + r(dy @ self.state.mT) * decays.from_start
        through_state = r(self.u @ d_after.mT) * decays.to_end
        dk = r(gathered(dk, self.k_end)) + through_state
        d_sums = gathered(q * dq, self.k_end) - k * dk
        d_last = np.vecdot(self.s * decays.whole, ds)[..., None, :]
        d_sums[..., -1:, :] += d_last + (k * through_state).sum(axis=-2, keepdims=True)
        before = ds * decays.whole + gathered(self.q_start.mT @ dy, ds)
        dv, dbeta = du, None
        if beta is not None:
            before -= self.w.mT @ du
            dw = r(-du @ self.state.mT)
            d_inverse = (r(du @ self.vb.mT) + r(dw @ self.kg.mT)) * self.below
            d_pairs = r(-r(self.inverse.mT @ d_inverse) @ self.inverse.mT * self.below)
            dkb, as_written = decays.pairs_back(self.kb, self.k, d_pairs)
            dkb = r(dkb + self.inverse.mT @ dw * decays.from_start)
            dvb = r(self.inverse.mT @ du)
            d_sums += k * (beta * dkb - as_written)
            dk, dv = dk + r(as_written) + beta * dkb, beta * dvb
            dbeta = (np.vecdot(k, dkb) + np.vecdot(v, dvb))[..., None]
        dg = np.cumsum(gathered(d_sums, g)[..., ::-1, :], axis=-2)[..., ::-1, :]
        return Steps(gathered(dq, q), gathered(dk, k), dv, dg, dbeta), before


def _alike(a: Array, b: Array) -> Array:
    """How alike the terms of aᵀ·b are: 1 if they share a sign, near 0 if they are random."""
    a, b = (each[:1] if each.ndim > 5 else each for each in (a, b))  # the samples agree on this
    return np.asarray(np.fmin(np.square(a.mT @ b / (np.abs(a).mT @ np.abs(b))), 1))


def _inverse(below: Array) -> Array:
    """(I + below)⁻¹, by blocks that double: that of [[A, 0], [C, D]] has -D⁻¹·C·A⁻¹ below."""
    size = below.shape[-1]
    inverse = np.eye(size) - np.float64(below)
    for half in (2**level for level in range(1, size.bit_length() - 1)):
        first, corner, second = _quarters(inverse, half)
        corner[...] = second @ corner @ first
    return np.asarray(inverse, below.dtype)
