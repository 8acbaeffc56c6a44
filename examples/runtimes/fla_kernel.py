"""flash-linear-attention's Triton kernels: `run` is chunked, and `recurrent` the fused loop.

`pip install fla-core torch triton`. Without a GPU they run in Triton's interpreter, at seconds a
call. On a GPU, the chunked kernels multiply float as TF32: declare `--operand-type tf32`. Raise
`--timeout` there too, since the first call at each shape compiles and tunes.
"""

import os
import sys
from functools import partial
from importlib import import_module

import torch

from rnn_harness import torch_kernel

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
OPERATORS = {
    ("linear", "head"): "linear_attn",
    ("gated", "head"): "simple_gla",
    ("gated", "key"): "gla",
    ("delta", "head"): "delta_rule",
    ("gated_delta", "head"): "gated_delta_rule",
    ("gated_delta", "key"): "kda",
}
CHUNK_SIZE = 64
WIDEST_KEYS = 256  # the chunked delta rules assert it


class Counter(int):
    """The interpreter's loop counters are plain ints, and the kernels cast them."""

    def to(self, dtype):
        return self


def import_operators():
    return {name: import_module(f"fla.ops.{name}") for name in OPERATORS.values()}


def import_interpreted():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import InterpreterBuilder

    def keep_first_config(self, *args, construct=Autotuner.__init__, **kwargs):
        construct(self, *args, **kwargs)
        self.configs = self.configs[:1]  # choosing among them needs a GPU

    def load(self, pointers, mask, *args, masked=InterpreterBuilder.create_masked_load, **kwargs):
        mask.data = mask.data.astype(bool)  # a broadcast comparison of scalars is left as integers
        return masked(self, pointers, mask, *args, **kwargs)

    Autotuner.__init__ = keep_first_config
    InterpreterBuilder.create_masked_load = load
    modules = import_operators()
    for name, module in list(sys.modules.items()):
        if name.startswith("fla.ops."):
            module.range = lambda *bounds: map(Counter, range(*bounds))
    return modules


MODULES = import_operators() if ON_GPU else import_interpreted()


def require(form, operator, layer):
    chunked, gated_delta = form == "chunk", layer.update_rule == "gated_delta"
    scalar_backward = chunked and operator in ("linear_attn", "simple_gla") and layer.phase != "fwd"
    narrow, odd = layer.data_type != "float", layer.key_size % 2 or layer.value_size % 2
    needs = {
        "a GPU for bfloat16": ON_GPU or layer.data_type != "bfloat16",
        "--state-type float": layer.state_type == "float",
        "--empty-rows keep": layer.empty_rows == "keep",
        "--query-heads as --heads": layer.query_heads == layer.heads,
        "--value-heads as --heads": layer.value_heads == layer.heads or gated_delta,
        f"a --chunk-size of {CHUNK_SIZE} or more": not chunked or layer.chunk_size >= CHUNK_SIZE,
        f"a --key-size of {WIDEST_KEYS} or less": layer.key_size <= WIDEST_KEYS
        or not (chunked and "delta" in layer.update_rule),
        "an even --key-size and --value-size": not (scalar_backward and narrow and odd),
        "--phase fwd": chunked or not gated_delta or layer.phase == "fwd",
        "a 16-bit --data-type": (form, operator, layer.data_type)
        != ("chunk", "delta_rule", "float"),
        "a row that is not empty": any(layer.lengths),
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise NotImplementedError(f"{form}_{operator} needs {unmet[0]}")


def run_form(form, layer, inputs):
    if layer.cell != "linear-attention":
        raise NotImplementedError(f"this kernel has no {layer.cell}")
    decay = layer.decay if "g" in inputs else "head"
    operator = OPERATORS[layer.update_rule, decay]
    require(form, operator, layer)

    # The kernels take (B, S, ...), or all valid steps as one row that cu_seqlens cuts up.
    offsets, valid = inputs.get("offsets"), None
    if "lengths" in inputs:
        offsets = torch.nn.functional.pad(inputs["lengths"].cumsum(0), (1, 0))
        valid = torch.arange(layer.sequence_size, device=DEVICE) < inputs["lengths"][:, None]

    def theirs(sequence):
        if layer.packed:
            return sequence[None]
        rows = sequence if layer.batch_first else sequence.transpose(0, 1)
        return rows.contiguous() if valid is None else rows[valid][None]

    def ours(sequence):
        if layer.packed:
            return sequence[0]
        if valid is not None:
            steps, sequence = sequence[0], sequence.new_zeros(*valid.shape, *sequence.shape[2:])
            sequence[valid] = steps
        return sequence if layer.batch_first else sequence.transpose(0, 1)

    y, last = getattr(MODULES[operator], f"{form}_{operator}")(
        *(theirs(inputs[name]) for name in "qkv"),
        *([theirs(inputs["g"].float())] if "g" in inputs else []),
        **({"beta": theirs(inputs["beta"])} if "beta" in inputs else {}),
        **({"normalize": False} if operator == "linear_attn" else {}),
        initial_state=inputs.get("s0"),
        output_final_state=True,
        cu_seqlens=None if offsets is None else offsets.long(),
    )
    return {"y": ours(y), "s_last": last}


run = torch_kernel(partial(run_form, "chunk"), DEVICE)
recurrent = torch_kernel(partial(run_form, "fused_recurrent"), DEVICE)
run.options = recurrent.options = ("batch-first",)
