"""What a call gave, under the names by which it is judged, and whether it has the right form."""

from collections.abc import Mapping
from inspect import ismethod
from typing import Any

import numpy as np
import torch

from ..spec.findings import Finding, KernelFailure
from ..spec.tensors import Array
from ..spec.words import shortened
from .arguments import Tensor, Tensors
from .calls import Call
from .operators import TYPE_NAMES, limits_of


def gradient_name(call: Call, source: str) -> str:
    """As dq for q, unless an argument has that name."""
    return f"{source}.grad" if f"d{source}" in call.originals else f"d{source}"


def results_of(call: Call, reference: Call, pairs: Mapping[str, str]) -> Tensors:
    """The outputs, what the arguments hold afterwards, and the gradients, by the reference's names.

    `pairs` has the call's own names. A gradient that does not arrive is zero.
    """
    results = {name: value for name, value in call.outputs.items() if torch.is_tensor(value)}
    held = call.held()
    added = {name: name for name in held if name not in call.originals}
    results |= {name: held[own] for name, own in (added | dict(pairs)).items() if own in held}
    for source in (source for source in reference.gradients if source in pairs):
        gradient = call.gradients.get(pairs[source])
        if gradient is None:
            gradient = torch.zeros_like(reference.originals[source], requires_grad=False)
        results[gradient_name(reference, source)] = gradient
    return results


def array_of(tensor: Tensor) -> Array:
    """With at least one axis, and a complex number's parts on a last one. No bits are lost."""
    tensor = tensor.detach().cpu().resolve_conj()
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return np.atleast_1d(tensor.numpy(force=True))


def same_bits(a: Array, b: Array) -> Array:
    if a.dtype != b.dtype or a.dtype.kind != "f":
        return np.asarray(a == b)
    return np.asarray(a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}"))


def type_name(dtype: Any) -> str:
    return TYPE_NAMES.get(dtype) or str(dtype).removeprefix("torch.")


def require_same_outputs(call: Call, reference: Call) -> None:
    """Fails a kernel that returns other things than the reference, or nests them otherwise."""
    ours, theirs = (
        {name: "" if torch.is_tensor(value) else repr(value)[:40] for name, value in each.items()}
        for each in (reference.outputs, call.outputs)
    )
    if ours.keys() != theirs.keys() or any(bool(ours[n]) != bool(theirs[n]) for n in ours):
        wanted, found = ([f"{n} = {v}" if v else n for n, v in d.items()] for d in (ours, theirs))
        raise KernelFailure(Finding("other-results", found=_some(found), wanted=_some(wanted)))


def require_same_plain_values(call: Call, reference: Call) -> None:
    """Fails a kernel that leaves another value where there is no tensor, as in a cache's length."""
    found = call.leaves()
    for name, value in reference.leaves().items():
        unset = value is None and name not in reference.outputs
        if not (unset or torch.is_tensor(value) or is_opaque(value)):
            ours, theirs = (_as_python(each) for each in (value, found.get(name)))
            if not (ours == theirs or repr(ours) == repr(theirs)):  # NaN is only spelt alike
                wanted, other = shortened(repr(ours)), shortened(repr(theirs))
                raise KernelFailure(Finding("other-type", name, found=other, wanted=wanted))


def require_same_removals(call: Call, reference: Call) -> None:
    """Fails a kernel that keeps a tensor which the reference takes out of an argument."""
    ours, theirs = reference.held(), call.held()
    for name in reference.given:
        if name in theirs and name not in ours and name not in reference.own:
            raise KernelFailure(Finding("not-removed", name))


def is_opaque(value: Any) -> bool:
    """Whether == knows only its identity, as a generator's or a closure's.

    None and a type are their own values.
    """
    equals: Any = type(value).__eq__
    own_value = value is None or isinstance(value, type | torch.dtype)
    return ismethod(value) or (equals is object.__eq__ and not own_value)


def _as_python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _some(names: list[str], most: int = 8) -> list[str]:
    return [*names[:most], f"{len(names) - most} more"] if len(names) > most else names or ["()"]


def require_same_form(name: str, actual: Tensor | None, wanted: Tensor) -> None:
    if actual is None:
        raise KernelFailure(Finding("not-stored", name))
    if actual.shape != wanted.shape:
        swapped = sorted(actual.shape) == sorted(wanted.shape)
        shapes = {"found": tuple(actual.shape), "shape": tuple(wanted.shape)}
        hint = Finding("other-order") if swapped else ""
        raise KernelFailure(Finding("wrong-shape", name, hint=hint, **shapes))
    forms = [f"{type_name(each.dtype)} on {each.device}" for each in (actual, wanted)]
    if actual.device != wanted.device or _family(actual.dtype) != _family(wanted.dtype):
        raise KernelFailure(Finding("other-type", name, found=forms[0], wanted=forms[1]))


def _family(dtype: Any) -> tuple[bool, ...]:
    return bool(limits_of(dtype)), dtype.is_complex, dtype is torch.bool
