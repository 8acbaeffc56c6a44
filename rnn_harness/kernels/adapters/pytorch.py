"""PyTorch's RNN, LSTM and GRU modules as a kernel."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...data.conventions import TORCH_GATES, TORCH_PARAMETERS, TORCH_PROJECTION
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name, Role, having, trace_suffixes
from ..interface import Kernel, from_torch
from ..support import Support
from . import pytorch_int8
from .runtime_form import USUAL_OPTIONS, run_plain
from .torch_kernel import TYPES, Tensors, TorchKernel, zero_states

_INT8 = {"int8": (None, "torch")}
SUPPORT = Support(
    "PyTorch",
    (*USUAL_OPTIONS, "phase", "projection_size"),
    {
        "rnn": {"activation": ("tanh", "relu")},
        "lstm": _INT8,
        "gru": {"reset_after": (True,), **_INT8},
    },
)


def on_device(name: str) -> Kernel:
    kernel = partial(run_plain, SUPPORT, partial(_run, TorchKernel(_results, name)))
    kernel.options = SUPPORT.opt_ins  # type: ignore[attr-defined]
    return kernel


def _require_possible(device: str, layer: Layer, inputs: Arrays) -> None:
    if layer.int8 and torch.device(device).type != "cpu":
        raise NotImplementedError("PyTorch has --int8 only on the CPU; use --kernel torch")
    if layer.int8 and layer.reverse:
        raise NotImplementedError("PyTorch's --int8 has no --reverse; use --bidirectional")
    if layer.projection_size >= layer.output_size:
        raise NotImplementedError("PyTorch needs a --projection-size below --output-size")
    if layer.empty_rows == "zero" and not np.all(inputs.get("lengths", 1)):
        raise NotImplementedError("PyTorch refuses a row of length 0, so it zeroes no such state")


def _run(kernel: TorchKernel, layer: Layer, inputs: Arrays) -> Any:
    _require_possible(kernel.device, layer, inputs)
    # cuDNN uses TF32 unless told not to, so allow it only where it was declared.
    torch.backends.cudnn.allow_tf32 = layer.operand_type == "tf32"
    return kernel(layer, zero_states(layer) | inputs)


def _results(layer: Layer, inputs: Tensors) -> Tensors:
    x, lengths = inputs["x"], from_torch(inputs.get("lengths"))
    states = [inputs[f"{state}0"] for state in layer.states]
    stacked = [state.reshape(-1, *state.shape[-2:]) for state in states]
    h, finals = _forward(_module(layer, inputs, layer.num_layers), layer, x, stacked, lengths)
    results = {"h": h}
    for name, initial, final in zip(layer.states, states, finals, strict=True):
        results[f"{name}_last"] = final.reshape(initial.shape)
    # A quantiser can be replayed only on the h of every level, which a stack does not show.
    for levels, suffix in enumerate(trace_suffixes(layer)[:-1] if layer.int8 else (), 1):
        own = [state[: levels * layer.directions] for state in stacked]
        results["h" + suffix] = _forward(_module(layer, inputs, levels), layer, x, own, lengths)[0]
    return results


def _module(layer: Layer, inputs: Tensors, levels: int) -> Any:
    """The lowest levels, as a function of the sequence and the states. A bias we lack is zero."""
    if layer.int8:
        return pytorch_int8.module_of(layer, {n: from_torch(t) for n, t in inputs.items()}, levels)
    module = getattr(torch.nn, layer.cell.upper())(
        layer.input_size,
        layer.output_size,
        num_layers=levels,
        bias="b" in inputs or "b_h" in inputs,
        bidirectional=layer.bidirectional,
        batch_first=layer.batch_first,
        device="meta",
        dtype=TYPES[layer.data_type],
        **({"nonlinearity": layer.activation} if "activation" in SUPPORT.cells[layer.cell] else {}),
        **({"proj_size": layer.projection_size} if layer.projection_size else {}),
    )
    parameters = {name: inputs["x"].new_zeros(p.shape) for name, p in module.named_parameters()}
    for name, ours in having(layer, Role.PARAMETER).items():
        weights, gates = inputs[name].t(), TORCH_GATES[layer.cell]
        if gates and ours.stem not in TORCH_PROJECTION:
            blocks = dict(zip(layer.cell_order, weights.chunk(len(gates)), strict=True))
            weights = torch.cat([blocks[gate] for gate in gates])
        stem = (TORCH_PARAMETERS | TORCH_PROJECTION)[ours.stem]
        # A copy, since cuDNN moves the weights into one buffer, in place.
        copy = weights.clone(memory_format=torch.contiguous_format)
        parameters[str(Name(stem, ours.level, ours.reverse))] = copy
    return lambda *operands: torch.func.functional_call(module, parameters, operands)


def _forward(
    module: Any, layer: Layer, x: torch.Tensor, states: list[torch.Tensor], lengths: Array | None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    steps, row_axis = layer.sequence_size, 0 if layer.batch_first else 1

    def call(sequence: Any, initial: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
        output, final = module(sequence, tuple(initial) if len(states) > 1 else initial[0])
        return output, list(final) if len(states) > 1 else [final]

    def turned(sequence: torch.Tensor) -> torch.Tensor:
        """PyTorch runs backwards only as half of a pair, so turn each row's valid steps round."""
        if not layer.reverse:
            return sequence
        time, ends = np.arange(steps)[:, None], steps if lengths is None else lengths
        source, rows = np.where(time < ends, ends - 1 - time, time), np.arange(layer.batch_size)
        return sequence[rows[:, None], source.T] if layer.batch_first else sequence[source, rows]

    if lengths is None:
        h, finals = call(turned(x), states)
        return turned(h), finals
    # PyTorch refuses a row of length 0, so those rows stay out and keep their state.
    h = x.new_zeros(*x.shape[:2], layer.directions * states[0].shape[-1])
    if not lengths.any():
        return h, states
    rows = torch.as_tensor(np.flatnonzero(lengths), device=x.device)
    ends = torch.as_tensor(lengths[lengths > 0])
    padded = turned(x).index_select(row_axis, rows)
    packed = pack_padded_sequence(padded, ends, layer.batch_first, enforce_sorted=False)
    output, finals = call(packed, [state[:, rows] for state in states])
    padded, _ = pad_packed_sequence(output, layer.batch_first, total_length=steps)
    h = h.index_copy(row_axis, rows, padded)
    return turned(h), [s.index_copy(1, rows, f) for s, f in zip(states, finals, strict=True)]
