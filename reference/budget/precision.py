"""What a kernel's declared formats allow it to lose."""

from typing import Any, NamedTuple

import numpy as np

SIGMAS = 4  # an element fails beyond this many standard deviations
# A rounding's typical error is half of its largest, which is its σ. A declared error may be met in
# full every time, so it needs the same margin.
BOUND_AS_SIGMA = 2


class Limits(NamedTuple):
    roundoff: float  # u: the largest relative error of one rounding
    tiny: float  # the largest absolute error of one rounding near zero
    smallest_normal: float
    largest: float


# Float subnormals are so often flushed that only half is expected to keep them.
LIMITS = {
    "half": Limits(2.0**-11, 2.0**-25, 2.0**-14, 65504.0),
    "bfloat16": Limits(2.0**-8, 2.0**-126, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    "float": Limits(2.0**-24, 2.0**-126, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
}

# In a chunked kernel or a scan, float gets room for another order of work, and for logarithms.
SCAN_ROUNDOFF = 2.0**-20

# Matrix units may cut their operands short rather than round them, hence a whole last place.
OPERAND_ROUNDOFF = {"tf32": 2.0**-10, "bfloat16": 2.0**-7}


class Precision(NamedTuple):
    data: Limits
    partials: Limits
    accumulators: Limits
    accumulations: int  # how often a weight gradient is rounded while it is summed over time
    operand_roundoff: float = 0.0
    activation_error: float = 0.0
    flush_subnormals: bool = False
    state: Limits = LIMITS["float"]  # of linear attention, and of a user's cell
    chunk_size: int = 64  # the most steps that a kernel of linear attention takes at once
    narrow_digits: int = 0  # the data's digits, if a user's cell declares wider states
    scans: bool = False  # a kernel may take many steps of a user's cell at once

    @property
    def budget_type(self) -> type[np.floating[Any]]:
        """Budgets need few digits, but the square of the data's range; float32 has half's."""
        return np.float32 if self.data.largest < 2**16 else np.float64

    @property
    def sample_type(self) -> type[np.floating[Any]]:
        """A type that is wider than the data, so that a sample holds a value and its rounding."""
        return np.float32 if self.data.roundoff > 2**-16 else np.float64

    @property
    def vanished(self) -> float:
        """Below this size, a value is too close to underflow to have reliable digits."""
        return max(self.data.smallest_normal, 64 * self.data.tiny)


def limits(type_name: str, stochastic: bool = False, flush_subnormals: bool = False) -> Limits:
    roundoff, tiny, smallest_normal, largest = LIMITS[type_name]
    if stochastic:  # may round to the farther neighbour
        roundoff, tiny = 2 * roundoff, 2 * tiny
    if flush_subnormals:
        tiny = max(tiny, smallest_normal)
    return Limits(roundoff, tiny, smallest_normal, largest)
