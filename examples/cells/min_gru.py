"""minGRU, and a kernel for it that is a parallel scan. docs/guide/cell.md walks through it."""

import numpy as np
from driver import OPTIONS, logistic, outer, run_layer

from rnn_harness import Cell

sigmoid = Cell.activation("sigmoid")


def step(x, h, w_z, w_h, b=0):
    update = sigmoid(x @ w_z + b)
    candidate = x @ w_h
    return {"h": (1 - update) * h + update * candidate, "update": update}


min_gru = Cell(
    step,
    states={"h": "O"},
    parameters={"w_z": "I, O", "w_h": "I, O", "b": "O"},
    ranges={"b": (-3, 1)},  # so that some units have a long memory
)


def scan(kept, added, first):
    """Every h[t] = kept[t]·h[t - 1] + added[t], in log2(steps) rounds."""
    kept, added, reach = kept.copy(), added.copy(), 1
    while reach < len(kept):
        added[reach:] += kept[reach:] * added[:-reach]
        kept[reach:] = kept[reach:] * kept[:-reach]
        reach *= 2
    return added + kept * first


def sweep(x, states, p, store):
    (h0,) = states
    z, n = store(logistic(x @ p["w_z"] + p.get("b", 0))), store(x @ p["w_h"])
    h = scan(1 - z, z * n, h0)

    def backward(dy, dfinals):
        passed = np.concatenate([1 - z[1:], np.ones_like(z[:1])])  # by the step after
        dh = scan(passed[::-1], dy[::-1], dfinals[0])[::-1]
        before = np.concatenate([h0[None], h[:-1]])
        da, dn = store(dh * (n - before) * z * (1 - z)), store(dh * z)
        gradients = {"w_z": outer(x, da), "w_h": outer(x, dn), "b": da.sum(axis=(0, 1))}
        return da @ p["w_z"].T + dn @ p["w_h"].T, [dh[0] * (1 - z[0])], gradients

    return h, [h[-1]], backward


def kernel(layer, inputs):
    units = layer.output_size
    return run_layer(layer, inputs, sweep, {"h": (units,)}, ("w_z", "w_h", "b"), ("h", units))


kernel.options = OPTIONS
