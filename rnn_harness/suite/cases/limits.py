"""Combinations that generated cases stay away from or seek out, by the labels in their names.

Each line is a list of groups, and stands for every way to take one label from each group.
"""

from itertools import combinations

from ...spec.layer import Layer
from ...spec.options import options_of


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

# A narrow sum over many steps has so wide a budget that it could hide a lost step. These cases run
# on `sparse` data too.
LONG_NARROW_SUMS = [f"bfloat16 {_UPDATE} {_STEPS}", f"half {_UPDATE} {_LONG}"]

# Beside further values these are often inconclusive, so they get plain cases of their own.
HARD = [
    *LONG_NARROW_SUMS,
    # Many values lie within rounding of a corner, or of zero.
    f"bfloat16 {_BACKWARD} {_ACTIVATED} {_STEPS}|{_WIDE}|units-64|aligned|stacked",
    # Errors add up through a long memory, or through rows that are all alike.
    f"long-memory {_NARROW} {_BACKWARD}|{_LONG}|no-h0",
    f"broadcast-operands {_NARROW} {_BACKWARD}|{_ACTIVATED}",
    f"broadcast-operands {_BACKWARD} {_LONG}",
    # Little is left of a signal that only shrinks.
    f"{_ACTIVATED} no-b|stacked {_NARROW}",
    f"bfloat16 {_BACKWARD} last-only {_LONG}",
    "activation-relu|gates-relu no-b|stacked no-h0|no-c0",
    f"bwd no-input-gradient last-only|no-dy {_MEDIUM}",
]

# Each form of a cell has these cases, since no pair or triple asks for them.
_REAL_ACTIVATIONS = "activation-relu|gates-hard_sigmoid"
EXTRA = [
    "float all steps-65 rows-1|last-only|no-dy|broadcast",
    "float all steps-65 stacked bidirectional",
    "bfloat16 all steps-65 rows-1|rows-33|inputs-257|units-129|lengths|packed|reverse"
    "|bidirectional|stacked|last-only|final-gradients|projected-input|attention",
    f"bfloat16 all rows-33 {_ACTIVATED}",
    f"bfloat16 all steps-65|aligned|units-129|stacked {_REAL_ACTIVATIONS}",
    f"{_NARROW} all long-memory",
    f"{_NARROW} fwd long-memory no-h0",
    f"half all no-b|stacked {_REAL_ACTIVATIONS}",
    "float all activation-relu no-b|stacked no-h0",
    "float bwd steps-65 no-input-gradient last-only",
]

IMPOSSIBLE = "rows-1 empty-row"

# No case has these, since a correct kernel would be inconclusive. The summary names them.
UNDECIDABLE = {
    "relu gates over 64 steps or more in bfloat16": [f"bfloat16 gates-relu {_STEPS}"],
    # Another gate would amplify the state. A hard one is fully open, so nothing else shows.
    "a long memory with another activation, over many steps, in 16 bits or with hard gates": [
        f"long-memory {_ACTIVATED} {_STEPS}|{_NARROW}",
        f"long-memory {_HARD_GATES}",
    ],
    # All that is new then scales with 1 - u, which has hardly a digit left.
    "a GRU's long memory in 16 bits, backwards or without h0": [
        f"gru|gru-reset-after long-memory {_NARROW} {_BACKWARD}|no-h0"
    ],
    # Whether it passes there is the kernel's own business.
    "a NaN on its way back through another activation, a clip or an unused gate": [
        f"nan {_BACKWARD} {_ACTIVATED}|{_any_of('clip', 'cell_clip', 'coupled_gate')}"
    ],
    # From zero, such a cell stays short of its own clip.
    "--cell-clip without c0, beside clipped or coupled gates": [
        f"no-c0 {_any_of('cell_clip')} {_any_of('clip', 'coupled_gate')}"
    ],
    # It has rightly vanished.
    "a first state's gradient as the only result, 1,025 steps from its source": [
        f"bwd no-input-gradient last-only|no-dy {_LONG}"
    ],
}
