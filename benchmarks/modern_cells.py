"""Five modern recurrences as cells, each with a chunked kernel or a scan that someone else wrote.

A function takes torch tensors with the rows first, and returns the output and the new states.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import NamedTuple

import numpy as np

from rnn_harness import Cell, torch_kernel

softplus = Cell.activation("softplus")
HEADS = 4


def _read(state, query):
    return (query[:, :, None] * state).sum(axis=1)


def _outer(key, value):
    return key[:, :, None] * value[:, None, :]


def _unit(key):
    return key * (np.square(key).sum(axis=1, keepdims=True) + 1e-6) ** -0.5


def _mamba2(x, s, dt, b, c, a):
    dt, heads = softplus(dt), x.reshape(len(x), HEADS, -1)
    written = (dt[:, :, None] * heads).reshape(x.shape)[:, :, None] * b[:, None, :]
    kept = np.exp(dt * a)[:, :, None] * s.reshape(len(s), HEADS, -1)
    s = kept.reshape(s.shape) + written
    return {"s": s, "y": (s * c[:, None, :]).sum(axis=2)}


def _gated_delta(x, s, q, k, g, beta):
    s, k = np.exp(g)[:, :, None] * s, _unit(k)
    s = s + _outer(k, beta * (x - _read(s, k)))
    return {"s": s, "y": _read(s, _unit(q)) / q.shape[1] ** 0.5}


def _rwkv7(x, s, q, k, g, erased, rate):
    erased = _unit(erased)
    s = np.exp(g)[:, :, None] * s - _outer(rate * erased, _read(s, erased)) + _outer(k, x)
    return {"s": s, "y": _read(s, q) / q.shape[1] ** 0.5}


def _mlstm(x, c, n, m, q, k, i, f):
    old = m - softplus(-f)
    m, q = np.maximum(old, i), q / q.shape[1] ** 0.5
    kept, k = np.exp(old - m), np.exp(i - m) * k
    c, n = kept[:, :, None] * c + _outer(k, x), kept * n + k
    divisor = np.maximum(abs((q * n).sum(axis=1, keepdims=True)), np.exp(-m))
    return {"c": c, "n": n, "m": m, "y": _read(c, q) / (divisor + 1e-6)}


_Y, _KEYS = {"y": "I"}, {"q": "O", "k": "O"}
mamba2 = Cell(
    _mamba2,
    states={"s": "I, O"},
    inputs={"dt": f"{HEADS}", "b": "O", "c": "O"},
    parameters={"a": f"{HEADS}"},
    output=_Y,
    ranges={"a": (-16, -1), "dt": (-6, 1)},
)
gated_delta = Cell(
    _gated_delta,
    states={"s": "O, I"},
    inputs=_KEYS | {"g": "1", "beta": "1"},
    output=_Y,
    ranges={"g": (-0.3, 0), "beta": (0, 1)},
)
rwkv7 = Cell(
    _rwkv7,
    states={"s": "O, I"},
    inputs=_KEYS | {"g": "O", "erased": "O", "rate": "O"},
    output=_Y,
    ranges={"g": (-0.6, 0), "rate": (0, 1)},
)
mlstm = Cell(
    _mlstm,
    states={"c": "O, I", "n": "O", "m": "1"},
    inputs=_KEYS | {"i": "1", "f": "1"},
    output=_Y,
    ranges={"f": (1, 6), "i": (-4, 2)},
)
hgrn = Cell(
    lambda x, h, g: {"h": np.exp(g) * h + x},
    states={"h": "I"},
    inputs={"g": "I"},
    ranges={"g": (-0.4, 0)},
)


def _from_transformers(model, name):
    return getattr(import_module(f"transformers.models.{model}.modeling_{model}"), name)


def _one_head(*tensors):
    return (tensor.unsqueeze(1) for tensor in tensors)


def _run_mamba2(x, s, dt, b, c, a):
    scan = _from_transformers("mamba2", "mamba2_chunk_scan")
    x, s = x.unflatten(2, (HEADS, -1)), s.unflatten(1, (HEADS, -1))
    options = {"initial_states": s, "dt_softplus": True, "return_final_states": True}
    y, s = scan(x, dt, a.float(), b.unsqueeze(2), c.unsqueeze(2), 256, **options)
    return y.flatten(2), {"s": s.flatten(1, 2)}


def _run_gated_delta(x, s, q, k, g, beta):
    rule = _from_transformers("qwen3_next", "torch_chunk_gated_delta_rule")
    options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    heads = (each.unsqueeze(2) for each in (q, k, x))
    y, s = rule(*heads, g, beta, initial_state=s.unsqueeze(1), **options)
    return y.squeeze(2), {"s": s.squeeze(1)}


def _run_rwkv7(x, s, q, k, g, erased, rate):
    # Only this file is run, since the package imports Triton.
    file = Path(find_spec("fla").origin).parent / "ops/generalized_delta_rule/dplr/naive.py"
    erased = erased.float() * (erased.float().square().sum(2, keepdim=True) + 1e-6).rsqrt()
    operands = _one_head(q.float(), k, x, -erased, rate * erased, g, s)
    y, s = run_path(file)["dplr_chunkwise"](*operands)
    return y.squeeze(1), {"s": s.squeeze(1)}


def _run_mlstm(x, c, n, m, q, k, i, f):
    chunkwise = import_module("mlstm_kernels.torch.chunkwise").registry["native_autograd"]
    operands = _one_head(q, k, x, i.squeeze(2), f.squeeze(2), c, n, m)
    y, (c, n, m) = chunkwise(*operands, return_last_states=True, chunk_size=32)
    return y.squeeze(1), {"c": c.squeeze(1), "n": n.squeeze(1), "m": m.reshape(-1, 1)}


def _run_hgrn(x, h, g):
    kept, added = g.float().exp().mT.contiguous(), x.float().mT.contiguous().clone()
    added[:, :, 0] += kept[:, :, 0] * h
    every = import_module("accelerated_scan.ref").scan(kept, added).mT
    return every, {"h": every[:, -1]}


class Real(NamedTuple):
    package: str
    run: Callable
    decay: str  # the input that sets it
    state_type: str = "float"  # or "" for the data type


REAL = {
    "mamba2": Real("transformers", _run_mamba2, "dt"),
    "gated_delta": Real("transformers", _run_gated_delta, "g"),
    "rwkv7": Real("fla", _run_rwkv7, "g"),
    "mlstm": Real("mlstm_kernels", _run_mlstm, "f", state_type=""),
    "hgrn": Real("accelerated_scan", _run_hgrn, "g"),
}
# Each changes the states that pass from the first half of the steps to the second...
STATE_FAULTS = {
    "state lost": lambda s: 0 * s,
    "state taken from another row": lambda s: s.flip(0),
    "gradient cut": lambda s: s.detach(),
    "state rounded to 4 bits": lambda s: s + (_to_four_bits(s) - s).detach(),
}
# ...or the input that sets the decay.
DECAY_FAULTS = {
    "decay a step late": lambda g: g.roll(1, 1),
    "decay's gradient halved": lambda g: (g + g.detach()) / 2,
}
FAULTS = (*STATE_FAULTS, *DECAY_FAULTS)


def _to_four_bits(tensor):
    digits, exponents = tensor.float().frexp()
    return ((16 * digits).round() / 16).ldexp(exponents).to(tensor.dtype)


def installed():
    return [name for name, real in REAL.items() if find_spec("torch") and find_spec(real.package)]


def kernel_of(name, fault=""):
    """For one forward layer of full rows, with every gradient."""
    torch, real = import_module("torch"), REAL[name]

    def run(sequences, states, parameters):
        if fault in DECAY_FAULTS:
            sequences = sequences | {real.decay: DECAY_FAULTS[fault](sequences[real.decay])}
        if fault not in STATE_FAULTS:
            return real.run(**sequences, **states, **parameters)
        early, late = ({n: t.chunk(2, 1)[half] for n, t in sequences.items()} for half in (0, 1))
        first, states = real.run(**early, **states, **parameters)
        states = {n: STATE_FAULTS[fault](t) for n, t in states.items()}
        second, states = real.run(**late, **states, **parameters)
        return torch.cat([first, second], 1), states

    def forward(layer, inputs):
        states = {state: inputs.pop(f"{state}0") for state in layer.states}
        y, finals = run(
            {n: t.transpose(0, 1) for n, t in inputs.items() if t.ndim == 3},
            states,
            {n: t for n, t in inputs.items() if t.ndim == 1},
        )
        results = {"h" if name == "hgrn" else "y": y.transpose(0, 1).to(inputs["x"].dtype)}
        return results | {f"{state}_last": finals[state] for state in layer.states}

    return torch_kernel(forward)
