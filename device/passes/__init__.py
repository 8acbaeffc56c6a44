"""Rewrites of the graph. Each takes a graph and returns one, which is then verified."""

from collections.abc import Callable, Collection

from ..ir.graph import Graph, GraphError
from ..ir.verify import verify
from . import fp32_loss_scale, fuse_softmax_nll, inplace, pad_sum, tidy

# In the order in which they run. Those without a name always do.
_PIPELINE: tuple[tuple[str, Callable[[Graph], Graph]], ...] = (
    ("fuse-softmax-nll", fuse_softmax_nll.fuse_softmax_nll),
    ("fp32-loss-scale", fp32_loss_scale.fp32_loss_scale),
    ("pad-sum", pad_sum.pad_sum),
    ("", tidy.drop_dead),
    ("", tidy.hoist_views),
    ("inplace", inplace.inplace),  # it needs the final readers: no dead nodes, no views to come
)
PASSES = tuple(name for name, _ in _PIPELINE if name)
DEFAULT_PASSES = frozenset({"pad-sum"})


def optimise(graph: Graph, enabled: Collection[str] = DEFAULT_PASSES) -> Graph:
    if unknown := sorted(set(enabled) - set(PASSES)):
        raise GraphError(f"there is no pass {unknown[0]}; choose from {', '.join(PASSES)}")
    for name, rewrite in _PIPELINE:
        if not name or name in enabled:
            graph = rewrite(graph)
            verify(graph)
    return graph
