"""Wrong elements, under upstream's names and with its axes."""

from ..spec.cells.declaration import BLOCKS
from ..spec.findings import Finding, Index
from ..spec.layer import Layer
from ..spec.tensors import Role, outputs_of
from .tools import upstream_name

MISMATCHES_SHOWN = 20


def mismatch(layer: Layer, name: str, index: Index, expected: float, actual: float) -> Finding:
    ours = name
    if tensor := outputs_of(layer).get(name):
        name = upstream_name(layer, tensor.stem) or tensor.stem
        if name.endswith(("[]", "/")):
            step, index = index[0], index[1:]
            name = name.removesuffix("[]") + (str(step) if name.endswith("/") else "")
        elif tensor.per_step and not tensor.slot.axes:  # a score for each row, then each step
            index = index[::-1]
        elif tensor.role is Role.PARAMETER and layer.cell_order and BLOCKS in tensor.slot.axes:
            gate, unit = divmod(index[-1], layer.output_size)
            index = (gate, *index[:-1], unit)
        name += tensor.suffix
    return mismatch_line(name, ours, index, expected, actual)


def mismatch_line(name: str, tensor: str, index: Index, expected: float, actual: float) -> Finding:
    """`name` is what the line calls our `tensor`."""
    difference = actual - expected
    percent = 100 * difference / expected if expected else difference * float("inf")
    values = {"expected": expected, "actual": actual, "difference": difference, "percent": percent}
    return Finding("mismatch", name, index=index, tensor=tensor, **values)
