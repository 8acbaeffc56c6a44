"""Gives a tape's nodes their values, each from those of its operands."""

from collections.abc import Iterable
from typing import Any

from ..budget.operations import OPERATIONS
from ..tape.nodes import Node
from .wide_states import Rules

Values = dict[Node, Any]  # Numbers, and the matrices that matmuls take


def evaluate(nodes: Iterable[Node], values: Values, rules: Rules | None = None) -> Values:
    for node in nodes:
        operation = rules[node] if rules and node in rules else OPERATIONS[node.op]
        values[node] = operation(node.detail, *[values[each] for each in node.operands])
    return values
