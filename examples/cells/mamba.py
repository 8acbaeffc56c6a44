"""Mamba's selective scan, and a kernel for it. Each input has a state of 16 modes."""

import numpy as np
from driver import OPTIONS, logistic, outer, run_layer

from rnn_harness import Cell

softplus = Cell.activation("softplus")


def step(x, s, w_dt, b_dt, w_b, w_c, a, d):
    dt = softplus(x @ w_dt + b_dt)
    b, c = x @ w_b, x @ w_c
    s = np.exp(dt[:, :, None] * a) * s + (dt * x)[:, :, None] * b[:, None, :]
    return {"s": s, "y": (s * c[:, None, :]).sum(axis=-1) + d * x, "dt": dt}


mamba = Cell(
    step,
    states={"s": "I, 16"},
    parameters={"w_dt": "I, I", "b_dt": "I", "w_b": "I, 16", "w_c": "I, 16"}
    | {"a": "I, 16", "d": "I"},
    output={"y": "I"},
    ranges={"a": (-2, -0.1), "b_dt": (-2, 0)},  # the state has to decay
)


def sweep(x, states, p, store):
    u = x @ p["w_dt"] + p["b_dt"]
    dt, b, c = map(store, (np.logaddexp(0, u), x @ p["w_b"], x @ p["w_c"]))
    decay = np.exp(np.einsum("tri,im->trim", dt, p["a"]))
    s = np.concatenate([states[0][None], np.einsum("tri,trm->trim", dt * x, b)])
    for t in range(len(x)):
        s[t + 1] += decay[t] * s[t]
    y = np.einsum("trim,trm->tri", s[1:], c) + p["d"] * x

    def backward(dy, dfinals):
        ds, (carry,) = np.einsum("tri,trm->trim", dy, c), dfinals
        for t in reversed(range(len(x))):
            ds[t] += carry
            carry = ds[t] * decay[t]
        exponent, inflow = ds * decay * s[:-1], np.einsum("trim,trm->tri", ds, b)
        du = store(((exponent * p["a"]).sum(axis=-1) + inflow * x) * logistic(u))
        db = store(np.einsum("trim,tri->trm", ds, dt * x))
        dc = store(np.einsum("trim,tri->trm", s[1:], dy))
        dx = du @ p["w_dt"].T + db @ p["w_b"].T + dc @ p["w_c"].T + inflow * dt + dy * p["d"]
        gradients = {"w_dt": outer(x, du), "w_b": outer(x, db), "w_c": outer(x, dc)}
        terms = {"b_dt": du, "a": exponent * dt[..., None], "d": dy * x}
        for name, term in terms.items():
            gradients[name] = term.sum(axis=(0, 1), dtype=np.float64).astype(np.float32)
        return dx, [carry], gradients

    return y, [s[-1]], backward


def kernel(layer, inputs):
    width, parameters = layer.input_size, ("w_dt", "b_dt", "w_b", "w_c", "a", "d")
    return run_layer(layer, inputs, sweep, {"s": (width, 16)}, parameters, ("y", width))


kernel.options = OPTIONS
