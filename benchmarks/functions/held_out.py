"""Four pairs that were chosen only after the verdict's rules were final."""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import torch
from torch.nn.functional import softplus

from benchmarks.functions.pairs import (
    HEADS,
    ROWS,
    K,
    Pair,
    V,
    fla_args,
    fla_file,
    in_interpreter,
    triton_pair,
)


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

    def heads_first(r, k, v, w, u, **options):
        y, state = naive(*(each.transpose(1, 2) for each in (r, k, v, w)), u, **options)
        return y.transpose(1, 2), state

    args = fla_args(data, "w", (K,), rows=1)
    args |= {"r": args.pop("q"), "u": data.leaf(data.normal(HEADS, K))}
    return in_interpreter("rwkv6").chunk_rwkv6, heads_first, args


def triton_gsa(data):
    slots = 16
    args = fla_args(data, gate_shape=(slots,), rows=1)
    args["s"] = data.leaf(-args["g"].detach().expm1())
    args["initial_state"] = (
        data.leaf(data.normal(1, HEADS, K, slots), torch.float),
        data.state(1, HEADS, slots, V),
    )
    return in_interpreter("gsa").chunk_gsa, fla_file("gsa/naive.py")["naive_recurrent_gsa"], args


HELD_OUT = {
    "mamba1": Pair(mamba1, ("mambapy",)),
    "comba": Pair(comba, ("fla", "einops")),
    "triton-rwkv6": triton_pair(triton_rwkv6),
    "triton-gsa": triton_pair(triton_gsa),
}
