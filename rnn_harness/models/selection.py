"""Chooses a file's cases: its fused nodes, and its graph if that carries a state of its own."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.words import some_of
from .formats import Source
from .graph.recurrence import Recurrence

_NAMES_LISTED = 12


class Selection(NamedTuple):
    nodes: list[str]
    graph: str  # the name of that case, if there is one
    warnings: list[Finding]

    @property
    def names(self) -> list[str]:
        return [self.graph, *self.nodes] if self.graph else self.nodes

    def to_dump(self) -> str:
        if len(self.nodes) > 1:
            names = some_of(self.names, _NAMES_LISTED)
            raise BadInput(f"--dump saves one node; choose it with --node, from {names}")
        return self.names[-1]


def select(
    path: str, source: Source, recurrence: Recurrence, asked: Sequence[str], fused_only: bool
) -> Selection:
    """`asked` has the values of --node."""
    graph = "graph" if recurrence.worth_running else ""
    while graph in source.nodes:
        graph += "#2"
    whole = Selection(list(source.nodes), graph, [])
    if not whole.names:
        guesses = (f"{each.subject}={each.details['input']}" for each in recurrence.pairing.doubts)
        raise BadInput(
            f"{path} has no {source.nothing_found()}. Nor does it carry a state in a loop, or from "
            "an output to an input. Export an unrolled layer as one step; or, if an output does "
            f"feed an input, say so with --state {shlex.quote(next(guesses, 'OUTPUT=INPUT'))}"
        )
    for name in set(asked) - set(whole.names):
        has = some_of(whole.names, _NAMES_LISTED)
        raise BadInput(f"--node {name} names no recurrent node; the file has {has}")
    nodes = [name for name in source.nodes if name in (asked or source.nodes)]
    if fused_only and (graph in asked or not nodes):
        raise BadInput("--fused-only leaves nothing that was asked for to judge; drop it")
    if fused_only or (asked and graph not in asked):
        left_out = graph and recurrence.spelled_out and not asked
        return Selection(nodes, "", [Finding("graph-left-out")] if left_out else [])
    if graph and (excess := recurrence.excess):
        others = "; --fused-only judges its fused nodes" if nodes else "; export a part of it"
        raise BadInput(f"{path}: its graph has {excess}{others}")
    return Selection(nodes, graph, [])
