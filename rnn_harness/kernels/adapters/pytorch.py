"""PyTorch's RNN, LSTM and GRU modules as a kernel."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...spec.errors import BadInput
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, state_shape, suffixes
from ..interface import Kernel
from .layouts import TORCH_GATES, refuse, reorder, run_plain, torch_suffix

_TYPES = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}
_PARAMETERS = {"w_x": "weight_ih", "w_h": "weight_hh", "b": "bias_ih", "b_h": "bias_hh"}


def on_device(name: str) -> Kernel:
    try:
        torch.zeros(1, device=name).cpu()
    except Exception as problem:  # its type depends on the device and the build
        reason = str(problem).partition("\n")[0]
        raise BadInput(f"--kernel torch:{name}: PyTorch cannot use that device: {reason}") from None
    return partial(run_plain, partial(_run, name))


def _run(device: str, layer: Layer, inputs: Arrays) -> Arrays:
    gated = layer.cell != "rnn"
    refuse("PyTorch", {
        "--nonlinearity-type tanh or relu": not gated and layer.activation not in ("tanh", "relu"),
        "--activation tanh": gated and layer.activation != "tanh",
        "--recurrent-activation sigmoid": gated and layer.recurrent_activation != "sigmoid",
        "--reset-after true": layer.cell == "gru" and not layer.reset_after,
        "--origin-mode true": not layer.origin_mode,
        "--with-attention false": layer.with_attention,
    })  # fmt: skip
    # cuDNN uses TF32 unless told not to, so allow it only where it was declared.
    torch.backends.cudnn.allow_tf32 = layer.operand_type == "tf32"
    backward = layer.phase != "fwd"

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(device, _TYPES[layer.data_type])

    def array(value: torch.Tensor) -> Array:
        return np.asarray(value.detach().float().cpu().numpy())

    module, parameters = _module(layer, inputs, device)
    stacked = (-1, layer.batch_size, layer.output_size)
    absent = np.zeros(state_shape(layer), np.float32)
    leaves = {"x": tensor(inputs["x"])}
    leaves |= {f"{s}0": tensor(inputs.get(f"{s}0", absent)) for s in layer.states}
    with torch.set_grad_enabled(backward):
        x, *states = (leaf.requires_grad_(backward) for leaf in leaves.values())
        lengths = inputs.get("lengths")
        h, finals = _forward(module, layer, x, [s.reshape(stacked) for s in states], lengths)
        results = {"h": h}
        results |= {
            f"{s}_last": f.reshape(absent.shape) for s, f in zip(layer.states, finals, strict=True)
        }
    outputs = {name: array(value) for name, value in results.items()}
    if not backward:
        return outputs

    seeds = {name: inputs.get("dy" if name == "h" else f"d{name}") for name in results}
    roots = [(results[name], tensor(seed)) for name, seed in seeds.items() if seed is not None]
    if roots := [(result, seed) for result, seed in roots if result.requires_grad]:
        torch.autograd.backward([result for result, _ in roots], [seed for _, seed in roots])
    for name, leaf in (leaves | parameters).items():
        gradient = array(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)
        if name in parameters:
            gradient = reorder(gradient.T, TORCH_GATES[layer.cell], layer.cell_order)
        outputs[f"d{name}"] = gradient
    return outputs


def _module(layer: Layer, inputs: Arrays, device: str) -> tuple[Any, dict[str, torch.Tensor]]:
    """The module, and its parameters under our names. A bias that we lack stays zero."""
    module = getattr(torch.nn, layer.cell.upper())(
        layer.input_size,
        layer.output_size,
        num_layers=layer.num_layers,
        bias="b" in inputs or "b_h" in inputs,
        bidirectional=layer.bidirectional,
        device=device,
        dtype=_TYPES[layer.data_type],
        **({"nonlinearity": layer.activation} if layer.cell == "rnn" else {}),
    )
    parameters = {}
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
        for suffix in suffixes(layer):
            for ours, theirs in _PARAMETERS.items():
                if ours + suffix in inputs:
                    weights = reorder(
                        inputs[ours + suffix], layer.cell_order, TORCH_GATES[layer.cell]
                    )
                    parameters[ours + suffix] = getattr(module, theirs + torch_suffix(suffix))
                    parameters[ours + suffix].copy_(torch.from_numpy(weights.T))
    return module, parameters


def _forward(
    module: Any, layer: Layer, x: torch.Tensor, states: list[torch.Tensor], lengths: Array | None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    def call(sequence: Any, initial: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
        output, final = module(sequence, tuple(initial) if layer.cell == "lstm" else initial[0])
        return output, list(final) if layer.cell == "lstm" else [final]

    def turned(sequence: torch.Tensor) -> torch.Tensor:
        """PyTorch runs backwards only as half of a pair, so turn each row's valid steps round."""
        if not layer.reverse:
            return sequence
        time, ends = np.arange(len(x))[:, None], len(x) if lengths is None else lengths
        return sequence[np.where(time < ends, ends - 1 - time, time), np.arange(layer.batch_size)]

    if lengths is None:
        h, finals = call(turned(x), states)
        return turned(h), finals
    # PyTorch refuses a row of length 0, so those rows stay out and keep their state.
    h = x.new_zeros(len(x), layer.batch_size, layer.directions * layer.output_size)
    if not lengths.any():
        return h, states
    rows = torch.as_tensor(np.flatnonzero(lengths), device=x.device)
    ends = torch.as_tensor(lengths[lengths > 0])
    packed = pack_padded_sequence(turned(x)[:, rows], ends, enforce_sorted=False)
    output, finals = call(packed, [state[:, rows] for state in states])
    h = h.index_copy(1, rows, pad_packed_sequence(output, total_length=len(x))[0])
    return turned(h), [s.index_copy(1, rows, f) for s, f in zip(states, finals, strict=True)]
