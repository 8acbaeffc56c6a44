"""transformers' gated delta rule, from Qwen3-Next: `run` is chunked, and `recurrent` a step loop.

`pip install transformers torch`. The gradients are autograd's.
"""

from functools import partial

import numpy as np
import torch
from transformers.models.qwen3_next import modeling_qwen3_next as qwen

TYPES = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}
# On CPU tensors these run their own PyTorch code, even where flash-linear-attention is installed.
CHUNKED = qwen.torch_chunk_gated_delta_rule
RECURRENT = qwen.torch_recurrent_gated_delta_rule


def require(layer):
    needs = {
        "linear-attention": layer.cell == "linear-attention",
        "--update-rule gated_delta": layer.update_rule == "gated_delta",
        "--decay head": layer.decay == "head",
        "heads that are not shared": layer.query_heads == layer.value_heads,
        "rows of full length": not layer.has_lengths,
        "no --packed": not layer.packed,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise NotImplementedError(f"this kernel needs {unmet[0]}")


def run_with(rule, layer, inputs):
    require(layer)

    def tensor(name):
        dtype = torch.float32 if name in ("g", "s0", "ds_last") else TYPES[layer.data_type]
        return torch.tensor(np.ascontiguousarray(inputs[name]), dtype=dtype)

    def turned(sequence):
        return sequence if layer.batch_first else sequence.transpose(0, 1)

    backward, names = layer.phase != "fwd", ("q", "k", "v", "g", "beta")
    leaves = {n: tensor(n).requires_grad_(backward) for n in (*names, "s0") if n in inputs}
    y, last = rule(
        *(turned(leaves[name]) for name in names),
        initial_state=leaves.get("s0"),
        output_final_state=True,
    )
    results = {"y": turned(y), "s_last": last}
    if backward:
        seeds = {name: tensor(f"d{name}") for name in results if f"d{name}" in inputs}
        seeds.setdefault("y", torch.zeros_like(results["y"]))
        torch.autograd.backward([results[name] for name in seeds], list(seeds.values()))
        results |= {f"d{name}": leaf.grad for name, leaf in leaves.items()}
    return {name: result.detach().float().numpy() for name, result in results.items()}


def run(layer, inputs):
    return run_with(partial(CHUNKED, chunk_size=layer.chunk_size), layer, inputs)


def recurrent(layer, inputs):
    return run_with(RECURRENT, layer, inputs)


run.options = recurrent.options = ("batch-first",)
