"""What a model's graph shows of a node's place in it."""

from typing import NamedTuple

import numpy as np

from ..graph.structure import Graph, Nature, Operator, blocks_of, walk

_LAYOUT = ("transpose", "squeeze", "unsqueeze", "reshape", "identity", "cast")


class Wiring(NamedTuple):
    earlier: list[str] | None = None  # the fused nodes that its input comes from, if that is known
    flipped: bool = False  # its input has just been reversed


def wirings_of(graph: Graph) -> dict[str, Wiring]:
    """For each fused node, by name."""
    operators = [operator for operator, _ in walk(graph)]
    makers = {value: each for each in operators for value in each.outputs}
    makers |= {v: each for each in operators for block in blocks_of(each) for v in block.inputs}
    return {
        node.name: Wiring(_earlier(node, makers), _flipped(node.inputs[0], makers, graph))
        for node in operators
        if node.nature is Nature.LAYER and node.inputs
    }


def _earlier(node: Operator, makers: dict[str, Operator]) -> list[str]:
    seen: dict[Operator, None] = {}
    pending = [node.inputs[0]]
    while pending:
        if (value := pending.pop()) and (maker := makers.get(value)) and maker not in seen:
            seen[maker] = None
            pending += [*maker.inputs, *(v for block in blocks_of(maker) for v in block.outputs)]
    return [each.name for each in seen if each.nature is Nature.LAYER and each is not node]


def _flipped(value: str, makers: dict[str, Operator], graph: Graph) -> bool:
    for _ in makers:  # a damaged graph may have a cycle
        if not (maker := makers.get(value)) or maker.kind.lower() not in _LAYOUT:
            break
        value = maker.inputs[0]
    if not (maker := makers.get(value)):
        return False
    steps = [graph.constants.get(name) for name in maker.inputs[4:5] if maker.kind == "Slice"]
    backwards = any(read and np.any(read() == -1) for read in steps)
    return backwards or maker.kind.lower().startswith("reverse")
