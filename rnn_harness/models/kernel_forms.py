"""Lays a node out anew for a kernel that has one gate order, or one bias."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ..data.conventions import ONNX_GATES, TORCH_GATES, reorder
from ..data.datasets import to_data_type
from ..reference.stepwise.int8 import WEIGHTS
from ..spec.findings import Finding, Findings
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Arrays, Role, having
from .subject import KernelForm, Trial

BIASES = ("b", "b_h")
_OF_FORM = {"gate-order", "bias-ignored", "option-unused"}  # mistakes that may be by design


def with_gates_in(order: Sequence[str], layer: Layer, inputs: Arrays) -> Arrays:
    """Reorders the weights, the biases, and any scales that differ from gate to gate."""
    return inputs | {
        name: reorder(inputs[name], layer.cell_order, order)
        for name, tensor in having(layer, Role.PARAMETER).items()
        if (tensor.stem.startswith(WEIGHTS) or tensor.stem in BIASES) and tensor.shape[-1] > 1
    }


def offers(trial: Trial, form: KernelForm | None) -> Iterator[Trial]:
    """The trial in each form that the flags leave open, for as long as the kernel refuses it.

    The file's own comes first, and then the usual ones.
    """
    layer = trial.layer
    if not form or layer.cell not in TORCH_GATES:
        yield trial
        return
    usual = layer.cell_order, cell_of(layer).gates, TORCH_GATES[layer.cell], ONNX_GATES[layer.cell]
    sums = [False] if not layer.recurrent_bias else [True] if form.one_bias else [False, True]
    for summed, order in product(sums, _stated_orders(layer, form) or dict.fromkeys(usual)):
        inputs = with_gates_in(order, layer, trial.inputs)
        for suffix in (n.removeprefix("b_h") for n in trial.inputs if summed and "b_h" in n):
            both = inputs.pop(f"b_h{suffix}").astype(np.float64) + inputs.get(f"b{suffix}", 0)
            inputs[f"b{suffix}"] = to_data_type(both, layer.data_type)
        two = layer.recurrent_bias and not summed
        yield trial._replace(
            layer=replace(layer, cell_order=order, recurrent_bias=two), inputs=inputs
        )


def _stated_orders(layer: Layer, form: KernelForm) -> list[tuple[str, ...]]:
    return [order for order in form.cell_order if sorted(order) == sorted(layer.cell_order)]


def form_warnings(found: Findings, form: KernelForm | None) -> Iterator[Finding]:
    """Names a flag that did nothing for this node; or the flags, if they may be what is missing."""
    layer = found.case.layer
    if not form:
        return
    if form.cell_order and not _stated_orders(layer, form):
        yield Finding(
            "idle", "cell-order", reason=f"it does not name the gates of the {layer.cell}"
        )
    if form.one_bias and layer.reset_after and "b_h" not in layer.omit:
        yield Finding("idle", "one-bias", reason="a GRU that resets after the product needs both")
    order_open = layer.cell_order and not _stated_orders(layer, form)
    flags = ["--cell-order"] if order_open else []
    flags += ["--one-bias"] if layer.recurrent_bias else []
    named = {mistake.kind for mistake in found.mistakes}
    may_be_form = found.verdict == "fail" and not found.near_miss and named <= _OF_FORM
    if flags and (may_be_form or found.ended_by("refused")):
        yield Finding("fixed-form", flags=flags)
