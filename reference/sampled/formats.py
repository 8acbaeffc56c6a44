"""The formats that samples stand in for."""

import numpy as np

from ..budget.precision import LIMITS, OPERAND_ROUNDOFF, SCAN_ROUNDOFF, Limits, Precision

# Float and double get room for long sums and another order of work. Half is 500 times coarser.
ROOM = SCAN_ROUNDOFF / LIMITS["float"].roundoff
_DOUBLE = np.finfo(np.float64)
FORMATS = LIMITS | {
    "float": LIMITS["float"]._replace(roundoff=SCAN_ROUNDOFF),
    # A variance has to hold the square of its least value.
    "double": Limits(ROOM * float(_DOUBLE.epsneg), 2.0**-500, 2.0**-500, float(_DOUBLE.max)),
}


def coarser(a: Limits, b: Limits) -> Limits:
    return a if a.roundoff >= b.roundoff else b


def precision_of(
    data_type: str,
    state_type: str | None = None,
    operand_type: str | None = None,
    activation_error: float = 0.0,
    flush_subnormals: bool = False,
    chunk_size: int = 1,
) -> Precision:
    """`state_type` is the finest in which the kernel keeps anything: float, unless the data are
    double. A kernel that works in 16 bits throughout has that type there. `chunk_size` is the most
    steps that it takes at once.
    """
    finest = FORMATS["double" if data_type == "double" else "float"]
    state = FORMATS[state_type] if state_type else finest
    return Precision(
        coarser(FORMATS[data_type], state),
        partials=finest,
        accumulators=finest,
        accumulations=0,
        operand_roundoff=OPERAND_ROUNDOFF[operand_type] if operand_type else 0.0,
        activation_error=activation_error,
        flush_subnormals=flush_subnormals,
        state=state,
        chunk_size=chunk_size,
    )
