"""An LSTM that normalises its gates' inputs and its cell state, and a kernel for it."""

from functools import partial

import numpy as np
from driver import OPTIONS, logistic, outer, rounding_to, run_layer

from rnn_harness import Cell

sigmoid = Cell.activation("sigmoid")


def normalised(z):
    centred = z - z.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


def step(x, h, c, w_x, w_h, gain_z, b, gain_c, b_c):
    z = gain_z * normalised(x @ w_x + h @ w_h) + b
    i, f, g, o = np.split(z, 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return {"h": sigmoid(o) * np.tanh(gain_c * normalised(c) + b_c), "c": c}


layer_norm_lstm = Cell(
    step,
    states={"h": "O", "c": "O"},
    parameters={"w_x": "I, 4*O", "w_h": "O, 4*O", "gain_z": "4*O", "b": "4*O"}
    | {"gain_c": "O", "b_c": "O"},
    ranges={"gain_z": (0.5, 1.5), "gain_c": (0.5, 1.5)},
)


def norm(a):
    """The result, and the way back."""
    scale = (a.var(axis=-1, keepdims=True) + 1e-5) ** -0.5
    n = (a - a.mean(axis=-1, keepdims=True)) * scale

    def back(dn):
        along = (dn * n).mean(axis=-1, keepdims=True)
        return scale * (dn - dn.mean(axis=-1, keepdims=True) - n * along)

    return n, back


def sweep(keep, x, states, p, store):
    """`keep` rounds to the type of the states."""
    (h, c), xw, saved, hs = states, x @ p["w_x"], [], [states[0]]
    for t in range(len(x)):
        nz, back_z = norm(xw[t] + h @ p["w_h"])
        zi, zf, zg, zo = np.split(nz * p["gain_z"] + p["b"], 4, axis=-1)
        i, f, g, o = map(store, (logistic(zi), logistic(zf), np.tanh(zg), logistic(zo)))
        old, c = c, keep(f * c + i * g)
        nc, back_c = norm(c)
        squashed = np.tanh(nc * p["gain_c"] + p["b_c"])
        h = store(o * squashed)
        hs.append(h)
        saved.append((nz, back_z, i, f, g, o, old, nc, back_c, squashed))
    hs = np.stack(hs)

    def backward(dy, dfinals):
        (dh, dc), da = dfinals, np.empty_like(xw)
        sums = dict.fromkeys(("gain_z", "b", "gain_c", "b_c"), 0)
        for t in reversed(range(len(x))):
            nz, back_z, i, f, g, o, old, nc, back_c, squashed = saved[t]
            dh = dh + dy[t]
            du = dh * o * (1 - squashed**2)
            dc = dc + back_c(du * p["gain_c"])
            blocks = dc * g * i * (1 - i), dc * old * f * (1 - f), dc * i * (1 - g**2)
            dz = np.concatenate([*blocks, dh * squashed * o * (1 - o)], axis=-1)
            da[t] = store(back_z(dz * p["gain_z"]))
            dh, dc = da[t] @ p["w_h"].T, dc * f
            for name, term in {"gain_z": dz * nz, "b": dz, "gain_c": du * nc, "b_c": du}.items():
                sums[name] = sums[name] + term.sum(axis=0)
        return da @ p["w_x"].T, [dh, dc], sums | {"w_x": outer(x, da), "w_h": outer(hs[:-1], da)}

    return hs[1:], [h, c], backward


def kernel(layer, inputs):
    units, parameters = layer.output_size, ("w_x", "w_h", "gain_z", "b", "gain_c", "b_c")
    own = partial(sweep, rounding_to(layer.state_type))
    return run_layer(layer, inputs, own, {"h": (units,), "c": (units,)}, parameters, ("h", units))


kernel.options = OPTIONS
