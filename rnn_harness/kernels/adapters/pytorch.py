"""PyTorch's RNN, LSTM and GRU modules as a kernel."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...data.conventions import TORCH_GATES, TORCH_PARAMETERS, TORCH_PROJECTION, reorder
from ...spec.errors import BadInput
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name, Role, having, trace_suffixes
from ..interface import Kernel
from ..support import Support
from . import pytorch_int8
from .runtime_form import USUAL_OPTIONS, run_plain

_TYPES = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}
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
    try:
        torch.zeros(1, device=name).cpu()
    except Exception as problem:  # its type depends on the device and the build
        reason = str(problem).partition("\n")[0]
        raise BadInput(f"--kernel torch:{name}: PyTorch cannot use that device: {reason}") from None
    kernel = partial(run_plain, SUPPORT, partial(_run, name))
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


def _run(device: str, layer: Layer, inputs: Arrays) -> Arrays:
    _require_possible(device, layer, inputs)
    # cuDNN uses TF32 unless told not to, so allow it only where it was declared.
    torch.backends.cudnn.allow_tf32 = layer.operand_type == "tf32"
    backward = layer.phase != "fwd"

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(device, _TYPES[layer.data_type])

    def array(value: torch.Tensor) -> Array:
        return np.asarray(value.detach().float().cpu().numpy())

    module, parameters = _module(layer, inputs, device)
    shapes = {final.slot.stem: final.shape for final in having(layer, Role.FINAL).values()}
    leaves = {"x": tensor(inputs["x"])}
    leaves |= {f"{s}0": tensor(inputs.get(f"{s}0", np.zeros(shapes[s]))) for s in layer.states}
    with torch.set_grad_enabled(backward):
        x, *states = (leaf.requires_grad_(backward) for leaf in leaves.values())
        lengths = inputs.get("lengths")
        stacked = [state.reshape(-1, *state.shape[-2:]) for state in states]
        h, finals = _forward(module, layer, x, stacked, lengths)
        results = {"h": h}
        for state, final in zip(layer.states, finals, strict=True):
            results[f"{state}_last"] = final.reshape(shapes[state])
        # A quantiser can be replayed only on the h of every level, which a stack does not show.
        for levels, suffix in enumerate(trace_suffixes(layer)[:-1] if layer.int8 else (), 1):
            lower = pytorch_int8.module_of(layer, inputs, levels)
            own = [state[: levels * layer.directions] for state in stacked]
            results["h" + suffix] = _forward(lower, layer, x, own, lengths)[0]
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
            gradient = reorder(gradient.T, *reversed(_gate_orders(layer, name)))
        outputs[f"d{name}"] = gradient
    return outputs


def _gate_orders(layer: Layer, parameter: str) -> tuple[Sequence[str], Sequence[str]]:
    """The order of a parameter's gate blocks: ours, and PyTorch's."""
    if Name.parse(parameter).stem in TORCH_PROJECTION:
        return (), ()
    return layer.cell_order, TORCH_GATES[layer.cell]


def _module(layer: Layer, inputs: Arrays, device: str) -> tuple[Any, dict[str, torch.Tensor]]:
    """The module, and its parameters under our names. A bias that we lack stays zero."""
    if layer.int8:
        return pytorch_int8.module_of(layer, inputs, layer.num_layers), {}
    module = getattr(torch.nn, layer.cell.upper())(
        layer.input_size,
        layer.output_size,
        num_layers=layer.num_layers,
        bias="b" in inputs or "b_h" in inputs,
        bidirectional=layer.bidirectional,
        batch_first=layer.batch_first,
        device=device,
        dtype=_TYPES[layer.data_type],
        **({"nonlinearity": layer.activation} if "activation" in SUPPORT.cells[layer.cell] else {}),
        **({"proj_size": layer.projection_size} if layer.projection_size else {}),
    )
    parameters = {}
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
        for name, ours in having(layer, Role.PARAMETER).items():
            stem = (TORCH_PARAMETERS | TORCH_PROJECTION)[ours.stem]
            parameters[name] = getattr(module, str(Name(stem, ours.level, ours.reverse)))
            weights = reorder(inputs[name], *_gate_orders(layer, name))
            parameters[name].copy_(torch.from_numpy(weights.T))
    return module, parameters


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
