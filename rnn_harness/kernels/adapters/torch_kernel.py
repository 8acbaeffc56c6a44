"""Any PyTorch function as a kernel, with its gradients from autograd."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from ...data.layouts import with_strides
from ...spec.errors import BadInput
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Role, Tensor, having, inputs_of, outputs_of, type_of
from ..interface import from_torch, require_unchanged

Tensors = dict[str, torch.Tensor]
Forward = Callable[[Layer, Tensors], Mapping[str, Any]]

TYPES = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}


class TorchKernel:
    def __init__(self, forward: Forward, device: Any = "cpu") -> None:
        try:
            torch.zeros(1, device=device).cpu()
        except Exception as problem:  # its type depends on the device and the build
            reason = str(problem).partition("\n")[0]
            raise BadInput(f"PyTorch cannot use that device, {device}: {reason}") from None
        self.forward, self.device = forward, device
        self.options = getattr(forward, "options", ())

    def __call__(self, layer: Layer, inputs: Arrays) -> Any:
        wanted = {name: kind for name, kind in outputs_of(layer).items() if kind.backward}
        required = {name for name, kind in wanted.items() if kind.required}
        # Autograd needs a tensor for each gradient, even for that of an omitted state.
        zeros = {name: a for name, a in zero_states(layer).items() if f"d{name}" in required}
        tensors = self._tensors(layer, zeros | inputs)
        seeds = {name: tensors[seed] for name, seed in _seeds(layer).items() if seed in tensors}
        leaves = {f"d{n}": t.requires_grad_() for n, t in tensors.items() if f"d{n}" in wanted}
        before = {name: from_torch(tensor).copy() for name, tensor in tensors.items()}
        with torch.set_grad_enabled(bool(leaves)):
            operands = {n: t for n, t in tensors.items() if n not in _seeds(layer).values()}
            results = self.forward(layer, operands)
            if not isinstance(results, Mapping):
                return results  # which is reported as for any kernel
            _backward(layer, results, seeds)
        require_unchanged(before, {name: from_torch(tensor) for name, tensor in tensors.items()})
        gradients = {
            n: torch.zeros_like(t) if t.grad is None else t.grad for n, t in leaves.items()
        }
        outputs = gradients | {name: value for name, value in results.items() if value is not None}
        return {n: from_torch(v) if n in outputs_of(layer) else v for n, v in outputs.items()}

    def _tensors(self, layer: Layer, inputs: Arrays) -> Tensors:
        """Each input in its own type. Lengths, and the integers of int8, keep theirs."""
        kinds = {**inputs_of(layer), **_initial_states(layer)}
        types = {name: TYPES.get(type_of(layer, kind)) for name, kind in kinds.items()}
        return {name: _tensor(a, types.get(name), self.device) for name, a in inputs.items()}


def _initial_states(layer: Layer) -> dict[str, Tensor]:
    """Omitted ones too. Each has the shape and the type of its final state."""
    return {Role.INITIAL.stem(final.slot): final for final in having(layer, Role.FINAL).values()}


def zero_states(layer: Layer) -> Arrays:
    return {name: np.zeros(kind.shape, np.float32) for name, kind in _initial_states(layer).items()}


def _tensor(array: Array, dtype: Any, device: Any) -> torch.Tensor:
    """A copy with the array's strides. `Tensor.to` would close its gaps, and hide a misreading."""
    if array.flags.c_contiguous or min(array.strides) < 0:
        return torch.from_numpy(array.copy()).to(device, dtype)
    strides = [stride // array.itemsize for stride in array.strides]
    reach = max(int(np.dot(strides, array.shape)), array.size)
    buffer = as_strided(with_strides(array, array.strides), (reach,), (array.itemsize,))
    return torch.from_numpy(buffer).to(device, dtype).as_strided(array.shape, strides).detach()


def _seeds(layer: Layer) -> dict[str, str]:
    """The name of each result's incoming gradient."""
    results = having(layer, Role.OUTPUT) | having(layer, Role.FINAL)
    return {name: kind.role.stem(kind.slot, gradient=True) for name, kind in results.items()}


def _backward(layer: Layer, results: Mapping[str, Any], seeds: Tensors) -> None:
    """Leaves out a required result that is missing or misshapen, which fails under its own name."""
    roots = []
    for name, seed in seeds.items():
        result = results.get(name)
        if result is None and not outputs_of(layer)[name].required:
            raise NotImplementedError(f"this kernel returns no {name}, so it cannot take d{name}")
        if isinstance(result, torch.Tensor) and result.requires_grad and result.shape == seed.shape:
            roots.append((result, seed.to(result.device, result.dtype)))
    if roots:
        torch.autograd.backward(*zip(*roots, strict=True))
