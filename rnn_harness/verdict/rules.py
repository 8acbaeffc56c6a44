"""How each output is compared and reported, as a plain record; and a layer's records."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ..spec.cells.declaration import Nature
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Role, Tensor, outputs_of


class Rules(NamedTuple):
    """How one output is judged. The defaults suit a required forward result with no steps."""

    required: bool = True  # the run cannot pass without it
    trace: bool = False  # an optional look inside, whose absence goes unmentioned
    backward: bool = False  # it is a gradient
    may_vanish: bool = False  # it may rightly be all but zero
    stage: int = 0  # in the order of computation; those of one stage advance step by step together
    per_step: bool = False  # its first axis is time
    reverse: bool = False  # its last step is computed first
    bidirectional: bool = False  # the second half of its last axis runs the other way
    axes: tuple[str, ...] = ()  # a word for each axis as the kernel returns it, if all have one
    drifts: bool = False  # its budget grows with the steps behind it, so close agreement checks it
    counts_zeros: bool = True  # an element that should be exactly zero counts towards a pass
    hides_bfloat16: bool = False  # it is half, whose budget has room for a rounding to bfloat16
    may_lean: bool = False  # a correct kernel's errors may all go one way
    warns_of_lean: bool = False  # even of one that rounding could give
    block: int | None = None  # the width of each block of its last axis that has code of its own
    accumulated: bool = False  # it is a sum over time, in the accumulators' type
    one_step: bool = False  # its budget is for one step, which restarts from the kernel's values
    must_agree: bool = False  # its budget may be of any width, so a pass needs close agreement too
    agrees_throughout: bool = False  # so does each index of each axis, such as the last step
    excused: float = 0  # an RMS error that still agrees, as a long sum of logarithms leaves
    most_steps: int = 0  # it is integer, and passes only if no element can be more steps off


@lru_cache(maxsize=16)
def rules_of(layer: Layer) -> Mapping[str, Rules]:
    """For each output, in the order of computation."""
    return {name: _rules(layer, tensor) for name, tensor in outputs_of(layer).items()}


def _rules(layer: Layer, tensor: Tensor) -> Rules:
    cell, slot, role, backward = cell_of(layer), tensor.slot, tensor.role, tensor.backward
    optional = not (tensor.required or tensor.trace)
    return Rules(
        required=tensor.required,
        trace=tensor.trace,
        backward=backward,
        # dh0 is zero after many steps, dq without a dy, and dg in one step without s0.
        may_vanish=optional or role is Role.INITIAL or slot.nature in (Nature.QUERY, Nature.DECAY),
        stage=tensor.stage,
        per_step=tensor.per_step,
        reverse=layer.reverse != backward,
        bidirectional=layer.bidirectional and (tensor.trace or not backward),
        axes=_axes(layer, tensor),
        drifts=not tensor.trace and (backward or optional or not cell.restarts),
        # With no s0, the first dg is exactly zero, though a kernel gets it as a difference.
        counts_zeros=slot.nature is not Nature.DECAY,
        hides_bfloat16=tensor.name == cell.output.stem and layer.data_type == "half",
        may_lean=bool(layer.int8),  # a quantiser's tie may go the same way every time
        warns_of_lean=tensor.trace or role is Role.OUTPUT,
        block=layer.output_size if tensor.shape[-1:] == (layer.gate_width,) else None,
        accumulated=role is Role.PARAMETER,
        one_step=cell.restarts and slot is cell.output and not backward,
        most_steps=2 if slot.integer and slot is cell.output else 0,
    )


def _axes(layer: Layer, tensor: Tensor) -> tuple[str, ...]:
    own = ["head" if axis.symbol.endswith("heads") else "unit" for axis in tensor.slot.axes]
    if not tensor.per_step or layer.packed or own.count("unit") > 1:
        return ()
    return ("row", "step", *own) if layer.batch_first else ("step", "row", *own)
