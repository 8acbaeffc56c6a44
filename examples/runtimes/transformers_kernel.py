"""transformers' gated delta rule, from Qwen3-Next: `run` is chunked, and `recurrent` a step loop.

`pip install transformers torch`. The gradients are autograd's.
"""

from functools import partial

from transformers.models.qwen3_next import modeling_qwen3_next as qwen

from rnn_harness import torch_kernel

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

    def turned(sequence):
        return sequence if layer.batch_first else sequence.transpose(0, 1)

    q, k, v, g, beta = (turned(inputs[name]) for name in ("q", "k", "v", "g", "beta"))
    y, last = rule(
        q, k, v, g.float(), beta, initial_state=inputs.get("s0"), output_final_state=True
    )
    return {"y": turned(y), "s_last": last}


@torch_kernel
def run(layer, inputs):
    return run_with(partial(CHUNKED, chunk_size=layer.chunk_size), layer, inputs)


@torch_kernel
def recurrent(layer, inputs):
    return run_with(RECURRENT, layer, inputs)


run.options = recurrent.options = ("batch-first",)
