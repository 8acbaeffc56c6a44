"""Four pairs on which no rule of the verdict was tuned."""

import torch

from benchmarks.functions.pairs import (
    HEADS,
    ROWS,
    K,
    Pair,
    V,
    fla_args,
    fla_file,
    heads_first,
    in_interpreter,
    triton_pair,
)


def momentum_delta(data):
    file = fla_file("momentum_delta_rule/naive.py")
    args, heads = fla_args(data, "log_alpha", beta=True), (ROWS, data.steps, HEADS)
    args |= {
        "log_mu": data.leaf(data.log_decay(*heads) - 1, torch.float),
        "p": data.leaf(args["k"].detach() * args["log_alpha"].detach().exp()[..., None]),
        "eta": data.rate(*heads),
        "initial_S": args.pop("initial_state"),
        "initial_M": data.state(ROWS, HEADS, K, V),
    }
    return file["chunk_momentum_delta_rule_ref"], file["recurrent_momentum_delta_rule_ref"], args


def gdn2(data):
    file, heads = fla_file("gdn2/naive.py"), (ROWS, data.steps, HEADS)
    args = fla_args(data, gate_shape=(K,), beta=True)
    del args["beta"]
    args |= {"b": data.rate(*heads, K), "w": data.rate(*heads, V)}
    return file["naive_chunk_gdn2"], file["naive_recurrent_gdn2"], args


def triton_hgrn(data):
    args = {
        "x": data.values(ROWS, data.steps, V),
        "g": data.leaf(data.log_decay(ROWS, data.steps, V), torch.float),
        "initial_state": data.state(ROWS, V),
        "output_final_state": True,
    }
    reference = fla_file("hgrn/naive.py")["naive_recurrent_hgrn"]
    return in_interpreter("hgrn").fused_recurrent_hgrn, reference, args


def triton_delta(data):
    naive = fla_file("delta_rule/naive.py")["delta_rule_recurrence"]
    args = fla_args(data, gate="", beta=True, rows=1)
    reference = heads_first(naive, "q", "k", "v", "beta")
    return in_interpreter("delta_rule").fused_recurrent_delta_rule, reference, args


HELD_OUT = {
    "momentum-delta": Pair(momentum_delta, ("fla", "einops")),
    "gdn2": Pair(gdn2, ("fla", "einops")),
    # It returns its state in the data type, where its reference has float. Undeclared, that fails.
    "triton-hgrn": triton_pair(triton_hgrn)._replace(narrow=True),
    "triton-delta": triton_pair(triton_delta),
}
