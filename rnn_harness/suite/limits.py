"""Combinations that generated cases stay away from, by the labels in their names.

Each line is a list of groups, and stands for every way to take one label from each group.
"""

from itertools import combinations

from ..spec.layer import Layer
from ..spec.options import options_of


def _any_of(*fields: str) -> str:
    return "|".join(name for o in options_of(Layer) if o.field in fields for name in o.tried)


SLOW = "steps-64", "steps-65", "steps-1025"
_LONG = "steps-1025"
_MEDIUM, _ROWS = "steps-64|steps-65", "rows-32|rows-33"
_STEPS, _INPUTS, _UNITS = f"{_MEDIUM}|{_LONG}", "inputs-256|inputs-257", "units-128|units-129"
_LARGE = _STEPS, _ROWS, _INPUTS, _UNITS
_BACKWARD, _UPDATE, _NARROW = "bwd|wu|all", "wu|all", "half|bfloat16"
_WIDE, _TWICE = f"{_ROWS}|{_INPUTS}|{_UNITS}", "poplibs|cancelling|extreme"
_ACTIVATED = _any_of("activation", "recurrent_activation", "hard_sigmoid_slope")
_HARD_GATES = f"gates-hard_sigmoid|{_any_of('hard_sigmoid_slope')}"

# These are slow or hard to decide, and meet only in the few cases whose purpose is that they do.
COSTLY = [
    *map(" ".join, combinations(_LARGE, 3)),
    f"{_LONG} {_WIDE}|units-64|{_TWICE}",
    f"{_MEDIUM} {_ROWS} units-64",
    f"{_STEPS} stacked bidirectional",
    f"{_LONG} stacked|bidirectional {_WIDE}|{_ACTIVATED}|{_TWICE}",
    f"{_STEPS} stacked {_ACTIVATED}|{_TWICE}",
    f"broadcast-operands|long-memory {_ACTIVATED}|{_STEPS}|stacked",
    f"cancelling {_ACTIVATED}",
]

# Here a correct kernel's results would be inconclusive.
UNDECIDABLE = [
    "rows-1 empty-row",
    # A narrow sum over many steps has too few digits left.
    f"bfloat16 {_UPDATE} {_STEPS}",
    f"half {_UPDATE} {_LONG}",
    # Too many values lie within rounding of a corner, or of zero.
    f"bfloat16 {_BACKWARD} {_ACTIVATED} {_STEPS}|{_WIDE}|units-64|aligned|stacked",
    f"bfloat16 gates-relu {_STEPS}",
    # Errors add up through a long memory, or through rows that are all alike.
    f"long-memory {_ACTIVATED} {_STEPS}|{_NARROW}",
    f"long-memory {_HARD_GATES}",  # the gate is fully open, so nothing else shows
    f"long-memory {_NARROW} {_BACKWARD}|{_LONG}|no-h0",
    f"broadcast-operands {_NARROW} {_BACKWARD}|{_ACTIVATED}",
    f"broadcast-operands {_BACKWARD} {_LONG}",
    # Nothing is left of a signal that only shrinks.
    f"{_ACTIVATED} no-b|stacked {_NARROW}",
    f"bfloat16 {_BACKWARD} last-only {_LONG}",
    "activation-relu|gates-relu no-b|stacked no-h0|no-c0",
    # Whether a NaN passes back through a corner is the kernel's own business.
    f"nan {_BACKWARD} {_ACTIVATED}|{_any_of('clip', 'cell_clip')}",
    # And so is whether it reaches the gradient of a gate that is not used.
    f"nan {_BACKWARD} {_any_of('coupled_gate')}",
    # From zero, a cell whose gates are clipped or sum to 1 stays short of its own clip.
    f"no-c0 {_any_of('cell_clip')} {_any_of('clip', 'coupled_gate')}",
    # After many steps, the gradient of the first state has rightly vanished.
    f"bwd no-input-gradient last-only|no-dy {_STEPS}",
]
