"""Other people's kernels, each with its real arguments and its reference.

The verdict's rules were developed on these. A reference is the package's own where it has one.
Each function takes a `Data`, and returns the kernel, the reference and their arguments.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.nn.functional import softplus

ROWS, HEADS, K, V = 2, 2, 16, 24
TRITON = ("fla", "triton", "einops")


class Pair(NamedTuple):
    build: Callable
    packages: tuple[str, ...] = ()
    steps: tuple[int, ...] = (20, 70)
    types: tuple[str, ...] = ("half", "bfloat16", "float")
    narrow: bool = False  # the kernel computes in the data type throughout, and declares it


def missing(packages):
    return [package for package in packages if not find_spec(package)]


def from_transformers(model):
    return import_module(f"transformers.models.{model}.modeling_{model}")


def fla_file(path):
    """Only this file is run, since the package imports Triton."""
    return run_path(Path(find_spec("fla").origin).parent / "ops" / path)


def heads_first(naive, *sequences):
    """For a reference that wants the heads before the steps, in its first arguments and in y."""

    def reference(**args):
        turned = [args.pop(name).transpose(1, 2) for name in sequences]
        y, state = naive(*turned, **args)
        return y.transpose(1, 2), state

    return reference


def set_up_interpreter():
    """Triton's. It is too late once PyTorch or transformers has imported Triton."""
    if not missing(TRITON):
        import_module("examples.runtimes.fla_kernel")


def in_interpreter(operator):
    return import_module(f"fla.ops.{operator}")


def triton_pair(build, steps=(20, 70)):
    """The interpreter has no bfloat16."""
    return Pair(build, TRITON, steps, ("half", "float"))


def mamba2(data):
    model = from_transformers("mamba2")

    def stepwise(hidden_states, dt, A, B, C, D, dt_bias, initial_states, dt_softplus, **_):
        state, ys = initial_states.clone(), []
        update = partial(model.mamba2_selective_state_update, state, dt_softplus=dt_softplus)
        # The update overwrites the state that autograd has saved.
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            for x, step, b, c in zip(
                *(t.unbind(1) for t in (hidden_states, dt, B, C)), strict=True
            ):
                wide = step[..., None].expand_as(x)
                ys.append(update(x, wide, A[:, None, None], b, c, D[:, None], dt_bias[:, None]))
        return torch.stack(ys, 1), state

    sequence = ROWS, data.steps
    args = {
        "hidden_states": data.values(*sequence, 2 * HEADS, 8),
        "dt": data.leaf(data.normal(*sequence, 2 * HEADS)),
        "A": data.leaf(10 * data.log_decay(2 * HEADS), torch.float),
        "B": data.keys(*sequence, HEADS, K, time=1),
        "C": data.keys(*sequence, HEADS, K, time=1),
        "chunk_size": 256,
        "D": data.leaf(data.normal(2 * HEADS), torch.float),
        "dt_bias": data.leaf(data.uniform(-4, -1, 2 * HEADS), torch.float),
        "initial_states": data.state(ROWS, 2 * HEADS, 8, K),
        "dt_softplus": True,
        "return_final_states": True,
    }
    return model.mamba2_chunk_scan, stepwise, args


def qwen3_next(data):
    model, sequence = from_transformers("qwen3_next"), (ROWS, data.steps)
    args = {
        "query": data.keys(*sequence, 1, K, time=1),
        "key": data.keys(*sequence, 1, K, time=1),
        "value": data.values(*sequence, HEADS, V),
        "g": data.leaf(data.log_decay(*sequence, HEADS), torch.float),
        "beta": data.rate(*sequence, HEADS),
        "initial_state": data.state(ROWS, HEADS, K, V),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }
    return model.torch_chunk_gated_delta_rule, model.torch_recurrent_gated_delta_rule, args


def rwkv7(data):
    file, keys = fla_file("generalized_delta_rule/dplr/naive.py"), (ROWS, HEADS, data.steps, K)
    erased = data.keys(*keys, time=2, unit=True).detach()
    args = (
        data.leaf(data.keys(*keys, time=2).detach(), torch.float),  # the kernel takes no other q
        data.keys(*keys, time=2),
        data.values(*keys[:3], V),
        data.leaf(-erased),
        data.leaf(erased * data.uniform(0, 1, *keys)),
        data.leaf(data.log_decay(*keys), torch.float),
        data.state(ROWS, HEADS, K, V),
    )
    return file["dplr_chunkwise"], file["dplr_recurrence"], args


def fla_args(data, gate="g", gate_shape=(), beta=False, rows=ROWS):
    """The arguments that most of flash-linear-attention's operators share."""
    heads = rows, data.steps, HEADS
    return {
        "q": data.keys(*heads, K, time=1),
        "k": data.keys(*heads, K, time=1, unit=beta),
        "v": data.values(*heads, V),
        **({gate: data.leaf(data.log_decay(*heads, *gate_shape), torch.float)} if gate else {}),
        **({"beta": data.rate(*heads)} if beta else {}),
        "initial_state": data.state(rows, HEADS, K, V),
        "output_final_state": True,
    }


def kda(data):
    file, args = fla_file("kda/naive.py"), fla_args(data, gate_shape=(K,), beta=True)
    return partial(file["naive_chunk_kda"], chunk_size=16), file["naive_recurrent_kda"], args


def triton_gated_delta(data):
    reference = fla_file("gated_delta_rule/naive.py")["naive_recurrent_gated_delta_rule"]
    kernel = in_interpreter("gated_delta_rule").chunk_gated_delta_rule
    return kernel, reference, fla_args(data, beta=True, rows=1)


def triton_simple_gla(data):
    reference = fla_file("simple_gla/naive.py")["naive_recurrent_simple_gla"]
    return in_interpreter("simple_gla").chunk_simple_gla, reference, fla_args(data, rows=1)


def triton_gla(data):
    reference, args = (
        fla_file("gla/naive.py")["naive_recurrent_gla"],
        fla_args(data, "gk", (K,), rows=1),
    )
    return in_interpreter("gla").fused_recurrent_gla, reference, args


def mlstm(data):
    kernel = import_module("mlstm_kernels.torch.chunkwise").registry["native_autograd"]
    sequence = import_module("mlstm_kernels.torch.recurrent.native_sequence")
    heads = ROWS, HEADS, data.steps
    args = {
        "q": data.keys(*heads, K, time=2),
        "k": data.keys(*heads, K, time=2),
        "v": data.values(*heads, V),
        "i": data.leaf(data.normal(*heads) - 2),
        "f": data.leaf(data.decay_logit(*heads)),
        "return_last_states": True,
        "chunk_size": 16,
    }
    return kernel, sequence.mlstm_recurrent_sequence__native_fw, args


def accelerated_scan(data):
    def stepwise(gates, tokens):
        hs = [torch.zeros_like(tokens[..., 0])]
        for gate, token in zip(gates.unbind(2), tokens.unbind(2), strict=True):
            hs.append(gate * hs[-1] + token)
        return torch.stack(hs[1:], 2)

    shape = ROWS, V, data.steps
    args = data.leaf(data.log_decay(*shape).exp()), data.values(*shape)
    return import_module("accelerated_scan.ref").scan, stepwise, args


def s5(data):
    def stepwise(Lambda_bars, B_bars, C_tilde, D, input_sequence, state):
        ys = []
        for u in input_sequence:
            state = Lambda_bars * state + B_bars @ u.to(state.dtype)
            ys.append((C_tilde @ state).real + D * u)
        return torch.stack(ys), state

    def complex_leaf(*shape):
        return data.leaf(torch.complex(data.normal(*shape), data.normal(*shape)) / 4, torch.cfloat)

    poles = torch.complex(data.log_decay(K), data.uniform(-3, 3, K)).exp()
    weights = data.leaf(poles, torch.cfloat), complex_leaf(K, V), complex_leaf(V, K)
    args = *weights, data.leaf(data.normal(V)), data.values(data.steps, V), complex_leaf(K)
    return import_module("s5.s5_model").apply_ssm, stepwise, args


class CellLoop(torch.nn.LSTM):
    """The same parameters, through the operator of nn.LSTMCell."""

    def forward(self, input, hx):
        state, hs = (hx[0][0], hx[1][0]), []
        for x in input:
            state = torch.lstm_cell(x, state, *self.parameters())
            hs.append(state[0])
        return torch.stack(hs), (state[0][None], state[1][None])


def lstm(data):
    fused, loop = (kind(K, V, dtype=data.dtype) for kind in (torch.nn.LSTM, CellLoop))
    with torch.no_grad():
        fused.bias_ih_l0[V : 2 * V] = data.decay_logit(V)
    loop.load_state_dict(fused.state_dict())
    shape = data.steps, ROWS, K
    x = data.keys(*shape, time=0) if data.kind == "repeated-keys" else data.values(*shape)
    return fused, loop, (x, tuple(data.leaf(data.uniform(-1, 1, 1, ROWS, V)) for _ in "hc"))


def lstm_cell(data):
    fused, loop, args = lstm(data)
    return loop, fused, args


def mamba1(data):
    block = import_module("mambapy.mamba").MambaBlock
    sizes = SimpleNamespace(config=SimpleNamespace(d_inner=V, d_state=K))  # all that they read
    sequence = ROWS, data.steps
    args = (
        data.values(*sequence, V),
        data.leaf(softplus(data.normal(*sequence, V) - 2)),
        data.leaf(10 * data.log_decay(V, K), torch.float),
        # Both forms multiply these by a float state, without a cast.
        *(data.leaf(data.keys(*sequence, K, time=1).detach(), torch.float) for _ in "BC"),
        data.leaf(data.normal(V), torch.float),
    )
    return partial(block.selective_scan, sizes), partial(block.selective_scan_seq, sizes), args


def comba(data):
    file, args = fla_file("comba/naive.py"), fla_args(data, beta=True)
    args["p"] = data.leaf(args["k"].detach() * data.uniform(0, 1, HEADS, 1))
    return file["naive_chunk_comba"], file["naive_recurrent_comba"], args


def triton_rwkv6(data):
    naive = fla_file("rwkv6/recurrent_naive.py")["naive_recurrent_rwkv6"]
    args = fla_args(data, "w", (K,), rows=1)
    args |= {"r": args.pop("q"), "u": data.leaf(data.normal(HEADS, K))}
    return in_interpreter("rwkv6").chunk_rwkv6, heads_first(naive, "r", "k", "v", "w"), args


def triton_gsa(data):
    slots = 16
    args = fla_args(data, gate_shape=(slots,), rows=1)
    args["s"] = data.leaf(-args["g"].detach().expm1())
    args["initial_state"] = (
        data.leaf(data.normal(1, HEADS, K, slots), torch.float),
        data.state(1, HEADS, slots, V),
    )
    return in_interpreter("gsa").chunk_gsa, fla_file("gsa/naive.py")["naive_recurrent_gsa"], args


DEVELOPMENT = {
    "mamba2": Pair(mamba2, ("transformers",)),
    "qwen3-next": Pair(qwen3_next, ("transformers",)),
    "rwkv7": Pair(rwkv7, ("fla", "einops"), (32, 64)),
    "kda": Pair(kda, ("fla", "einops"), (16, 64)),
    "mlstm": Pair(mlstm, ("mlstm_kernels",), (16, 64), narrow=True),
    "accelerated-scan": Pair(accelerated_scan, ("accelerated_scan",), (20, 150)),
    "s5": Pair(s5, ("s5", "scipy")),
    "lstm": Pair(lstm),
    "lstm-cell": Pair(lstm_cell),
    "triton-gated-delta": triton_pair(triton_gated_delta),
    "triton-simple-gla": triton_pair(triton_simple_gla),
    "triton-gla": triton_pair(triton_gla),
    "mamba1": Pair(mamba1, ("mambapy",)),
    "comba": Pair(comba, ("fla", "einops")),
    "triton-rwkv6": triton_pair(triton_rwkv6),
    "triton-gsa": triton_pair(triton_gsa),
}
