"""Rewrites of the graph. Each takes a graph and returns one, which is then verified."""

from collections.abc import Callable, Collection

from ..graph import Graph
from ..verify import verify
from .pad_sum import pad_sum
from .tidy import drop_dead, hoist_views

# In the order in which they run.
PASSES: dict[str, Callable[[Graph], Graph]] = {"pad-sum": pad_sum}
DEFAULT_PASSES = frozenset(PASSES)


def optimise(graph: Graph, enabled: Collection[str] = DEFAULT_PASSES) -> Graph:
    chosen = [rewrite for name, rewrite in PASSES.items() if name in enabled]
    for rewrite in (*chosen, drop_dead, hoist_views):
        graph = rewrite(graph)
        verify(graph)
    return graph
