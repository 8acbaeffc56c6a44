"""How often a step multiplies one input by itself."""

import numpy as np

from ..budget.number import Number
from .carried_states import degree
from .nodes import Node
from .tape import Tape


def reuse(tape: Tape, sequence: str) -> int:
    """The most factors of one term of the output that are each proportional to the sequence.

    A product's budget takes its factors' errors to be independent. With k such factors, one error
    of the sequence counts k times over, so its variance is k times what that gives. A gate that is
    open at zero, as a sigmoid is, is no such factor.
    """
    return max(1, degree([tape.named[tape.cell.output]], [tape.sequences[sequence]], _power))


def _power(node: Node) -> int:
    return 0 if node.op == "function" and node.detail(Number(np.zeros(1))).value.any() else 1
