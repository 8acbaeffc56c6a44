"""A plain float64 forward and backward pass of each cell: what checking is measured against.

The input product and the weight gradients are batched over time, as anyone would write them.
"""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def projected(t):
    steps, rows, inputs = t["x"].shape
    return (t["x"].reshape(-1, inputs) @ t["w_x"] + t["b"]).reshape(steps, rows, -1)


def flat(sequence):
    return sequence.reshape(-1, sequence.shape[-1])


def finish(t, h, dz, dw_h):
    dx = (flat(dz) @ t["w_x"].T).reshape(t["x"].shape)
    return {
        "h": h[1:],
        "dx": dx,
        "dw_x": flat(t["x"]).T @ flat(dz),
        "dw_h": dw_h,
        "db": flat(dz).sum(0),
    }


def history(start, steps):
    states = np.empty((steps + 1, *start.shape))
    states[0] = start
    return states


def rnn(t):
    xw, w_h = projected(t), t["w_h"]
    h, dz, dh = history(t["h0"], len(xw)), np.empty_like(xw), 0
    for s in range(len(xw)):
        h[s + 1] = sigmoid(xw[s] + h[s] @ w_h)
    for s in reversed(range(len(xw))):
        dz[s] = (dh + t["dy"][s]) * h[s + 1] * (1 - h[s + 1])
        dh = dz[s] @ w_h.T
    return finish(t, h, dz, flat(h[:-1]).T @ flat(dz))


def lstm(t):
    xw, w_h = projected(t), t["w_h"]
    h, c, dz, saved = history(t["h0"], len(xw)), t["c0"], np.empty_like(xw), []
    for s in range(len(xw)):
        f, i, g, o = np.split(xw[s] + h[s] @ w_h, 4, axis=1)
        f, i, g, o = sigmoid(f), sigmoid(i), np.tanh(g), sigmoid(o)
        before, c = c, f * c + i * g
        squashed = np.tanh(c)
        h[s + 1] = o * squashed
        saved.append((f, i, g, o, before, squashed))
    dh = dc = 0
    for s in reversed(range(len(xw))):
        f, i, g, o, before, squashed = saved[s]
        dh = dh + t["dy"][s]
        dc = dc + dh * o * (1 - squashed**2)
        blocks = (
            dc * before * f * (1 - f),
            dc * g * i * (1 - i),
            dc * i * (1 - g**2),
            dh * squashed * o * (1 - o),
        )
        np.concatenate(blocks, axis=1, out=dz[s])
        dh, dc = dz[s] @ w_h.T, dc * f
    return finish(t, h, dz, flat(h[:-1]).T @ flat(dz))


def gru(t):
    xw, split = projected(t), 2 * len(t["w_h"])
    w_gates, w_cell = (np.ascontiguousarray(w) for w in np.split(t["w_h"], [split], axis=1))
    h, dz, saved = history(t["h0"], len(xw)), np.empty_like(xw), []
    reset_h = np.empty_like(h[1:])
    for s in range(len(xw)):
        r, u = np.split(sigmoid(xw[s, :, :split] + h[s] @ w_gates), 2, axis=1)
        reset_h[s] = r * h[s]
        n = np.tanh(xw[s, :, split:] + reset_h[s] @ w_cell)
        h[s + 1] = n + u * (h[s] - n)
        saved.append((r, u, n))
    dh = 0
    for s in reversed(range(len(xw))):
        (r, u, n), dh = saved[s], dh + t["dy"][s]
        dz_n = dh * (1 - u) * (1 - n**2)
        inner = dz_n @ w_cell.T
        blocks = inner * h[s] * r * (1 - r), dh * (h[s] - n) * u * (1 - u), dz_n
        np.concatenate(blocks, axis=1, out=dz[s])
        dh = dh * u + inner * r + dz[s, :, :split] @ w_gates.T
    parts = flat(h[:-1]).T @ flat(dz)[:, :split], flat(reset_h).T @ flat(dz)[:, split:]
    return finish(t, h, dz, np.concatenate(parts, axis=1))


YARDSTICKS = {"rnn": rnn, "lstm": lstm, "gru": gru}
