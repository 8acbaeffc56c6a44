"""How a stream's cuts shrink, and what a failure needs of them. The default cuts are plainest."""

from collections.abc import Iterable

from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.streams import Cuts, blocks_of, cuts_for, default_cuts

_MANY = 16  # steps in a block, or calls


def features(layer: Layer) -> list[str]:
    """What a fault could need of the blocks."""
    blocks = blocks_of(layer) if layer.cuts else (1,)
    has = {"empty": 0 in blocks, "long": max(blocks) > _MANY, "many": len(blocks) > _MANY}
    return [name for name in has if has[name]]


def _is_plain(layer: Layer) -> bool:
    return not layer.cuts or layer.cuts == default_cuts(layer.sequence_size)


def needs_of(shrunk: Layer) -> list[Finding]:
    if _is_plain(shrunk):
        return []
    blocks, flag = blocks_of(shrunk), f"--cuts {','.join(map(str, shrunk.cuts))}"
    if 0 in blocks:
        return [Finding("with-empty-block", flag)]
    if max(blocks) > 1:
        return [Finding("with-block", flag, steps=max(blocks))]
    return [Finding("with-calls", flag, calls=len(blocks))]


def simpler(layer: Layer, fewer: Iterable[Cuts]) -> list[Cuts]:
    """The default cuts, and then those of `fewer` that still take steps."""
    ways = [] if _is_plain(layer) else [default_cuts(layer.sequence_size), *filter(any, fewer)]
    return [cuts_for(cuts, layer.sequence_size) for cuts in ways]


def resized(layer: Layer, steps: int) -> list[Cuts]:
    """Each way to cut another number of steps. A fault may count calls, or the steps in one."""
    scaled = list(blocks_of(layer))  # the same calls, with the longest taking up the difference
    missing = steps - layer.sequence_size
    for at in sorted(range(len(scaled)), key=lambda at: -scaled[at]):
        change = max(missing, 1 - scaled[at]) if scaled[at] else 0
        scaled[at], missing = scaled[at] + change, missing - change
    ways = default_cuts(steps), layer.cuts, scaled, (1,), (steps,), (max(steps - 1, 1),)
    return list(dict.fromkeys(cuts_for(cuts, steps) for cuts in ways))
