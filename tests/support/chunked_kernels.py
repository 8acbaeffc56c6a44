"""Two cells that are linear in their states, and kernels that take many steps at once.

They compute in float32. `narrow` rounds to the data type, wherever a fast kernel would.
"""

import numpy as np

from rnn_harness import Cell
from rnn_harness.data.datasets import to_data_type


def _attention(x, s, q, k, g):
    s = np.exp(g)[:, :, None] * s + k[:, :, None] * x[:, None]
    return {"s": s, "y": (q[:, :, None] * s).sum(axis=1)}


def attention(least, greatest):
    """With one decay for each step, whose logarithm lies in this range."""
    inputs, ranges = {"q": "O", "k": "O", "g": "1"}, {"g": (least, greatest)}
    return Cell(_attention, states={"s": "O, I"}, inputs=inputs, output={"y": "I"}, ranges=ranges)


STRONG, USUAL, WEAK = attention(-30, 0), attention(-1, 0), attention(-0.002, 0)
GATED = Cell(
    lambda x, h, a: {"h": a * h + x},
    states={"h": "I"},
    inputs={"a": "I"},
    ranges={"a": (0.05, 1), "x": (0.1, 1), "h": (0.1, 1)},
)


def _rounding(data_type):
    return lambda array: to_data_type(array, data_type).astype(np.float32)


@np.errstate(all="ignore")
def chunked(layer, inputs, size=64, state_type=None, fault=""):
    """For `attention`. Its dg is a running total of q·dq - k·dk, as in flash-linear-attention."""
    narrow, keep = _rounding(layer.data_type), _rounding(state_type or layer.state_type)
    q, k, v, g = (np.float32(inputs[name]).swapaxes(0, 1) for name in "qkxg")
    zeros = np.zeros((len(q), q.shape[-1], v.shape[-1]))
    s, ys, chunks = np.float32(inputs.get("s0", zeros)), [], []
    for at in (np.s_[:, start : start + size] for start in range(0, q.shape[1], size)):
        sums = np.cumsum(g[at], axis=1)
        lower = np.tri(sums.shape[1], dtype=np.float32)
        between = np.exp((sums - sums.mT) * lower) * lower
        from_start, to_end = np.exp(sums), np.exp(sums[:, -1:] - sums)
        if fault == "a decay counts its own step":
            to_end = to_end * np.exp(g[at])
        whole = from_start[:, -1:] * (1.001 if fault == "a chunk decays 0.1% too little" else 1)
        scores = narrow(q[at] @ k[at].mT * between)
        ys.append(narrow(q[at] * from_start) @ narrow(s) + scores @ v[at])
        chunks.append((at, s, between, from_start, to_end, scores))
        s = keep(whole * s + narrow(k[at] * to_end).mT @ v[at])
    sequences, states = {"y": np.concatenate(ys, axis=1)}, {"s_last": s}
    if layer.phase != "fwd":
        dy, ds = np.float32(inputs["dy"]).swapaxes(0, 1), np.float32(inputs.get("ds_last", zeros))
        dq, dk, dv, dg = (np.empty_like(each) for each in (q, k, v, g))
        for at, before, between, from_start, to_end, scores in reversed(chunks):
            pairs = narrow(dy[at] @ v[at].mT * between)
            dq[at] = narrow(pairs @ k[at] + dy[at] @ narrow(before).mT * from_start)
            dk[at] = narrow(pairs.mT @ q[at] + v[at] @ narrow(ds).mT * to_end)
            dv[at] = scores.mT @ dy[at] + narrow(k[at] * to_end) @ narrow(ds)
            terms = (q[at] * dq[at] - k[at] * dk[at]).sum(axis=-1, keepdims=True)
            if fault != "dg stops at a chunk's end":
                terms[:, -1, 0] += (s * ds).sum(axis=(1, 2))
            dg[at] = np.cumsum(terms[:, ::-1], axis=1)[:, ::-1]
            s, ds = before, keep(from_start[:, -1:] * ds + narrow(q[at] * from_start).mT @ dy[at])
        sequences |= {"dq": dq, "dk": dk, "dx": dv, "dg": dg}
        states["ds0"] = ds
    return {name: narrow(array.swapaxes(0, 1)) for name, array in sequences.items()} | states


def over_logarithms(layer, inputs):
    """For GATED: the scan of minGRU's paper, with one running sum over the whole sequence."""
    sums = np.cumsum(np.log(np.float32(inputs["a"])), axis=0)
    terms = np.log(np.float32([inputs["h0"], *inputs["x"]]))
    terms[1:] -= sums
    return {"h": _rounding(layer.data_type)(np.exp(sums + np.logaddexp.accumulate(terms)[1:]))}
