"""Rewrites of the graph. Each takes a graph and returns one, which is then verified."""

from collections.abc import Callable, Collection
from importlib import import_module

from ..ir.graph import Graph, GraphError
from ..ir.verify import verify
from .tidy import drop_dead, hoist_views

# In the order in which they run. Each is a function in a module of the same name, which is
# imported only if it is enabled.
PASSES = ("fuse-softmax-nll", "fp32-loss-scale", "pad-sum", "inplace")
DEFAULT_PASSES = frozenset({"pad-sum"})
_AFTER_TIDYING = ("inplace",)  # it needs the final readers: no dead nodes, and no views to come


def _load(name: str) -> Callable[[Graph], Graph]:
    stem = name.replace("-", "_")
    rewrite: Callable[[Graph], Graph] = getattr(import_module(f".{stem}", __package__), stem)
    return rewrite


def optimise(graph: Graph, enabled: Collection[str] = DEFAULT_PASSES) -> Graph:
    if unknown := sorted(set(enabled) - set(PASSES)):
        raise GraphError(f"there is no pass {unknown[0]}; choose from {', '.join(PASSES)}")
    chosen = [name for name in PASSES if name in enabled]
    early = [_load(name) for name in chosen if name not in _AFTER_TIDYING]
    late = [_load(name) for name in chosen if name in _AFTER_TIDYING]
    for rewrite in (*early, drop_dead, hoist_views, *late):
        graph = rewrite(graph)
        verify(graph)
    return graph
