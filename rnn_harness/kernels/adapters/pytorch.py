"""PyTorch's RNN, LSTM and GRU modules as a kernel."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...data.conventions import TORCH_GATES, TORCH_PARAMETERS, reorder
from ...spec.errors import BadInput
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name, Role, having
from ..interface import Kernel
from ..support import Support
from .plain import USUAL_OPTIONS, run_plain

_TYPES = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}
SUPPORT = Support(
    "PyTorch",
    (*USUAL_OPTIONS, "data_type", "phase"),
    {"rnn": {"activation": ("tanh", "relu")}, "lstm": {}, "gru": {"reset_after": (True,)}},
)


def on_device(name: str) -> Kernel:
    try:
        torch.zeros(1, device=name).cpu()
    except Exception as problem:  # its type depends on the device and the build
        reason = str(problem).partition("\n")[0]
        raise BadInput(f"--kernel torch:{name}: PyTorch cannot use that device: {reason}") from None
    return partial(run_plain, SUPPORT, partial(_run, name))


def _run(device: str, layer: Layer, inputs: Arrays) -> Arrays:
    # cuDNN uses TF32 unless told not to, so allow it only where it was declared.
    torch.backends.cudnn.allow_tf32 = layer.operand_type == "tf32"
    backward = layer.phase != "fwd"

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(device, _TYPES[layer.data_type])

    def array(value: torch.Tensor) -> Array:
        return np.asarray(value.detach().float().cpu().numpy())

    module, parameters = _module(layer, inputs, device)
    stacked = (-1, layer.batch_size, layer.output_size)
    absent = np.zeros(having(layer, Role.FINAL)["h_last"].shape, np.float32)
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
        **({"nonlinearity": layer.activation} if "activation" in SUPPORT.cells[layer.cell] else {}),
    )
    parameters = {}
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
        for name, ours in having(layer, Role.PARAMETER).items():
            theirs = Name(TORCH_PARAMETERS[ours.stem], ours.level, ours.reverse)
            parameters[name] = getattr(module, str(theirs))
            weights = reorder(inputs[name], layer.cell_order, TORCH_GATES[layer.cell])
            parameters[name].copy_(torch.from_numpy(weights.T))
    return module, parameters


def _forward(
    module: Any, layer: Layer, x: torch.Tensor, states: list[torch.Tensor], lengths: Array | None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    def call(sequence: Any, initial: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
        output, final = module(sequence, tuple(initial) if len(states) > 1 else initial[0])
        return output, list(final) if len(states) > 1 else [final]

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
