"""The arithmetic of a planned matmul, for one tile or for a stack of them.

A tile sums its share of the inner dimension in float64, because float32 BLAS gives other bits
for other shapes. What makes the result a device's result is where those sums are rounded.
"""

import numpy as np

from ..compiler.costs import reduction_fan_in, reduction_stages
from ..compiler.planner import Plan
from ..ir.formats import FLOAT, Array, Format, Rounder
from ..ir.graph import Node

HALF_PARTIALS_GROUP = 16  # inner elements between roundings, as in poplibs' ConvPartial1x1Out.cpp


class MatmulArithmetic:
    """One execution of a matmul node.

    Arrays have the inner split as their first axis. `elements` gives the flat positions, in the
    whole result, of the elements on the other axes; only stochastic rounding needs it.
    """

    def __init__(self, node: Node, plan: Plan, rounder: Rounder, step: int) -> None:
        self.node = node
        self.partials = plan.matmul.partials
        self.depth = plan.depth
        self.rounder = rounder
        self.step = step

    def partial_sums(
        self, left: Array, right: Array, elements: Array | None, first_split: int = 0
    ) -> Array:
        """Multiply float64 blocks of shapes (splits, m, k) and (splits, k, n)."""
        group = left.shape[-1] if self.partials == FLOAT else HALF_PARTIALS_GROUP
        sums = None
        for start in range(0, left.shape[-1], group):
            exact = left[..., start : start + group] @ right[:, start : start + group]
            if sums is not None:
                exact += sums
            sums = self._store_partials(exact, f"group{start}", elements, first_split)
        assert sums is not None
        return sums

    def reduce(self, sums: Array, elements: Array | None) -> Array:
        """Add up all the splits' partial sums, in stages, and store the result."""
        for stages_left in range(reduction_stages(self.depth), 0, -1):
            fan_in = int(reduction_fan_in(len(sums), stages_left))
            totals = sums[::fan_in].copy()  # one float accumulator for each run of partial sums
            for turn in range(1, fan_in):
                addends = sums[turn::fan_in]
                totals[: len(addends)] += addends
            sums = self._store_partials(totals, f"stage{stages_left}", elements)
        # Whether a sum of zeros is -0 depends on how the blocks were padded; adding 0 settles it.
        return self._store(sums[0] + 0.0, self.node.output.type, "result", elements)

    def _store_partials(
        self, exact: Array, stage: str, elements: Array | None, first_split: int = 0
    ) -> Array:
        if self.partials == FLOAT:  # the float accumulator always rounds to nearest
            return exact.astype(np.float32, copy=False)
        if elements is not None:
            splits = np.arange(first_split, first_split + len(exact))
            elements = np.add.outer(splits * self.node.output.size, elements)
        return self._store(exact, self.partials, stage, elements)

    def _store(self, exact: Array, type: Format, stage: str, elements: Array | None) -> Array:
        return self.rounder.store(exact, type, f"{self.node.name}/{stage}", self.step, elements)
