"""A user's cell as plain data, and the declaration that follows from that."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ...reference.tape import tape
from ..cells.declaration import INPUTS, TYPED_STATES, UNITS, Axis, CellSpec, Slot

if TYPE_CHECKING:
    from ..layer import Layer

X = "x"
_SIZES = {axis.symbol: axis for axis in (INPUTS, UNITS)}
_FACTOR = rf"(?:{'|'.join(_SIZES)}|[1-9][0-9]{{0,6}})"
AXIS = re.compile(rf"{_FACTOR}(?:[*+]{_FACTOR})*")
_STATE_TYPE: Mapping[str, object] = {
    "default": "",
    "help": "Declare the type in which the states are kept. The initial and final states have it, "
    "and so do their gradients. Default: the data type.",
}
Shapes = Mapping[str, tuple[str, ...]]  # each axis as AXIS matches it


class Outline(NamedTuple):
    """A cell without its code, so a kernel's process learns the tensors and imports nothing."""

    name: str
    sequences: Shapes
    parameters: Shapes
    states: Shapes
    output: Shapes  # of one name
    ranges: Mapping[str, tuple[float, float]]
    optional: tuple[str, ...]  # the parameters for which the step has a default
    fan_ins: Mapping[str, int] = {}  # for each weight, the axis that its product sums over
    scans: bool = False  # a kernel can take many steps at once


def size_of(axis: str, sizes: Mapping[str, int]) -> int:
    terms = (term.split("*") for term in axis.split("+"))
    return sum(math.prod(sizes.get(each) or int(each) for each in term) for term in terms)


@cache
def _axis(text: str) -> Axis:
    def size(layer: "Layer", level: int) -> int:
        return size_of(text, {n: a.size(layer, level) for n, a in _SIZES.items() if n in text})

    return _SIZES.get(text) or Axis(text, size)


def declared(outline: Outline, step: tape.Step | None = None, file: str = "") -> CellSpec:
    """The declaration of a user's cell. Without a step, it can only name and shape tensors."""

    def slots(shapes: Shapes, are_states: bool = False) -> tuple[Slot, ...]:
        return tuple(
            Slot(
                name,
                tuple(map(_axis, axes)),
                _axis(axes[outline.fan_ins[name]]) if name in outline.fan_ins else None,
                # An absent state is zero, which its range may forbid.
                optional=name not in outline.ranges if are_states else name in outline.optional,
                span=outline.ranges.get(name),
                type_field="state_type" if are_states else "data_type",
                extreme=name in outline.sequences,
            )
            for name, axes in shapes.items()
        )

    def equations() -> tape.Step:
        assert step
        return step

    states, sequences = slots(outline.states, are_states=True), slots(outline.sequences)
    parameters, (output,) = slots(outline.parameters), slots(outline.output)
    output = next((state for state in states if state.stem == output.stem), output)

    def symbols(*slots: Slot) -> str:
        return " ".join(axis.symbol for slot in slots for axis in slot.axes)

    def width(layer: "Layer") -> int:
        held = (math.prod(axis.size(layer, 0) for axis in s.axes) for s in (*states, output))
        products = (slot.axes[-1].size(layer, 0) for slot in parameters if slot.fan_in)
        return sum(held) + sum(products)

    has_units = UNITS.symbol in symbols(*sequences, *parameters, *states, output)
    # Every level has the same states and further inputs, so these may have to be as wide as x.
    stacks = output.axes == (INPUTS,) or INPUTS.symbol not in symbols(
        *sequences[1:], *states, output
    )
    lacks = () if has_units else ("output_size",)
    return CellSpec(
        outline.name,
        f"the cell {outline.name}",
        ("stacking", TYPED_STATES),
        sequences,
        parameters,
        states,
        output,
        equations,
        traces=tuple(state for state in states if state is not output),
        own={"state_type": _STATE_TYPE} | ({} if stacks else {"num_layers": {"tried": {}}}),
        restarts=not outline.scans,
        lacks=lacks if output is states[0] else (*lacks, "output_all_sequence"),
        width=width,
        outline=outline,
        file=file,
    )
