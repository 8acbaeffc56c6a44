"""A chunked linear attention kernel with gradients, in plain float32 numpy.

    rnn-harness suite --cell linear-attention --kernel examples/linear_attention.py:run

Inside a chunk, arrays are (heads, steps, width) and the state is (heads, K, V). The decay `g` has
a width of K or 1, and `beta` a width of 1.
"""

from itertools import pairwise

import numpy as np


def run(layer, inputs):
    backward = layer.phase != "fwd"
    given = {name: array.astype(np.float32) for name, array in inputs.items()}
    heads = max(layer.query_heads, layer.value_heads)
    axis = 1 if layer.packed else 2  # of the heads
    scale = np.float32(layer.key_size**-0.5)

    # Give each output head its own copy of what it shares, and each sequence a last axis.
    names = [name for name in ("q", "k", "v", "g", "beta") if name in given]
    sequences = {}
    for name in names:
        array = given[name].reshape(*given[name].shape[: axis + 1], -1)
        sequences[name] = array.repeat(heads // array.shape[axis], axis)
    sequences["q"] *= scale
    y = np.zeros_like(sequences["v"])
    dy = given.get("dy", np.zeros_like(y))
    gradients = {name: np.zeros_like(array) for name, array in sequences.items()}

    copies = heads // layer.value_heads
    zero = np.zeros((layer.batch_size, layer.value_heads, layer.key_size, layer.value_size), "f4")
    state = given.get("s0", zero).repeat(copies, axis=1)
    d_state = np.zeros_like(state)
    d_state[:, ::copies] = given.get("ds_last", zero)  # s_last is the first copy

    for row, places in enumerate(chunks_of_rows(layer, inputs)):
        if not places and layer.empty_rows == "zero":
            state[row] = d_state[row] = 0
        starts = []  # all that the backward pass keeps: it computes each chunk again
        for place in places:
            starts.append(state[row].copy())
            chunk = Chunk(starts[-1], **take(sequences, place))
            y[place], state[row] = chunk.y.swapaxes(0, 1), chunk.last
        while backward and places:
            place = places.pop()
            chunk = Chunk(starts.pop(), **take(sequences, place))
            d_state[row], found = chunk.backward(dy[place].swapaxes(0, 1), d_state[row])
            for name in names:
                gradients[name][place] = found[name].swapaxes(0, 1)

    outputs = {"y": y, "s_last": state[:, ::copies]}
    if backward:
        gradients["q"] *= scale
        for name in names:
            outputs[f"d{name}"] = sum_copies(gradients[name], given[name].shape, axis)
        if "s0" in given:
            outputs["ds0"] = sum_copies(d_state, zero.shape, axis=1)
    return outputs


def chunks_of_rows(layer, inputs):
    """For each row, the index of each of its chunks in a sequence."""

    def cut(start, stop):
        edges = [*range(start, stop, layer.chunk_size), stop]
        return [slice(*pair) for pair in pairwise(edges)]

    if layer.packed:
        return [cut(start, stop) for start, stop in pairwise(inputs["offsets"])]
    lengths = inputs.get("lengths", [layer.sequence_size] * layer.batch_size)
    return [
        [(row, steps) if layer.batch_first else (steps, row) for steps in cut(0, length)]
        for row, length in enumerate(lengths)
    ]


def take(sequences, place):
    return {name: array[place].swapaxes(0, 1) for name, array in sequences.items()}


def sum_copies(gradient, shape, axis):
    """The gradient of an input of this shape, whose heads were repeated."""
    grouped = gradient.reshape(*shape[: axis + 1], -1, *gradient.shape[axis + 1 :])
    return grouped.sum(axis + 1).reshape(shape)


def transposed(matrices):
    return matrices.swapaxes(-1, -2)


def unit_lower_inverse(lower):
    """The inverse of I + lower, by forward substitution."""
    inverse = np.zeros_like(lower) + np.eye(lower.shape[-1], dtype=lower.dtype)
    for i in range(1, lower.shape[-1]):
        inverse[:, i : i + 1, :i] = -lower[:, i : i + 1, :i] @ inverse[:, :i, :i]
    return inverse


class Chunk:
    """Some steps at once. A query or a key reads the first state, and what each step wrote: u."""

    def __init__(self, first, q, k, v, g=None, beta=None):
        self.first, self.q, self.k, self.beta = first, q, k, beta
        total = np.zeros_like(k[..., :1]) if g is None else g.cumsum(axis=1)
        # From step j to step i. Subtract before exp, since exp(-total) would overflow.
        causal = np.tri(k.shape[1], dtype=bool)[..., None]
        self.between = np.exp(np.where(causal, total[:, :, None] - total[:, None], -np.inf))
        self.from_start, self.to_end = np.exp(total), self.between[:, -1]
        self.across = transposed(self.from_start[:, -1:])

        self.u = v
        if beta is not None:  # u = beta·(missing - overlap·u), which is a triangular system
            self.missing = v - (k * self.from_start) @ first
            self.overlap = np.tril(self.scores(k), -1)
            self.inverse = unit_lower_inverse(beta * self.overlap)
            self.u = self.inverse @ (beta * self.missing)
        self.attention = self.scores(q)
        self.y = (q * self.from_start) @ first + self.attention @ self.u
        self.last = self.across * first + transposed(k * self.to_end) @ self.u

    def scores(self, reader):
        """[i, j]: the reader at step i, times what is left by then of the key of step j."""
        if self.between.shape[-1] == 1:
            return (reader @ transposed(self.k)) * self.between[..., 0]
        return np.einsum("hik,hjk,hijk->hij", reader, self.k, self.between)

    def scores_backward(self, reader, d_scores):
        """The gradients of the reader and of the keys."""
        weights = d_scores[..., None] * self.between
        if self.between.shape[-1] == 1:
            return weights[..., 0] @ self.k, transposed(weights[..., 0]) @ reader
        return (
            np.einsum("hijk,hjk->hik", weights, self.k),
            np.einsum("hijk,hik->hjk", weights, reader),
        )

    def backward(self, dy, d_last):
        """The gradient of the first state, and those of the sequences by name."""
        q, k, u, first = self.q, self.k, self.u, self.first
        dq, dk_writing = self.scores_backward(q, dy @ transposed(u))
        dq += (dy @ transposed(first)) * self.from_start
        dk_writing += (u @ transposed(d_last)) * self.to_end
        du = transposed(self.attention) @ dy + (k * self.to_end) @ d_last
        d_first = self.across * d_last + transposed(q * self.from_start) @ dy

        dv, dk_reading, d_beta = du, 0, None
        if self.beta is not None:
            solved = transposed(self.inverse) @ du
            d_beta = (solved * (self.missing - self.overlap @ u)).sum(-1, keepdims=True)
            dv = self.beta * solved
            dk_reading, more = self.scores_backward(k, -np.tril(dv @ transposed(u), -1))
            dk_writing += more
            dk_reading -= (dv @ transposed(first)) * self.from_start
            d_first -= transposed(k * self.from_start) @ dv

        # Whatever reads at a step is scaled by exp(total), and whatever writes by exp(-total).
        d_total = q * dq + k * (dk_reading - dk_writing)
        d_total[:, -1] += (d_last * self.last).sum(-1)
        if self.between.shape[-1] == 1:
            d_total = d_total.sum(-1, keepdims=True)
        dg = d_total[:, ::-1].cumsum(axis=1)[:, ::-1]
        return d_first, {"q": dq, "k": dk_reading + dk_writing, "v": dv, "g": dg, "beta": d_beta}
