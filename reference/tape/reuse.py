"""How often a step multiplies one input by itself."""

from operator import add

import numpy as np

from ..budget.number import Number
from .nodes import Node, ancestry
from .paths import PAIRED
from .tape import Tape


def reuse(tape: Tape, sequence: str) -> int:
    """The most factors of one term of the output that are each proportional to the sequence.

    A product's budget takes its factors' errors to be independent. With k such factors, one error
    of the sequence counts k times over, so its variance is k times what that gives. A gate that is
    open at zero, as a sigmoid is, is no such factor.
    """
    output, factors = tape.named[tape.cell.output], {tape.sequences[sequence]: 1}
    for node in ancestry([output], factors):
        counts = [factors[each] for each in node.operands]
        if node.op in PAIRED:
            counts = list(map(add, counts[::2], counts[1::2]))
        factors[node] = max(counts, default=0) if _keeps_zero(node) else 0
    return max(1, factors[output])


def _keeps_zero(node: Node) -> bool:
    return node.op != "function" or not node.detail(Number(np.zeros(1), None, None)).value.any()
