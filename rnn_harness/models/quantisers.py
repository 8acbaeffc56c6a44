"""Finds the operators of static quantisation, which a node that runs alone never meets."""

import re
from collections import Counter

from ..spec.findings import Finding
from .graph.structure import Graph, walk

_STATIC = re.compile("(?i:(de)?quantize)|QLinear|QGemm")


def quantiser_warnings(graph: Graph) -> list[Finding]:
    counts = Counter(each.kind for each, _ in walk(graph) if _STATIC.match(each.kind))
    listed = [f"{count} {kind}" for kind, count in counts.most_common()]
    return [Finding("quantisers", operators=listed)] if listed else []
